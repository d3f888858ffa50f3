//! What reaches a terminal, a CSV file or a log stays text, and holds no password.
