//! The worker threads of a round. One starts when there is a task for it, and ends when it has been idle for a while.

use std::sync::mpsc::{self, Sender};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use crate::context::{RunContext, Task, TaskKind};
use crate::tasks::Worker;

const LONGEST_IDLE: Duration = Duration::from_secs(2);

pub struct WorkerPool<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    run: &'env RunContext<'env>,
    idle: Vec<WorkerHandle<'scope>>,
    busy: Vec<WorkerHandle<'scope>>,
}

struct WorkerHandle<'scope> {
    /// Dropping it ends the worker.
    tasks: Sender<Task>,
    thread: ScopedJoinHandle<'scope, ()>,
    /// The task that it has, or had last.
    task: Task,
    /// When it was given that task, or ended it.
    since: Instant,
}

impl<'scope, 'env> WorkerPool<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, run: &'env RunContext<'env>) -> Self {
        Self { scope, run, idle: Vec::new(), busy: Vec::new() }
    }

    pub fn running_tasks(&self) -> impl Iterator<Item = Task> {
        self.busy.iter().map(|worker| worker.task)
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    pub fn start(&mut self, task: Task) {
        // A worker that was on the same step keeps its connection and its cache.
        let reused = match self.idle.iter().rposition(|worker| worker.task.step == task.step) {
            Some(index) => Some(self.idle.remove(index)),
            None => self.idle.pop(),
        };
        if task.kind == TaskKind::Finish {
            self.end_workers_of(task.step);
        }
        let worker = reused.unwrap_or_else(|| self.spawn(task));
        // The worker is there for as long as its sender is.
        let _ = worker.tasks.send(task);
        self.busy.push(WorkerHandle { task, since: Instant::now(), ..worker });
    }

    fn spawn(&self, task: Task) -> WorkerHandle<'scope> {
        let (tasks, receiver) = mpsc::channel();
        let run = self.run;
        let thread = self.scope.spawn(move || Worker::new(run).serve(receiver));
        WorkerHandle { tasks, thread, task, since: Instant::now() }
    }

    /// Waits until a step's idle workers have closed their connections, whose temporary tables must not outlast it.
    fn end_workers_of(&mut self, step: usize) {
        let ended = self.idle.extract_if(.., |worker| worker.task.step == step);
        let threads: Vec<_> = ended.map(|worker| worker.thread).collect();
        for thread in threads {
            let _ = thread.join();
        }
    }

    pub fn note_ended(&mut self, task: Task) {
        if let Some(index) = self.busy.iter().position(|worker| worker.task == task) {
            let worker = self.busy.swap_remove(index);
            self.idle.push(WorkerHandle { since: Instant::now(), ..worker });
        }
    }

    pub fn end_idle_workers(&mut self) {
        self.idle.retain(|worker| worker.since.elapsed() < LONGEST_IDLE);
    }
}
