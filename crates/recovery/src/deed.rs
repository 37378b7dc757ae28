//! The chain in which one of Scabbard's own commands records what it changes. It begins with the first change.

use std::cell::RefCell;
use std::time::SystemTime;

use scabbard_core::Problem;
use scabbard_core::event::{Event, RUN_END, RUN_START};
use scabbard_core::label::{Label, Labels};
use scabbard_store::{Chain, timestamp};

use crate::{Recovery, Witness, event};

pub(crate) struct Deed<'a> {
    recovery: &'a Recovery,
    workspace: String,
    command: String,
    chain: RefCell<Option<Chain>>,
}

impl Recovery {
    /// Records one change that `command` made outside any run. `is_order` says that the user asked for it.
    pub fn record(&self, workspace: &str, command: &str, event: Event, is_order: bool) -> Result<(), Problem> {
        self.deed(workspace, command, |deed| if is_order { deed.order(event) } else { deed.record(event) }).map(drop)
    }

    /// Does `work`, which `command` asked for, and ends its chain.
    pub(crate) fn deed<T>(
        &self,
        workspace: &str,
        command: &str,
        work: impl FnOnce(&Deed) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let deed =
            Deed { recovery: self, workspace: workspace.into(), command: command.into(), chain: RefCell::default() };
        let result = work(&deed);
        let last = stamped(Event { status: Some(if result.is_ok() { 0 } else { 2 }), ..event(RUN_END, "") });
        let finished = deed.chain.take().map_or(Ok(()), |mut chain| chain.finish([last]));
        result.and_then(|value| finished.map(|()| value))
    }
}

impl Deed<'_> {
    pub(crate) fn id(&self) -> Result<String, Problem> {
        self.with_chain(|chain| Ok(chain.run().into()))
    }

    /// Records an order of the user's.
    pub(crate) fn order(&self, event: Event) -> Result<String, Problem> {
        self.record(Event { approver: Some(self.recovery.user.clone()), ..event })
    }

    fn with_chain<T>(&self, work: impl FnOnce(&mut Chain) -> Result<T, Problem>) -> Result<T, Problem> {
        let mut chain = self.chain.borrow_mut();
        let begin = || {
            let (user, workspace) = (Some(self.recovery.user.clone()), Some(self.workspace.clone()));
            let command = scabbard_core::secret::redact(&self.command, []);
            Chain::begin(
                &self.recovery.state,
                stamped(Event { user, workspace, upkeep: true, ..event(RUN_START, command) }),
            )
        };
        let begun = chain.take().map_or_else(begin, Ok)?;
        work(chain.insert(begun))
    }
}

impl Witness for Deed<'_> {
    fn record(&self, event: Event) -> Result<String, Problem> {
        let resource = scabbard_core::secret::redact(&event.resource, []);
        self.with_chain(|chain| chain.append([stamped(Event { resource, ..event })]))
    }
}

fn stamped(event: Event) -> Event {
    Event { time: timestamp(SystemTime::now()), labels: Labels::default().with(Label::Private).names(), ..event }
}
