//! What a statement does on each engine, as far as the analysis and the rules depend on it.
