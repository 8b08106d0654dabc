//! A full session over anything that can only run a command.
