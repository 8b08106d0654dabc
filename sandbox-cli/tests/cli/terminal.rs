//! `exec -it`, on a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use libtest_mimic::Trial;
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::user::{User, cases, eventually, on_docker, on_every_engine, signal};

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = on_every_engine(cases![a_shell_gets_keys_sizes_and_ctrl_c]);
    trials.extend(on_docker(cases![the_terminal_is_restored_when_the_sandbox_is_lost]));
    trials
}

struct Terminal {
    keys: File,
    device: File,
    shown: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn run(user: &User, line: &str) -> (Self, Child) {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        let keys = File::from(pty::openpt(flags).unwrap()).try_clone().unwrap();
        pty::grantpt(&keys).and_then(|()| pty::unlockpt(&keys)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let name = pty::ptsname(&keys, Vec::new()).unwrap();
        let device = rustix::fs::open(name, flags, Mode::empty()).unwrap().into();
        let terminal = Self { keys, device, shown: Arc::default() };
        terminal.resize(33, 101);
        let (screen, shown) = (terminal.keys.try_clone().unwrap(), terminal.shown.clone());
        std::thread::spawn(move || {
            for byte in std::io::BufReader::new(screen).bytes().map_while(Result::ok) {
                shown.lock().unwrap().push(byte);
            }
        });
        let end = || terminal.device.try_clone().unwrap();
        let child = user.command(line).stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        (terminal, child)
    }

    fn resize(&self, ws_row: u16, ws_col: u16) {
        let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&self.device, size).unwrap();
    }

    fn press(&self, keys: &str) {
        (&self.keys).write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        eventually(|| String::from_utf8_lossy(&self.shown.lock().unwrap()).contains(text));
    }

    fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.device).unwrap().local_modes.contains(LocalModes::ICANON)
    }
}

fn a_shell_gets_keys_sizes_and_ctrl_c(user: &User) {
    let (terminal, mut child) = Terminal::run(user, "run --image IMAGE -it -e PS1=ready> -- sh");
    terminal.expect("ready>");
    assert!(terminal.is_raw());
    terminal.press("sh -c 'while stty size; do sleep 0.1; done'\r");
    terminal.expect("33 101\r\n");
    terminal.resize(40, 90);
    signal(&child, Signal::WINCH);
    terminal.expect("40 90\r\n");
    terminal.shown.lock().unwrap().clear();
    terminal.press("\x03");
    terminal.expect("ready>");
    terminal.press("exit 4\r");
    assert_eq!(child.wait().unwrap().code(), Some(4));
    assert!(!terminal.is_raw());
}

fn the_terminal_is_restored_when_the_sandbox_is_lost(user: &User) {
    user.up();
    let full_screen = r"exec box -it $ printf '\033[?1049h\033[?25lup'; sleep 600";
    let (terminal, mut child) = Terminal::run(user, full_screen);
    terminal.expect("up");
    user.ok("stop box");
    assert_eq!(child.wait().unwrap().code(), Some(125));
    assert!(!terminal.is_raw());
    terminal.expect("\x1b[?1049l");
    terminal.expect("\x1b[?25h");
}
