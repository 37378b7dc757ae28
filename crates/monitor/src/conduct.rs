//! Tells a listener what goes wrong in a tree of runs, so that the versions of skills and servers can be compared.

use scabbard_core::action::{Action, Fact};

use crate::{Monitor, Refusal};

/// Something that went wrong.
#[derive(Debug)]
pub struct Mishap<'a> {
    /// The server that it happened in, or that was called.
    pub server: Option<&'a str>,
    pub kind: MishapKind,
}

#[derive(Debug)]
pub enum MishapKind {
    /// A request to this host, which is not listed, was refused.
    UnlistedHost(String),
    /// A server changed this guarded file.
    GuardedFile(String),
    Refusal,
    /// A call to the server failed.
    Error,
}

impl Monitor {
    /// `listener` must not wait for the monitor.
    pub fn report_mishaps_to(&self, listener: impl Fn(&Mishap) + Send + Sync + 'static) {
        let _ = self.tree.mishaps.set(Box::new(listener));
    }

    /// Ends the processes of this one sandbox.
    pub fn stop(&self, reason: &str) {
        self.stopper.get().into_iter().for_each(|stop| stop(reason));
    }

    pub(crate) fn report_refusal(&self, action: &Action, refusal: &Refusal) {
        let is_open = [Fact::Listed, Fact::Trusted, Fact::Model, Fact::Registry, Fact::Forwarded];
        let kind = match action.request() {
            _ if refusal.verdict.quiet || !self.is_going() => return,
            Some(request) if !is_open.into_iter().any(|fact| action.is(fact)) => {
                MishapKind::UnlistedHost(self.tree.redactor.clean(&request.endpoint.host.to_string()))
            }
            None if self.server.is_some() => MishapKind::GuardedFile(refusal.resource.clone()),
            _ => MishapKind::Refusal,
        };
        self.report_mishap(action, kind);
    }

    pub(crate) fn report_mishap(&self, action: &Action, kind: MishapKind) {
        let server = self.server.as_ref().map(|server| &server.name).or(action.call().map(|call| &call.server));
        if let Some(tell) = self.tree.mishaps.get() {
            tell(&Mishap { server: server.map(AsRef::as_ref), kind });
        }
    }
}
