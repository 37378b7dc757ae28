//! Wakes the requests that wait for news. A ring can be lost, so each of them also has a time to look again.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::watch;

use crate::lock;

#[derive(Default)]
pub(crate) struct Bell(Mutex<HashMap<String, watch::Sender<()>>>);

impl Bell {
    /// Call this before looking, so that nothing between the look and the wait is missed.
    pub(crate) fn listen(&self, topic: String) -> watch::Receiver<()> {
        lock(&self.0).entry(topic).or_default().subscribe()
    }

    pub(crate) fn ring(&self, topic: &str) {
        lock(&self.0).get(topic).into_iter().for_each(|bell| bell.send_replace(()));
    }

    pub(super) fn ring_all(&self) {
        lock(&self.0).values().for_each(|bell| bell.send_replace(()));
    }

    pub(crate) fn forget_unheard(&self) {
        lock(&self.0).retain(|_, bell| bell.receiver_count() > 0);
    }
}
