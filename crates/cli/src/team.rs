//! `scabbard team`.

use std::time::{Duration, UNIX_EPOCH};

use scabbard_core::text::printable;
use scabbard_runtime::Problem;
use scabbard_team::link::{self, Link};
use serde_json::json;

use crate::arguments::Team;
use crate::{NEGATIVE_FINDING, printer};

pub(crate) fn execute(command: Team) -> Result<u8, Problem> {
    match command {
        Team::Join { url, token, name } => {
            let read = || std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
            let joined = link::join(&url, &if token == "-" { read() } else { token }, name.as_deref())?;
            printer::notice(&format!(
                "joined {}, whose policy now holds for every run of yours",
                joined.membership.tenant
            ));
            printer::notice(
                "its server gets your whole ledger, and its people can stop your runs, see their changes and undo them",
            );
            printer::notice("keep `scabbard team link` running, or this machine tightens in a while");
        }
        Team::Link { once: true } => {
            let is_well = Link::open(printer::notice)?.once()?;
            printer::notice(if is_well { "the server has every event" } else { "not all is well; see above" });
            return Ok(if is_well { 0 } else { NEGATIVE_FINDING });
        }
        Team::Link { once: false } => match Link::open(printer::notice)?.keep()? {},
        Team::Status { json } => return status(json),
        Team::Leave => {
            link::leave().map(|()| printer::notice("left the organisation; its server keeps what it has"))?
        }
    }
    Ok(0)
}

fn status(as_json: bool) -> Result<u8, Problem> {
    let it = link::organisation()?;
    let time = |seconds| {
        (seconds > 0).then(|| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string())
    };
    let (member, contact, is_out_of_touch) = (&it.membership, it.contact(), it.is_out_of_touch());
    let all = json!({
        "server": member.url, "tenant": member.tenant, "machine": member.machine, "key": member.key, "pack": it.pack.version,
        "link_running": link::is_running()?, "heard": time(contact.heard), "caught_up": time(contact.caught_up),
        "max_silence": it.pack.terms.max_silence, "out_of_touch": is_out_of_touch,
    });
    if as_json {
        printer::json(&all);
    }
    for (name, value) in all.as_object().into_iter().flatten().filter(|_| !as_json) {
        let value = value
            .as_bool()
            .map(|is_so| if is_so { "yes" } else { "no" })
            .or(value.as_str())
            .or(value.is_null().then_some("never"))
            .map_or(value.to_string(), Into::into);
        printer::data(printable(&format!("{:13} {value}", name.replace('_', " "))));
    }
    Ok(if is_out_of_touch { NEGATIVE_FINDING } else { 0 })
}
