//! The first exchange: `SBXG`, the version and a length as big-endian `u32`s, then a message.
//!
//! The first twelve bytes are the same in every version, so that a mismatch can be named.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::frame::FILLER;
use super::{VERSION, decode, encode};

const MAGIC: [u8; 4] = *b"SBXG";
const MAX_GREETING: usize = 2 << 20;

/// What the host says first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    /// A random number that names this client's session, the same on every reconnect.
    pub session: u128,
    /// How many frames of that session the host has received.
    pub received: u64,
    /// Whether this connection holds the sandbox's lease.
    pub is_owner: bool,
}

/// The guest's answer.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// How many frames of the session the guest has received; `None` if it is new to the guest.
    pub received: Option<u64>,
    /// The sandbox's secrets; `None` until it has been configured.
    pub secrets: Option<Vec<(String, String)>>,
}

/// Why a greeting could not be read.
#[derive(Debug)]
pub enum GreetingError {
    /// The connection ended.
    Io(io::Error),
    /// Something else is talking, such as an engine's error message, which starts like this.
    Foreign([u8; 12]),
    /// The peer speaks this other version.
    Version(u32),
    /// The greeting is oversized or does not decode.
    Malformed,
}

/// Sends a greeting.
pub async fn write_greeting(
    pipe: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let body = encode(message).ok_or(io::ErrorKind::InvalidData)?;
    let (version, length) = (VERSION.to_be_bytes(), (body.len() as u32).to_be_bytes());
    pipe.write_all(&[&MAGIC[..], &version, &length, &body, &[FILLER]].concat()).await?;
    pipe.flush().await
}

/// Receives a greeting.
pub async fn read_greeting<T: DeserializeOwned>(
    pipe: &mut (impl AsyncRead + Unpin),
) -> Result<T, GreetingError> {
    let mut start = [0; 12];
    pipe.read_exact(&mut start).await.map_err(GreetingError::Io)?;
    let ([magic, version, length], _) = start.as_chunks::<4>() else {
        return Err(GreetingError::Malformed);
    };
    let (version, length) = (u32::from_be_bytes(*version), u32::from_be_bytes(*length) as usize);
    if *magic != MAGIC {
        return Err(GreetingError::Foreign(start));
    }
    if version != VERSION {
        return Err(GreetingError::Version(version));
    }
    if length > MAX_GREETING {
        return Err(GreetingError::Malformed);
    }
    let mut body = vec![0; length];
    pipe.read_exact(&mut body).await.map_err(GreetingError::Io)?;
    decode(&body).ok_or(GreetingError::Malformed)
}
