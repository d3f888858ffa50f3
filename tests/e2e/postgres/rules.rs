//! What the rules see in PostgreSQL's catalog.
