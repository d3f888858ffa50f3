//! Sizes past which a job is refused. All are far above real use; they keep bad input from hanging rowmill.

pub const JOB_BYTES: usize = 4 << 20;
pub const STEPS: usize = 1_000;
/// Of one SQL block, after its template has run.
pub const BLOCK_BYTES: usize = 16 << 20;
/// Of one `{{ … }}` or `{% … %}`.
pub const TAG_BYTES: usize = 2_000;
/// Template instructions for one block.
pub const TEMPLATE_FUEL: u64 = 2_000_000;
/// Parentheses, subqueries and `CASE` inside one another.
pub const SQL_DEPTH: usize = 100;
pub const CHUNKS: usize = 1_000_000;
pub const DEGREE: u64 = 1_024;
/// Parsing gives up after this many errors.
pub const ERRORS: usize = 20;
