//! Sizes past which a job is refused. All are far above real use; they keep bad input from hanging rowmill.

pub const JOB_BYTES: usize = 4 << 20;
pub const STEPS: usize = 1_000;
/// The size of one SQL block, after its template has run.
pub const BLOCK_BYTES: usize = 16 << 20;
/// The size of one `{{ … }}` or `{% … %}`.
pub const TAG_BYTES: usize = 2_000;
/// How many instructions the template of one block may run.
pub const TEMPLATE_FUEL: u64 = 2_000_000;
/// How deep parentheses, subqueries and `CASE` may be nested.
pub const SQL_DEPTH: usize = 100;
/// How many chunks one step may have.
pub const CHUNKS: usize = 1_000_000;
pub const DEGREE: u64 = 1_024;
/// Parsing gives up after this many errors.
pub const ERRORS: usize = 20;
