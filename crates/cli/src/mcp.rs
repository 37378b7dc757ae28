//! `scabbard mcp`, its commands, and `scabbard replay`.

use scabbard_runtime::{Adding, Options, Problem, Review, Serving};
use serde_json::json;

use crate::admission::{self, conclude};
use crate::arguments::{Add, Mcp, Named, Replay, Setup, Update};
use crate::printer::{self, count};
use crate::{NEGATIVE_FINDING, run, signing};

/// How many lines that are the same stand around a change.
const CONTEXT: usize = 3;

pub(crate) fn execute(arguments: Mcp) -> Result<u8, Problem> {
    let lines = match arguments.setup {
        None => {
            let mut serving = Serving::default();
            (serving.command, serving.manifest, serving.listen) =
                (arguments.command, arguments.manifest, arguments.listen);
            (serving.client, serving.servers) = (arguments.client, arguments.server);
            return Ok(run::conclude(&scabbard_runtime::mcp(
                &arguments.terms.into(),
                &serving,
                printer::notice,
                |url| _ = printer::data(url),
            )?));
        }
        Some(Setup::Review { server, accept, json }) => return review(server.as_deref(), accept, json),
        Some(Setup::Sign(arguments)) => return signing::sign_file(&arguments),
        Some(Setup::Verify(arguments)) => return signing::verify_file(*arguments),
        Some(Setup::Add(wish)) => return add(*wish),
        Some(Setup::Update(arguments)) => return update(arguments),
        Some(Setup::Remove(Named { name, user })) => vec![admission::open()?.remove_server(&name, user)?],
        Some(Setup::Install { client, revert: true, .. }) => scabbard_runtime::revert_gateway(&client)?,
        Some(Setup::Install { client, allow, dry_run, .. }) => {
            scabbard_runtime::install_gateway(&client, &allow, dry_run)?
        }
        Some(Setup::Login { server, out, config }) => {
            let mut options = Options::default();
            options.config = config;
            scabbard_runtime::sign_in(&options, &server, out, printer::sign_in_address)?;
            vec![format!("signed {} {server}", if out { "out of" } else { "in to" })]
        }
    };
    lines.iter().for_each(|line| printer::notice(line));
    Ok(0)
}

pub(crate) fn replay(arguments: Replay) -> Result<u8, Problem> {
    let mut number = 0;
    scabbard_runtime::replay_traces(
        &arguments.rules.into(),
        &arguments.file,
        arguments.manifest.as_deref(),
        &mut |calls| {
            number += 1;
            if arguments.json {
                let (verdicts, rules): (Vec<_>, Vec<_>) = calls.iter().map(|call| (call.decision, &call.rules)).unzip();
                return printer::json(&json!({"verdicts": verdicts, "rules": rules}));
            }
            let line = |call: &scabbard_runtime::Traced| {
                format!("{:5}  {}  {}", call.decision.name(), call.tool.escape_debug(), call.rules.join(", "))
            };
            printer::data(format_args!("trace {number}"))
                && calls.iter().all(|call| printer::text(line(call).trim_end(), "  "))
        },
    )?;
    Ok(0)
}

fn add(wish: Add) -> Result<u8, Problem> {
    let (mut options, mut adding) = (Options::default(), Adding::default());
    (options.read, options.write, options.allow, options.forward) = (wish.read, wish.write, wish.allow, wish.forward);
    (options.secret, options.env) = (wish.secret, wish.env);
    (adding.name, adding.source) = match wish.source {
        None if wish.command.is_empty() && wish.url.is_none() => (None, Some(wish.name)),
        source => (Some(wish.name), source),
    };
    (adding.command, adding.url, adding.headers) = (wish.command, wish.url, wish.header);
    (adding.manifest, adding.for_user, adding.path, adding.inputs) = (wish.manifest, wish.user, wish.path, wish.set);
    Ok(match admission::open()?.add_server(&options, &adding, &|it| wish.consent.approve(it)) {
        Ok(lines) => conclude(lines.into_iter().map(Ok), ""),
        Err(halt) => admission::halted(&halt),
    })
}

fn update(Update { name, how: flags }: Update) -> Result<u8, Problem> {
    let supply = admission::open()?;
    let names = name.map_or_else(|| supply.packaged_servers(flags.user), |name| vec![name]);
    let each = |name: &String| supply.update_server(name, &(&flags).into(), &|it| flags.consent.approve(it));
    Ok(conclude(names.iter().map(each), "no server here is a package"))
}

/// Exits with 1 while something is withheld.
fn review(server: Option<&str>, accept: bool, json: bool) -> Result<u8, Problem> {
    let mut reviews = scabbard_runtime::review_servers(server)?;
    reviews.retain(|review| !review.findings.is_empty());
    let mut status = 0;
    for review in &reviews {
        match json {
            true => review.findings.iter().for_each(|finding| _ = printer::json(&json!(finding))),
            false => show(review),
        }
        let (name, what) = (review.server(), count(review.findings.len() as u64, "definition"));
        if accept || (!json && printer::confirm(&format!("accept {what} of the server {name}? [y/N]"))) {
            review.accept()?;
            printer::notice(&format!("accepted {what} of the server {name}"));
        } else {
            printer::notice(&format!(
                "`scabbard mcp review {name} --accept` accepts {what}; the server's own hints then count"
            ));
            status = status.max(if review.findings.iter().any(|finding| finding.is_withheld()) {
                NEGATIVE_FINDING
            } else {
                0
            });
        }
    }
    if reviews.is_empty() {
        printer::notice("nothing waits for a review");
    }
    Ok(status)
}

fn show(review: &Review) {
    for finding in &review.findings {
        printer::text(
            &format!("{}: the {} {} is {}", finding.server, finding.kind(), finding.name.escape_debug(), finding.state),
            "",
        );
        finding.flags.iter().for_each(|flag| _ = printer::text(&format!("! {flag}"), "  "));
        let is_near = |place: usize| {
            finding
                .difference
                .iter()
                .take(place + CONTEXT + 1)
                .skip(place.saturating_sub(CONTEXT))
                .any(|line| !line.starts_with(' '))
        };
        finding
            .difference
            .iter()
            .enumerate()
            .filter(|(place, _)| is_near(*place))
            .for_each(|(_, line)| _ = printer::text(line, "  "));
    }
}
