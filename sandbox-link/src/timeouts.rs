//! How long to wait for an engine or a guest.

use std::time::Duration;

/// How long a client waits before a call fails. No call waits for ever, except for a command that
/// has no timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeouts {
    /// For the engine to answer an ordinary request; 2 min.
    pub request: Duration,
    /// For the engine to commit, export or import, or to go on with a pull; 1 h.
    pub transfer: Duration,
    /// For the guest to answer a ping, before its connection counts as broken; 15 s.
    pub silence: Duration,
    /// For a broken connection to be replaced; 20 s.
    pub reconnect: Duration,
    /// For a sandbox that someone else has paused, as another process's snapshot does; 5 min.
    pub pause: Duration,
    /// For the guest to answer a call, beyond any time that the call itself names; 10 min.
    pub call: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let [request, transfer, silence, reconnect, pause, call] =
            [120, 3600, 15, 20, 300, 600].map(Duration::from_secs);
        Self { request, transfer, silence, reconnect, pause, call }
    }
}

impl Timeouts {
    sandbox_fs::setters!(request: Duration, transfer: Duration, silence: Duration, reconnect: Duration, pause: Duration, call: Duration);
}
