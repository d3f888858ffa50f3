//! The worker threads of a round. One starts when there is a task for it, and ends when it has been idle for a while.

use std::sync::mpsc::{self, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

use crate::context::{RunContext, Task};
use crate::tasks::Worker;

const LONGEST_IDLE: Duration = Duration::from_secs(2);

pub struct WorkerPool<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    run: &'env RunContext<'env>,
    idle: Vec<WorkerHandle>,
    busy: Vec<WorkerHandle>,
}

struct WorkerHandle {
    /// Dropping it ends the worker.
    tasks: Sender<Task>,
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
        let tasks = reused.map_or_else(|| self.spawn(), |worker| worker.tasks);
        // The worker is there for as long as its sender is.
        let _ = tasks.send(task);
        self.busy.push(WorkerHandle { tasks, task, since: Instant::now() });
    }

    fn spawn(&self) -> Sender<Task> {
        let (sender, tasks) = mpsc::channel();
        let run = self.run;
        self.scope.spawn(move || Worker::new(run).serve(tasks));
        sender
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
