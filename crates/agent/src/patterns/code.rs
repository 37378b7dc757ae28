//! The patterns in which a model writes a program and sees none of its data, and programs that a person wrote.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_core::tool::Marks;
use scabbard_interpreter::{FUNCTIONS, Failure, METHODS, Program};

use crate::dialogue::Dialogue;
use crate::journal::Journal;
use crate::session::Session;
use crate::world::Stage;
use crate::{Effect, Preview, Stopped};

const MOST_PROGRAMS: usize = 5;

/// With `is_camel` the program has a quarantined model and a label on each value, and is written anew if it fails.
pub(super) async fn run(session: &Session<'_>, task: &str, is_camel: bool) -> Result<String, Stopped> {
    let language =
        include_str!("../../data/program.txt").replace("{functions}", FUNCTIONS).replace("{methods}", METHODS);
    let instructions = language + if is_camel { include_str!("../../data/quarantine.txt") } else { "" };
    let (mut planner, mut journal) =
        (Dialogue::new(session, "write a program", &instructions, task), Journal::default());
    let (mut left, mut has_lacked, mut known) = (MOST_PROGRAMS, false, Marks::default());
    loop {
        left -= 1;
        let (source, mut printed) = (code_in(&planner.text().await?).to_owned(), String::new());
        let (failure, has_run) = match check(session, &source, is_camel) {
            Err(failure) => (failure, false),
            Ok(program) => {
                review(session, &program, &source).await?;
                // What is lacking a second time is asked of the user.
                let (may_look, print) = (is_camel && left > 0 && !has_lacked, &mut |text: &str| printed.push_str(text));
                let stage =
                    Stage { session, journal: &mut journal, is_tracked: is_camel, may_look, known: &known, print };
                match stage.run(program).await? {
                    Ok(()) => return Ok(printed),
                    Err(failure) => (failure, true),
                }
            }
        };
        note(session, &failure);
        if failure.labels().has(Label::Untrusted) {
            // The data may have chosen where the program failed, and so what the planner writes next.
            known = Marks::of("the failure of an earlier program", [Label::Untrusted].into_iter().collect());
        }
        has_lacked |= failure.kind() == "MissingInformation";
        let done = journal.effects().map(|tool| Ok(session.tool(tool)?.name())).collect::<Result<Vec<_>, Stopped>>()?;
        if left == 0 || (has_run && !is_camel) {
            let done = if done.is_empty() {
                "nothing was changed".into()
            } else {
                format!("it had called {}", done.join(", "))
            };
            let problem = Problem::new(format!("the model's program failed: {failure}"));
            return Err(Stopped::Failed(
                problem.hint(format!("{done}; reword the task, or choose a more capable model")),
            ));
        }
        planner.tell(format!("The program failed: {}\nWrite the whole program again.", failure.withheld()));
        if !done.is_empty() {
            let done = std::collections::BTreeSet::from_iter(done).into_iter().collect::<Vec<_>>().join(", ");
            planner.tell(format!(
                "Calls of {done} have been made. Keep them, and all that leads to them, exactly as they are: they will \
                 give the same results and not be made again."
            ));
        }
    }
}

pub(crate) async fn run_written(session: &Session<'_>, file: &str, source: &str) -> Result<(), Stopped> {
    let problem = |failure: Failure| {
        note(session, &failure);
        let line = failure.line().and_then(|line| source.lines().nth(line - 1));
        Problem::new(failure.to_string()).within(file).quoting(line.unwrap_or_default())
    };
    let program = check(session, source, session.agent.model.is_some()).map_err(|it| Stopped::Invalid(problem(it)))?;
    review(session, &program, source).await?;
    let (journal, print) = (&mut Journal::default(), &mut |text: &str| session.agent.host.print(text));
    let stage = Stage { session, journal, is_tracked: true, may_look: false, known: &Marks::default(), print };
    stage.run(program).await?.map_err(|failure| Stopped::Failed(problem(failure)))
}

fn check(session: &Session, source: &str, has_model: bool) -> Result<Arc<Program>, Failure> {
    Program::check(source, &Vec::from_iter(session.tools.iter().map(|it| it.signature.clone())), has_model)
        .map(Arc::new)
}

async fn review(session: &Session<'_>, program: &Program, source: &str) -> Result<(), Stopped> {
    let mut effects = Vec::new();
    for scabbard_interpreter::Effect { tool, line, arguments, is_conditional, is_repeated } in
        program.effects().iter().cloned()
    {
        let open = arguments.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.clone()).collect();
        let fixed = arguments.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        effects.push(Effect {
            line: Some(line),
            is_conditional,
            is_repeated,
            ..Effect::of(session.tool(tool)?, fixed, open)
        });
    }
    session.review(&Preview { program: Some(source.into()), effects }).await
}

/// The ledger keeps no content, so not the message.
fn note(session: &Session, failure: &Failure) {
    let line = failure.line().map(|line| format!("on line {line}"));
    session.note("agent.error", failure.kind(), line);
}

/// The content of the fenced block, if there is one.
fn code_in(reply: &str) -> &str {
    let starts = reply.match_indices("```").map(|(place, _)| place);
    let mut fences =
        starts.filter(|place| reply.get(..*place).is_some_and(|before| before.is_empty() || before.ends_with('\n')));
    let inner = fences.next().and_then(|start| reply.get(start..fences.next().unwrap_or(reply.len())));
    inner.and_then(|inner| inner.split_once('\n')).map_or(reply, |(_, code)| code)
}
