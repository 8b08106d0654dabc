//! What host and guest say on a stream. Each request's comment gives the `T` of its [`Reply`].

use std::time::Duration;

use bytes::Bytes;
use sandbox_fs::tree::ScanOptions;
use sandbox_fs::{ChangeSet, FileAccess, FsError, GlobOptions, ReadOptions, SandboxPath};
use sandbox_fs::{SearchOptions, Symlinks, WalkOptions, WriteOptions};
use serde::{Deserialize, Serialize};

/// Every message from the guest.
pub type Reply<T> = Result<T, Fault>;

/// The first message on a stream.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// `()`.
    Ping,
    /// `()`. Only the first one that a guest gets has any effect.
    Configure(Configuration),
    /// `()`. Replaces the lease and the `ttl`.
    SetLife(Life),
    /// `()`. Replaces the `ttl` only.
    Renew(Duration),
    /// `()`. Kills every process that started inside the sandbox.
    EndAll,
    /// `()`, once no change is half made. Changes, and other holds, wait until the stream closes.
    Hold,
    /// A file call, with its reach.
    File(FileAccess, FileRequest),
    /// The process's id as a `String`, then [`Event`]s. Closing the stream early kills the tree.
    Spawn(Launch),
    /// The managed process's id as a `String`.
    Start(Launch, Keep),
    /// `Vec<Listed>`.
    ListProcesses,
    /// A call on the process with this id.
    Process(String, ProcessRequest),
    /// `()`, then a [`tunnel`](super::tunnel) to this port on the loopback.
    Connect(u16),
}

/// What a guest must know before it can serve.
#[derive(Serialize, Deserialize)]
pub struct Configuration {
    /// The workspace.
    pub workdir: SandboxPath,
    /// The manifest's variables.
    pub env: Vec<(String, String)>,
    /// The secrets, which are variables too.
    pub secrets: Vec<(String, String)>,
    /// The limit on live managed processes.
    pub max_processes: usize,
    /// When the guest exits.
    pub life: Life,
}

/// When the guest exits with [`EXPIRED`](super::EXPIRED).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Life {
    /// After this long with no owner connected.
    pub grace: Option<Duration>,
    /// This long from now.
    pub ttl: Option<Duration>,
}

/// A file call.
#[derive(Serialize, Deserialize)]
pub enum FileRequest {
    /// `DirEntry`.
    Stat(SandboxPath, Symlinks),
    /// `Vec<DirEntry>`.
    List(SandboxPath),
    /// [`Piece`]s.
    Read(SandboxPath, ReadOptions),
    /// `Vec<Reply<Bytes>>`, within this many bytes in all.
    ReadMany(Vec<SandboxPath>, u64),
    /// `()`, after the host has sent the content as [`Piece`]s, or sooner on a failure.
    Write(SandboxPath, WriteOptions),
    /// `()`.
    Apply(ChangeSet),
    /// `Walk`.
    Walk(SandboxPath, WalkOptions),
    /// `Glob`.
    Glob(String, GlobOptions),
    /// `Search`.
    Search(String, SearchOptions),
    /// `Scan`.
    Scan(ScanOptions),
}

/// Part of a byte stream.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    /// Whether the byte stream ends here.
    pub is_last: bool,
    /// Up to [`Piece::MAX`] bytes. Anything encoded after them would move them to a larger buffer.
    pub bytes: Bytes,
}

impl Piece {
    /// The most bytes in a piece or in any other message of raw data.
    pub const MAX: usize = 256 << 10;
    /// The most bytes in such a message once encoded.
    pub const MAX_ENCODED: usize = Self::MAX + 64;
    /// Ends a byte stream.
    pub const END: Self = Self { bytes: Bytes::new(), is_last: true };
}

/// What to run.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// The folder to start in.
    pub cwd: SandboxPath,
    /// The command's own variables.
    pub env: Vec<(String, String)>,
    /// Whether stdin is open for writing.
    pub pipe_stdin: bool,
    /// When to kill the tree.
    pub timeout: Option<Duration>,
    /// The terminal's rows and columns.
    pub terminal: Option<(u16, u16)>,
}

/// How a managed process is kept.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Keep {
    /// The size of its output's tail.
    pub bytes: usize,
    /// Whether it is listed as detached.
    pub is_detached: bool,
}

/// A call on one process.
#[derive(Serialize, Deserialize)]
pub enum ProcessRequest {
    /// `()`.
    Write(Bytes),
    /// `()`.
    CloseStdin,
    /// `()`.
    Signal(u8),
    /// `()`. The new rows and columns.
    Resize(u16, u16),
    /// `(Exit, u64)`: how it ended, and the bytes of output in all.
    Kill,
    /// The same, and the id is forgotten.
    Release,
    /// `Option<Exit>`, within this time.
    Wait(Duration),
    /// `(OutputPage, Option<Exit>)`.
    Poll {
        /// Where to start.
        cursor: u64,
        /// How long to wait for news.
        wait: Duration,
        /// The most bytes.
        limit: usize,
    },
}

/// What an attached process did.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// It wrote to stdout or its terminal.
    Stdout(Bytes),
    /// It wrote to stderr.
    Stderr(Bytes),
    /// It ended.
    Exit(Exit),
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// With this code.
    Code(u8),
    /// By this signal.
    Signal(u8),
    /// At its timeout.
    TimedOut,
    /// At the memory limit.
    OutOfMemory,
}

/// One managed process.
#[derive(Serialize, Deserialize)]
pub struct Listed {
    /// Its id.
    pub id: String,
    /// The start of its arguments.
    pub argv: Vec<String>,
    /// How it ended.
    pub exit: Option<Exit>,
    /// Its terminal's rows and columns.
    pub terminal: Option<(u16, u16)>,
    /// Whether it was started as detached.
    pub is_detached: bool,
}

/// Why a request failed.
#[derive(Debug, Serialize, Deserialize)]
pub enum Fault {
    /// For a reason that a file call could have too.
    Io(FsError),
    /// No process has that id.
    NoProcess,
    /// Nothing listens on that port.
    Refused,
    /// Some processes may have survived a kill.
    Unconfirmed,
}

impl<E: Into<FsError>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Io(error.into())
    }
}
