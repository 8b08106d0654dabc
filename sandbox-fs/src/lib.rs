//! File logic.
