//! Notices a client whose hooks are off, by the results of tools that it sends to its model.

use std::collections::VecDeque;

use scabbard_monitor::Returned;

use crate::Client;

/// Of the calls that were reported and whose results have not been seen, and of the results that were.
const MOST_KEPT: usize = 16;
/// A client answers a malformed call itself, without a hook, so one alone means nothing.
const IN_A_ROW: u32 = 2;

#[derive(Default)]
pub(crate) struct Silence {
    has_spoken: bool,
    owed: usize,
    seen: VecDeque<String>,
    unheard: u32,
    /// The name of the client, once it has been silent.
    silent: Option<String>,
}

impl Silence {
    pub(crate) fn hear(&mut self) {
        self.has_spoken = true;
    }

    pub(crate) fn hear_call(&mut self) {
        (self.owed, self.unheard) = (MOST_KEPT.min(self.owed + 1), 0);
    }

    /// Says whether this is the first sign of silence.
    pub(crate) fn saw(&mut self, client: &Client, returned: &Returned) -> bool {
        if self.silent.is_some() || self.seen.contains(&returned.mark) {
            return false;
        }
        self.seen.truncate(MOST_KEPT - 1);
        self.seen.push_front(returned.mark.clone());
        self.unheard += u32::from(self.owed == 0 && client.always_reported.contains(&returned.tool));
        self.owed = self.owed.saturating_sub(1);
        self.silent = (!self.has_spoken || self.unheard >= IN_A_ROW).then(|| client.name.clone());
        self.silent.is_some()
    }

    pub(crate) fn notice(&self) -> Option<String> {
        let (name, when) = (self.silent.as_ref()?, if self.has_spoken { "fell silent" } else { "never reported" });
        Some(format!(
            "the hooks of {name} {when} while it used tools, so those calls were neither judged nor recorded, and only the sandbox held; look for a flag or a setting that switches hooks off"
        ))
    }
}
