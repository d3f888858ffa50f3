//! More rows, more chunks and more databases.

use crate::baseline::whole;
use crate::race::{Arena, Lap, ROWS, race, table, time};
use crate::statements::{SUMS, UPDATE, change};

pub fn growth(arena: &Arena) {
    let times = [1, 5, 10].map(|factor| {
        arena.build("WAL", &table(ROWS * factor));
        race(&format!("UPDATE of {} million rows", 2 * factor), 3, &["single", "rowmill"], |name| {
            change(arena, name, UPDATE, SUMS)
        })[1]
    });
    println!("  ten times the rows took rowmill {:.1} times as long", times[2] / times[0]);
}

pub fn chunks(arena: &Arena) {
    let times = [10_000, 100_000].map(|chunks| {
        arena.build("WAL", &table(chunks * 10));
        race(&format!("A plan of {chunks} chunks of 10 rows"), 3, &["run", "plan", "status"], |name| {
            let db = if name == "run" { arena.fresh("copy.db") } else { arena.path("copy.db") };
            let run = arena.job(&format!("each chunk {{ {} }}\nchunk 10 rows\nwaves 100 chunks", whole(UPDATE)), &db);
            time(match name {
                "run" => run,
                "plan" => arena.rowmill("plan job.mill --format dot", &db),
                _ => arena.rowmill("status --watch", &db),
            })
            .checked(&db, SUMS)
        })
    });
    println!(
        "  ten times the chunks took {:.1?} times as long",
        [0, 1, 2].map(|command| times[1][command] / times[0][command])
    );
}

pub fn tenants(arena: &Arena) {
    arena.build("WAL", &table(50_000));
    race("200 files of 50,000 rows", 3, &["--max-workers=1", "--max-workers=2"], |name| {
        let files: Vec<_> = (0..200).map(|tenant| arena.fresh(&format!("tenant{tenant}.db"))).collect();
        let mut command = arena.job(&format!("each chunk {{ {} }}", whole(UPDATE)), "tenant*.db");
        command.arg(name);
        let lap = time(command);
        Lap { result: files.iter().map(|file| Lap::default().checked(file, SUMS).result).collect(), ..lap }
    });
}
