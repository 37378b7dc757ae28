//! Runs and their events.

use serde_json::Value;

use super::Asking;
use crate::call::Source;
use crate::fleet::runs;
use crate::http::{Reply, aside};
use crate::listing::{Listing, Paging, Run};
use crate::local;

const MOST: u32 = 500;

impl Asking<'_> {
    pub(super) async fn runs(self) -> Reply<Vec<Run>> {
        let call = self.call;
        let listing = Listing {
            is_going: call.parsed("going")?.unwrap_or(false),
            upkeep: call.parsed("upkeep")?.unwrap_or(false),
            text: format!("{:.200}", call.value("text")),
            before: call.optional("before"),
            most: call.parsed("limit")?.unwrap_or(50).min(MOST),
        };
        match &call.app.source {
            Source::Local(_) => aside(move || local::runs(&listing)).await,
            Source::Fleet(fleet) => runs::list(&mut fleet.read(self.caller).await?, &listing).await,
        }
    }

    pub(super) async fn run(self) -> Reply<Run> {
        let id = self.call.value("run");
        match &self.call.app.source {
            Source::Local(_) => aside(move || local::run(&id)).await,
            Source::Fleet(fleet) => runs::one(&mut fleet.read(self.caller).await?, &id).await,
        }
    }

    pub(super) async fn events(self) -> Reply<Vec<Value>> {
        let (call, id) = (self.call, self.call.value("run"));
        let paging = Paging {
            after: call.parsed::<u64>("after")?.unwrap_or(0).min(1 << 53),
            most: call.parsed("limit")?.unwrap_or(200).min(MOST),
            is_key: call.parsed("key")?.unwrap_or(false),
        };
        match &call.app.source {
            Source::Local(_) => aside(move || local::events(&id, paging)).await,
            Source::Fleet(fleet) => runs::events(&mut fleet.read(self.caller).await?, &id, paging).await,
        }
    }
}
