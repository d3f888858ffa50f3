//! The SQL that runs is the SQL that was meant, however it is spaced, commented or templated.
