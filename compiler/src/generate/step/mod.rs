//! Builds a step's SQL from its judged statements.
