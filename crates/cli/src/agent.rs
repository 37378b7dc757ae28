//! `scabbard agent`, and its questions on the terminal.

use std::io::{self, IsTerminal};
use std::pin::Pin;
use std::sync::Arc;

use scabbard_core::text::printable;
use scabbard_runtime::library::{Approver, Error, Person, Preview};
use scabbard_runtime::{Answer, Ask, Errand, Keyboard, Options, Problem, Span, Terminal};
use serde_json::json;

use crate::arguments::Agent;
use crate::{BAD_INPUT, NEGATIVE_FINDING, printer, run};

type Later<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

struct User {
    keyboard: Option<Keyboard>,
    review: Review,
}

#[derive(PartialEq, Eq)]
enum Review {
    Quiet,
    Show,
    Confirm,
    Only { as_json: bool },
}

pub(crate) fn execute(arguments: Agent) -> Result<u8, Problem> {
    let (mut options, mut errand) = (Options::from(arguments.terms), Errand::default());
    options.task = arguments.wish.or(options.task);
    errand.pattern = arguments.pattern.map_or(Ok(errand.pattern), |name| name.parse())?;
    (errand.program, errand.tools) = (arguments.program, arguments.tool);
    (errand.serving.command, errand.serving.manifest, errand.serving.servers) =
        (arguments.command, arguments.manifest, arguments.server);
    let keyboard = Keyboard::open().filter(|_| io::stderr().is_terminal());
    let review = match () {
        () if arguments.dry_run => Review::Only { as_json: arguments.json },
        () if arguments.confirm && keyboard.is_none() => {
            return Err(Problem::new("--confirm needs a terminal")
                .hint("look at --dry-run, and run its program with --program"));
        }
        () if arguments.confirm => Review::Confirm,
        () if options.quiet => Review::Quiet,
        () => Review::Show,
    };
    let user = Arc::new(User { keyboard, review });
    let approver = user.keyboard.is_some().then(|| Arc::clone(&user) as _);
    let terminal = Terminal { person: user, approver, print: printer::output, notice: printer::notice };
    let (summary, outcome) = scabbard_runtime::agent(&options, &errand, terminal)?;
    let status = match outcome {
        None => summary.status,
        Some(Ok(answer)) => {
            printer::output(&answer);
            printer::output(if answer.is_empty() || answer.ends_with('\n') { "" } else { "\n" });
            summary.status
        }
        Some(Err(Error::Declined)) if arguments.dry_run => 0,
        // The summary tells of it.
        Some(Err(Error::Refused(_))) if !summary.quiet => summary.status,
        Some(Err(error)) => {
            printer::message(&error);
            if matches!(error, Error::BadProgram(_)) { BAD_INPUT } else { NEGATIVE_FINDING }
        }
    };
    run::conclude(&summary);
    Ok(status)
}

impl User {
    /// `None` without a terminal.
    async fn ask(&self, question: &str) -> Option<String> {
        self.keyboard.as_ref()?.line(|| printer::notice(question)).await
    }
}

impl Person for User {
    fn review<'a>(&'a self, preview: &'a Preview) -> Later<'a, bool> {
        Box::pin(async move {
            match self.review {
                Review::Only { as_json: true } => drop(printer::json(&json!(preview))),
                // As comments, so that the whole can be saved and run.
                Review::Only { .. } => {
                    preview.effects.iter().for_each(|effect| _ = printer::data(format_args!("# {effect}")));
                    preview.program.iter().for_each(|program| printer::output(program));
                }
                Review::Quiet => {}
                Review::Show if preview.effects.is_empty() => {}
                Review::Show | Review::Confirm => {
                    printer::notice(if preview.effects.is_empty() {
                        "the agent will call no tool"
                    } else {
                        "the agent may:"
                    });
                    preview.effects.iter().for_each(|effect| printer::message(format_args!("  {effect}")));
                }
            }
            match self.review {
                Review::Confirm => {
                    self.ask("go ahead? [y/N]").await.is_some_and(|it| ["y", "yes"].contains(&it.as_str()))
                }
                Review::Only { .. } => false,
                Review::Quiet | Review::Show => true,
            }
        })
    }

    fn answer<'a>(&'a self, question: &'a str) -> Later<'a, Option<String>> {
        Box::pin(async move { self.ask(&format!("the agent asks: {question}")).await })
    }
}

impl Approver for User {
    fn answer<'a>(&'a self, ask: &'a Ask) -> Later<'a, Answer> {
        Box::pin(async move {
            printer::notice("the rules ask:");
            ask.rows()
                .iter()
                .for_each(|(label, text)| printer::message(format_args!("  {label:8} {}", printable(text))));
            let longer = if ask.spans.contains(&Span::Run) { "for this [r]un, " } else { "" };
            match self.ask(&format!("[y]es, {longer}[N]o, or [s]top the run?")).await.as_deref() {
                Some("y" | "yes") => Answer::Yes(Some(Span::Once)),
                Some("r" | "run") => Answer::Yes(Some(Span::Run)),
                Some("s" | "stop") => Answer::Stop,
                _ => Answer::No,
            }
        })
    }
}
