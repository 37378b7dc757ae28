//! Waits for the server's packs and orders.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver};
use std::thread::Scope;

use scabbard_core::Problem;
use scabbard_runtime::Live;
use scabbard_runtime::organisation::{Contact, seconds_now};
use serde::Deserialize;
use serde_json::Value;

use super::Link;
use crate::wire::{News, Poll, Reply};
use crate::{Errand, lock};

#[derive(Default)]
pub(super) struct Orders {
    /// Those whose result the server does not have yet. One is set if it could not be sent.
    busy: Mutex<BTreeMap<String, Option<Result<Value, Problem>>>>,
    refused: Mutex<Option<u64>>,
    /// By its subject, the latest order. It hangs up when it is done.
    latest: Mutex<BTreeMap<String, Receiver<()>>>,
}

impl Orders {
    /// Each order gets a thread, so that a long repair holds up no kill. Those about one thing take turns.
    pub(super) fn fetch<'a>(&'a self, link: &'a Link, threads: &'a Scope<'a, '_>, wait: u64) -> Result<(), Problem> {
        let unsent = Vec::from_iter(lock(&self.busy).iter_mut().filter_map(|(id, it)| Some((id.clone(), it.take()?))));
        unsent.into_iter().for_each(|(order, result)| self.reply(link, Reply { order, result }));
        let (pack, busy) = (lock(&link.organisation).pack.version, lock(&self.busy).keys().cloned().collect());
        let poll = Poll { pack, refused: *lock(&self.refused), busy, wait };
        let news: News = link.line.call("/machine/v1/poll", &poll)?;
        self.take_pack(link, &news)?;
        if lock(&self.busy).is_empty() {
            lock(&self.latest).clear();
        }
        for (order, errand) in news.orders {
            let unknown = |_| Problem::new("the machine's Scabbard does not know this order").hint("upgrade it");
            let (errand, (doing, done)) = (Errand::deserialize(errand).map_err(unknown), mpsc::channel::<()>());
            let subject = errand.as_ref().ok().and_then(|errand| errand.order.subject());
            let before = subject.and_then(|subject| lock(&self.latest).insert(subject.into(), done));
            lock(&self.busy).insert(order.clone(), None);
            threads.spawn(move || {
                let _ = before.map(|before| before.recv());
                let result = errand.and_then(|errand| perform(link, &order, &errand));
                drop(doing);
                link.skills_changed();
                self.reply(link, Reply { order, result });
            });
        }
        let organisation = lock(&link.organisation).clone();
        // A server whose pack is refused does not keep the machine in touch.
        let heard =
            if organisation.pack.version == news.version { seconds_now() } else { organisation.contact().heard };
        organisation.note_contact(Contact { heard, caught_up: link.caught_up.load(Ordering::Relaxed) })
    }

    fn take_pack(&self, link: &Link, news: &News) -> Result<(), Problem> {
        let Some(pack) = &news.pack else { return Ok(()) };
        let taken = lock(&link.organisation).accept(pack.clone());
        *lock(&self.refused) = taken.is_err().then_some(news.version);
        link.note("the policy pack", taken.as_ref().err());
        if taken.is_ok() {
            (link.notice)(&format!("version {} of the policy pack is in force", news.version));
            link.skills_changed();
            Live::open()?.reimpose()?;
        }
        Ok(())
    }

    fn reply(&self, link: &Link, mut reply: Reply) {
        if serde_json::json!(reply).to_string().len() > crate::wire::LARGEST_MESSAGE {
            reply.result = Err(Problem::new("the result is too large to send").hint("use the command on the machine"));
        }
        match link.line.call::<Value>("/machine/v1/reply", &reply) {
            Ok(_) => {
                let _ = mark(link, &reply.order).map(std::fs::remove_file);
                lock(&self.busy).remove(&reply.order)
            }
            Err(_) => lock(&self.busy).insert(reply.order, Some(reply.result)),
        };
    }
}

/// An order comes again until it is answered, so one that must not be done twice leaves a mark meanwhile.
fn perform(link: &Link, id: &str, errand: &Errand) -> Result<Value, Problem> {
    if !errand.order.can_be_repeated() {
        let path = mark(link, id)?;
        std::fs::File::create_new(&path).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Problem::new("the machine's link ended while it carried this out")
                .hint("see what was done, and give it again"),
            _ => Problem::io("create", &path, error),
        })?;
    }
    errand.perform()
}

fn mark(link: &Link, id: &str) -> Result<PathBuf, Problem> {
    Ok(link.state.folder("team/orders")?.join(format!("{:.32}", scabbard_core::digest(id.as_bytes()))))
}
