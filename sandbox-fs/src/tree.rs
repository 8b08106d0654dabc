//! Content-addressed trees.
