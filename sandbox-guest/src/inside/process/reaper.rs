//! Reaps every child of PID 1, and tells whoever is interested.

use std::io;

use rustix::process::{Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::broadcast;

use super::procfs;

#[derive(Clone)]
pub(in crate::inside) struct Reaper(broadcast::Sender<(i32, i32)>);

impl Reaper {
    pub(in crate::inside) fn start() -> io::Result<Self> {
        let (reaper, mut children) =
            (Self(broadcast::Sender::new(256)), signal(SignalKind::child())?);
        let exits = reaper.0.clone();
        tokio::spawn(async move {
            while children.recv().await.is_some() {
                while let Ok(Some((pid, status))) =
                    wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
                {
                    if !status.stopped() {
                        let _ = exits.send((pid.as_raw_pid(), status.as_raw()));
                    } else if procfs::is_supervisor(pid.as_raw_pid()) {
                        // A command stopped its parent, which would then never report.
                        let _ = kill_process(pid, Signal::CONT);
                    }
                    tokio::task::yield_now().await;
                }
            }
        });
        Ok(reaper)
    }

    /// The pids and wait statuses of children that end from now on.
    pub(super) fn exits(&self) -> broadcast::Receiver<(i32, i32)> {
        self.0.subscribe()
    }
}
