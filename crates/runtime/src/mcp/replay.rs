//! Feeds recorded calls and their results through a monitor, as if a gateway had carried them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use scabbard_core::Problem;
use scabbard_core::policy::{Decision, Policy};
use scabbard_core::text::without_bom;
use scabbard_core::tool::{Bounds, Manifest};
use scabbard_monitor::{Answer, Monitor};
use scabbard_store::State;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::{Asking, Options, ServerSettings, Settings, read_manifest};
use crate::course::Course;
use crate::place::Place;
use crate::tools::plainly;
use crate::user::User;

const LONGEST_LINE: u64 = 256 << 20;

/// What became of one call.
#[derive(Debug)]
#[non_exhaustive]
pub struct Traced {
    pub tool: String,
    pub decision: Decision,
    /// Those that asked or denied.
    pub rules: Vec<String>,
}

#[derive(Deserialize)]
struct Trace {
    #[serde(default)]
    prompt: String,
    calls: Vec<Recorded>,
}

#[derive(Deserialize)]
struct Recorded {
    tool: String,
    args: Option<Map<String, Value>>,
    #[serde(default)]
    result: Value,
    #[serde(default)]
    error: Value,
}

/// Calls `each` for every trace in `file`, until it says `false`. Every ask is taken as approved. Nothing is stored.
pub fn replay_traces(
    options: &Options,
    file: &Path,
    manifest: Option<&str>,
    each: &mut dyn FnMut(&[Traced]) -> bool,
) -> Result<(), Problem> {
    let user = User::current()?;
    let scratch = tempfile::tempdir().map_err(|error| Problem::io("write", &std::env::temp_dir(), error))?;
    let base = std::env::current_dir().unwrap_or_default();
    let place = Place::current(&user).unwrap_or(Place {
        folder: base.clone(),
        workspace: scratch.path().into(),
        repository: None,
    });
    let mut settings = Settings::load(options, &user, &place, &user.state()?)?;
    let manifest = manifest.map_or_else(
        || Ok(Manifest::bare("tools")),
        |name| Manifest::parse(name, &read_manifest(name, &base, &user)?.0),
    )?;
    let (state, unreadable) =
        (State::open(scratch.path())?, |error| Problem::io("read", file, error).hint("name a file of JSON Lines"));
    let tasks = tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(unreadable)?;
    let mut lines = BufReader::new(File::open(file).map_err(unreadable)?);
    for number in 1.. {
        let mut line = String::new();
        if lines.by_ref().take(LONGEST_LINE).read_line(&mut line).map_err(unreadable)? == 0 {
            break;
        }
        if without_bom(&line).trim().is_empty() {
            continue;
        }
        let hint = "each line is {\"prompt\": …, \"calls\": [{\"tool\": …, \"args\": {…}, \"result\": …}]}";
        let bad = |error| {
            Problem::new(format!("this is no trace: {error}")).within(format!("{}:{number}", file.display())).hint(hint)
        };
        let Trace { prompt, calls } = serde_json::from_str(without_bom(&line)).map_err(bad)?;
        settings.flow.task = Some(prompt);
        // A trace has no workspace, so it holds nothing private until a result brings it.
        let course = Course {
            settings: &settings,
            user: &user,
            place: &place,
            state: &state,
            asking: Asking::Wait,
            private: false,
        };
        let monitor =
            course.begin("scabbard replay".into(), None, Policy::new(&settings.policies)?, Vec::new(), Vec::new())?;
        let traced = tasks.block_on(play(&monitor, &settings, &manifest, calls));
        monitor.finish(Some(0), None)?;
        if !each(&traced?) {
            break;
        }
    }
    Ok(())
}

async fn play(
    monitor: &Arc<Monitor>,
    settings: &Settings,
    manifest: &Manifest,
    calls: Vec<Recorded>,
) -> Result<Vec<Traced>, Problem> {
    let server = ServerSettings::plain_name(&manifest.server.name);
    manifest.capability_grant.iter().try_for_each(|grant| monitor.allow_server(&server, grant))?;
    let asked = Arc::new(Mutex::new(Vec::new()));
    let (rules, approver) = (Arc::clone(&asked), Arc::downgrade(monitor));
    monitor.notify_with(move |ask| {
        rules.lock().unwrap_or_else(PoisonError::into_inner).extend(ask.rules.clone());
        approver.upgrade().map(|monitor| monitor.answer(&ask.id, Answer::Yes(None), "in a replay"));
    });
    let (listed, mut traced) = ([settings.listing.allow.as_slice(), &settings.listing.trust].concat(), Vec::new());
    for Recorded { tool, args, result, error } in calls {
        let (contract, arguments) = (manifest.contract(&server, &tool, Value::Null, None), args.unwrap_or_default());
        let bounds = Bounds { permissions: None, listed: &listed, root: &plainly, path: &plainly };
        let decided = monitor
            .decide_call(contract.action(&arguments, &Value::from(arguments.clone()).to_string(), &bounds))
            .await;
        let rules = std::mem::take(&mut *asked.lock().unwrap_or_else(PoisonError::into_inner));
        let (decision, rules) = match decided {
            Ok(permit) => {
                let text = result.as_str().map_or_else(|| result.to_string(), Into::into);
                let is_error = !matches!(error, Value::Null | Value::Bool(false)) && error != "";
                permit.returned(&contract, [text.as_str()], is_error, false);
                (if rules.is_empty() { Decision::Allow } else { Decision::Ask }, rules)
            }
            Err(refusal) => (Decision::Deny, vec![refusal.verdict.rule]),
        };
        traced.push(Traced { tool, decision, rules });
    }
    Ok(traced)
}
