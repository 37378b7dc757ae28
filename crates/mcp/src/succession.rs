//! A server whose version is withdrawn gives way to another, in the sessions that are open too.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::Server;

#[derive(Default)]
pub struct Succession(SetOnce<Arc<Server>>);

/// A server, or the latest that has taken its place.
pub(crate) struct Latest(pub Arc<Server>);

impl Server {
    /// Ends the connections to the version in use. The next request goes to `next`.
    pub fn give_way_to(self: &Arc<Self>, next: Self) {
        let _ = self.latest().succession.0.set(next.into());
    }

    pub(crate) fn latest(self: &Arc<Self>) -> &Arc<Self> {
        self.succession.0.get().map_or(self, Self::latest)
    }

    pub(crate) async fn has_given_way(&self) {
        self.succession.0.wait().await;
    }
}

impl Deref for Latest {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.0.latest()
    }
}
