//! One sandbox's pod: what we ask for, and what the cluster makes of it.

pub(crate) mod patch;
pub(crate) mod spec;
pub(crate) mod status;
pub(crate) mod wait;
