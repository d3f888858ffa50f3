//! End-to-end tests: real databases, the real binary and real kills. The oracle is the single statement on a copy.
//! Those that need PostgreSQL or the `sqlite3` shell are ignored, unless asked for with `cargo test -- --ignored`.

mod aggregates;
mod archives;
mod control;
mod crashes;
mod diagnostics;
mod disturbed;
mod docs;
mod erasure;
mod examples;
mod failures;
mod format_1;
mod grammar;
mod input;
mod keys;
mod live;
mod many;
mod moving;
mod output;
mod pipes;
mod planning;
mod postgres;
mod property;
mod query;
mod records;
mod resume;
mod review;
mod rules;
mod settings;
mod splicing;
mod sqlite_version;
mod statements;
mod support;
