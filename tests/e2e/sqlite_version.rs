//! The application's SQLite may be older than rowmill's.
