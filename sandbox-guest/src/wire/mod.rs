//! The protocol between host and guest.
//!
//! A connection starts with a [`Hello`] and a [`Welcome`]. After that it carries frames, which a
//! [`Mux`] sorts into streams. The host opens one stream for each [`Request`].

mod codec;
mod frame;
mod greeting;
mod message;
mod mux;
mod stream;
#[cfg(test)]
mod tests;
mod tunnel;

pub use codec::{decode, encode};
pub use frame::{Frame, FrameKind, MAX_PAYLOAD};
pub use greeting::{GreetingError, Hello, Welcome, read_greeting, write_greeting};
pub use message::{
    Configuration, Event, Exit, Fault, FileRequest, Keep, Launch, Life, Listed, Piece,
    ProcessRequest, Reply, Request,
};
pub use mux::{Disconnect, Mux};
pub use stream::{Stream, StreamError};
pub use tunnel::tunnel;

/// Host and guest must agree on this. Raise it with any change to a type that crosses the wire,
/// those of `sandbox-fs` included.
pub const VERSION: u32 = 1;

/// The guest's exit code when its `ttl` or its lease has run out, and the sandbox is over.
pub const EXPIRED: u8 = 98;

/// How long the guest keeps a lost client's calls and commands going, for it to come back to.
pub const RESUME_GRACE: std::time::Duration = std::time::Duration::from_secs(25);
