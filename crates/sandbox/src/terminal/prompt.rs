//! Puts the monitor's asks to the person at the terminal.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use scabbard_core::text::printable;
use scabbard_monitor::{Answer, Monitor};

use super::dialog::{Choice, Dialog};
use super::keys::{Input, Keys};
use super::{RECHECK, Shared};
use crate::lock;

const HOW: &str = "at the prompt";

impl Shared {
    pub(super) fn serve_prompts(&self, monitor: &Monitor) {
        let mut announced = None;
        while monitor.await_ask() && !self.closed.load(Ordering::Acquire) {
            let Some((ask, _)) = monitor.first_ask() else { continue };
            if self.in_foreground() {
                self.prompt(monitor);
            } else if announced.replace(ask.id.clone()).as_ref() != Some(&ask.id) {
                let what: String = printable(&ask.resource).chars().take(100).collect();
                let line =
                    format!("\r\nscabbard: a run in the background asks about {what}; `fg` shows the question\r\n");
                lock(&self.screen).write(line.as_bytes());
            } else {
                std::thread::sleep(RECHECK);
            }
        }
    }

    fn prompt(&self, monitor: &Monitor) {
        // While this is held, nothing else reads the keyboard.
        let mut keys = lock(&self.keys);
        if self.closed.load(Ordering::Acquire) {
            return;
        }
        lock(&self.mode).prompting = true;
        self.make_raw();
        lock(&self.screen).take();
        // All that was typed until now was meant for the command.
        let mut for_command = Vec::new();
        while let Some(typed) = self.read_keys(Duration::ZERO).filter(|typed| !typed.is_empty()) {
            keys.read(&typed, Instant::now());
            for_command.extend(typed);
        }
        self.converse(monitor, &mut keys, &mut for_command);
        lock(&self.screen).give_back();
        self.screen_is_free.notify_all();
        let mut mode = lock(&self.mode);
        mode.prompting = false;
        if !mode.attached {
            self.restore(&mut mode);
        }
        drop((mode, keys));
        // A command that reads nothing must not keep the next prompt from showing.
        if !for_command.is_empty()
            && let Ok(mut master) = self.master.try_clone()
        {
            let _ = std::thread::Builder::new().spawn(move || master.write_all(&for_command));
        }
    }

    /// Shows one ask after another until none is left.
    fn converse(&self, monitor: &Monitor, keys: &mut Keys, for_command: &mut Vec<u8>) {
        let (mut shown, mut drawn): (Option<Dialog>, _) = (None, Default::default());
        while !self.closed.load(Ordering::Acquire) && self.make_raw() {
            let Some((ask, others)) = monitor.first_ask() else { return };
            shown.take_if(|dialog| dialog.ask.id != ask.id);
            let dialog = shown.get_or_insert_with(|| Dialog::new(ask, Instant::now()));
            dialog.others = others;
            let size = lock(&self.screen).size();
            let frame = (dialog.draw(size, Instant::now()), size);
            if frame != drawn {
                let rows = (1..=size.0).zip(frame.0.iter().map(String::as_str).chain(std::iter::repeat("")));
                let text: String = rows.map(|(row, line)| format!("\x1b[{row}H\x1b[2K{line}")).collect();
                lock(&self.screen).write(text.as_bytes());
                drawn = frame;
            }
            // With the terminal gone, only another one can answer.
            let Some(typed) = self.read_keys(RECHECK) else { return std::thread::sleep(RECHECK) };
            let mut choice = None;
            for input in keys.read(&typed, Instant::now()) {
                choice = choice.or_else(|| dialog.press(&input, Instant::now()));
                if let Input::Reply(bytes) = input {
                    for_command.extend(bytes);
                }
            }
            match choice {
                Some(Choice::Answer(answer)) => {
                    if let Err(problem) = monitor.answer(&dialog.ask.id, answer, HOW) {
                        let mut ask = dialog.ask.clone();
                        ask.reasons.push(format!("your answer did not count: {problem}"));
                        *dialog = Dialog::new(ask, Instant::now());
                    }
                }
                Some(Choice::NoToAll) => {
                    let asks = monitor.asks().into_iter().filter(|ask| !ask.is_offer() || ask.id == dialog.ask.id);
                    asks.for_each(|ask| drop(monitor.answer(&ask.id, Answer::No, HOW)));
                }
                None => {}
            }
        }
    }
}
