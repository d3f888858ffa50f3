//! `try` leaves nothing behind.
