//! How each engine hands over values, and takes them.
