//! Relays between the user's terminal and the sandbox's own, so that the sandbox never holds the user's.

mod dialog;
mod filter;
#[cfg(test)]
mod fuzz;
mod keys;
mod line;
mod prompt;
mod screen;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio;
use rustix::termios::{self, OptionalActions, Termios};
use scabbard_monitor::Monitor;

use self::keys::Keys;
use self::line::Line;
use self::screen::Screen;
use crate::lock;

/// How often to look whether the shell has moved this job to the foreground or out of it.
const RECHECK: Duration = Duration::from_millis(100);
/// A command that writes more than this behind a prompt has to wait.
const MOST_HELD: usize = 4 << 20;
/// Ctrl-Z as a byte, in the kitty keyboard protocol, and as xterm's modified key.
const SUSPEND_KEYS: [&[u8]; 3] = [b"\x1a", b"\x1b[122;", b"\x1b[27;5;122~"];

pub(crate) struct Terminal {
    shared: Arc<Shared>,
    output: Option<JoinHandle<()>>,
}

struct Shared {
    keyboard: File,
    master: File,
    mode: Mutex<Mode>,
    keys: Mutex<Keys>,
    screen: Mutex<Screen>,
    screen_is_free: Condvar,
    /// The command has ended.
    closed: AtomicBool,
    listener: Option<Arc<Monitor>>,
}

#[derive(Default)]
struct Mode {
    /// Whether the command has the keyboard.
    attached: bool,
    prompting: bool,
    /// The user's settings, while the terminal is raw.
    saved: Option<Termios>,
    suspend_typed: Option<Instant>,
}

impl Terminal {
    /// Starts relaying output. At least one standard stream must be a terminal.
    pub(crate) fn relay(master: OwnedFd, listener: Option<Arc<Monitor>>) -> io::Result<Self> {
        let outer = [stdio::stdout(), stdio::stderr(), stdio::stdin()].into_iter().find(IsTerminal::is_terminal);
        let screen = File::from(outer.ok_or(io::ErrorKind::NotFound)?.try_clone_to_owned()?);
        let keyboard = match stdio::stdin() {
            stdin if stdin.is_terminal() => stdin.try_clone_to_owned()?.into(),
            _ => File::open("/dev/tty").or_else(|_| screen.try_clone())?,
        };
        let settings = termios::tcgetattr(&screen)?;
        let (screen, (mode, keys, screen_is_free, closed)) = (Screen::new(screen).into(), Default::default());
        let shared =
            Arc::new(Shared { keyboard, master: master.into(), mode, keys, screen, screen_is_free, closed, listener });
        // Behind a background job the settings are those of the shell's line editor.
        if shared.in_foreground() {
            termios::tcsetattr(&shared.master, OptionalActions::Now, &settings)?;
        }
        let from = Arc::clone(&shared);
        let output = thread::Builder::new().name("screen".into()).spawn(move || {
            let mut buffer = [0; 16 << 10];
            // Reading goes on when the screen is gone, or the command would block for ever.
            while let Ok(count @ 1..) = rustix::io::retry_on_intr(|| rustix::io::read(&from.master, &mut buffer)) {
                let is_full = |screen: &mut Screen| screen.held.as_ref().is_some_and(|held| held.len() > MOST_HELD);
                let screen = from.screen_is_free.wait_while(lock(&from.screen), is_full);
                screen.unwrap_or_else(PoisonError::into_inner).show(buffer.get(..count).unwrap_or_default());
            }
        })?;
        let this = Self { shared, output: Some(output) };
        this.copy_size();
        Ok(this)
    }

    /// In a pipeline another program may want the keyboard, so the command gets it only once it reaches for it.
    pub(crate) fn is_ours_alone() -> bool {
        stdio::stdin().is_terminal() && stdio::stdout().is_terminal()
    }

    /// Gives the keyboard to the command.
    pub(crate) fn attach(&self) -> io::Result<()> {
        if !std::mem::replace(&mut lock(&self.shared.mode).attached, true) {
            self.shared.make_raw();
            let shared = Arc::clone(&self.shared);
            thread::Builder::new().name("keyboard".into()).spawn(move || shared.relay_keys())?;
        }
        Ok(())
    }

    /// Shows the monitor's asks over whatever the command draws.
    pub(crate) fn prompt_for(&self, monitor: Arc<Monitor>) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        thread::Builder::new().name("prompt".into()).spawn(move || shared.serve_prompts(&monitor)).map(drop)
    }

    pub(crate) fn copy_size(&self) {
        self.shared.copy_size();
    }

    /// Whether the user pressed Ctrl-Z just now. Each press counts once.
    pub(crate) fn take_suspend_key(&self) -> bool {
        lock(&self.shared.mode).suspend_typed.take().is_some_and(|typed| typed.elapsed() < Duration::from_secs(2))
    }

    /// Gives the terminal back to the user's shell while `pause` runs.
    pub(crate) fn lend(&self, pause: impl FnOnce()) {
        let mut mode = lock(&self.shared.mode);
        self.shared.restore(&mut mode);
        pause();
        drop(mode);
        self.shared.make_raw();
    }

    /// Waits for the last output. The sandbox's end must be closed.
    pub(crate) fn drain(&mut self) {
        self.shared.close();
        let _ = self.output.take().map(JoinHandle::join);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.shared.close();
        let mut mode = lock(&self.shared.mode);
        mode.attached = false;
        self.shared.restore(&mut mode);
    }
}

impl Shared {
    fn relay_keys(&self) {
        let mut line = Line::default();
        loop {
            let ready = self.has_keys(RECHECK);
            if !lock(&self.mode).attached {
                return;
            }
            // Reading from the background would stop the supervisor and leave the sandbox unwatched.
            if !self.make_raw() {
                thread::sleep(RECHECK);
                continue;
            }
            if !ready {
                continue;
            }
            let keys = {
                let mut parser = lock(&self.keys);
                let Some(keys) = self.read_keys(Duration::ZERO) else { return };
                for typed in parser.read(&keys, Instant::now()).iter().filter_map(|input| line.take(input)) {
                    self.listener.iter().for_each(|monitor| monitor.hear(&typed));
                }
                keys
            };
            if SUSPEND_KEYS.iter().any(|key| keys.windows(key.len()).any(|window| window == *key)) {
                lock(&self.mode).suspend_typed = Some(Instant::now());
            }
            if (&self.master).write_all(&keys).is_err() {
                return;
            }
        }
    }

    fn has_keys(&self, within: Duration) -> bool {
        let timeout = Timespec::try_from(within).unwrap_or_default();
        poll(&mut [PollFd::new(&self.keyboard, PollFlags::IN)], Some(&timeout)) == Ok(1)
    }

    /// What is typed `within` a while, which may be nothing. `None` once the terminal is gone.
    fn read_keys(&self, within: Duration) -> Option<Vec<u8>> {
        // Another program may have taken the keys since they were announced.
        if !self.has_keys(within) || rustix::io::ioctl_fionread(&self.keyboard) == Ok(0) {
            return Some(Vec::new());
        }
        let mut buffer = [0; 4096];
        let count = (&self.keyboard).read(&mut buffer).ok().filter(|count| *count > 0)?;
        buffer.get(..count).map(Into::into)
    }

    /// Takes down a prompt that is up, and lets no other show.
    fn close(&self) {
        self.closed.store(true, Ordering::Release);
        drop(lock(&self.keys));
    }

    /// Makes the terminal raw if the command or a prompt has the keyboard and this job is in the foreground. Says if it is.
    fn make_raw(&self) -> bool {
        let mut mode = lock(&self.mode);
        if !(mode.attached || mode.prompting) || !self.in_foreground() {
            return false;
        }
        if mode.saved.is_none()
            && let Ok(saved) = termios::tcgetattr(&self.keyboard)
        {
            let mut raw = saved.clone();
            raw.make_raw();
            // The rest of a pipeline still writes bare line feeds.
            if !Terminal::is_ours_alone() {
                raw.output_modes = saved.output_modes;
            }
            mode.saved = termios::tcsetattr(&self.keyboard, OptionalActions::Now, &raw).ok().map(|()| saved);
            self.copy_size();
        }
        true
    }

    fn restore(&self, mode: &mut Mode) {
        if let Some(saved) = mode.saved.take().filter(|_| self.in_foreground()) {
            let _ = termios::tcsetattr(&self.keyboard, OptionalActions::Now, &saved);
        }
    }

    /// A terminal that does not control this process has no background.
    fn in_foreground(&self) -> bool {
        termios::tcgetpgrp(&self.keyboard).ok().is_none_or(|group| group == rustix::process::getpgrp())
    }

    fn copy_size(&self) {
        let _ = termios::tcgetwinsize(&self.keyboard).and_then(|size| termios::tcsetwinsize(&self.master, size));
    }
}
