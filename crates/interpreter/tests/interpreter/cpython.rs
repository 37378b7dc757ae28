//! Programs give the same output here as in CPython, or fail in the same way.

use std::io::Write;
use std::process::{Command, Stdio};

use scabbard_interpreter::{FUNCTIONS, METHODS};

use crate::Scene;
use crate::generate::Grammar;

const REFERENCE: &str = r#"
import contextlib, io, json, math, sys, warnings
from datetime import date, datetime, time, timedelta, timezone
assert sys.version_info >= (3, 12), "the reference is Python 3.12 or later; scripts/test installs it"
warnings.simplefilter("ignore")
known, results = dict(globals()), []
for source in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            exec(source, dict(known))
        except Exception as error:
            print("!", type(error).__name__, end="")
    results.append(out.getvalue())
json.dump(results, sys.stdout)
"#;
const GRAMMAR: &str = include_str!("values.grammar");

fn in_cpython(programs: &[String]) -> Vec<String> {
    let python = std::env::var("SCABBARD_TEST_TOOLS").map_or("python3".into(), |tools| tools + "/programs/bin/python");
    let mut child =
        Command::new(python).args(["-c", REFERENCE]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&serde_json::to_vec(programs).unwrap()).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn generated_programs_give_what_cpython_gives() {
    let mut grammar = Grammar::new(GRAMMAR, std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap()));
    let programs =
        Vec::from_iter((0..6000).map(|number| grammar.make(if number % 6 == 0 { "program" } else { "one" })));
    let (mut finished, mut limited, mut differences) = (0, 0, Vec::new());
    for (program, expected) in programs.iter().zip(in_cpython(&programs)) {
        let mut scene = Scene::default();
        let failure = scene.run(program).err();
        let found = scene.output() + &failure.as_ref().map(|it| format!("! {}", it.kind())).unwrap_or_default();
        match &failure {
            Some(failure) if failure.kind() == "Limit" && expected.starts_with(&scene.output()) => limited += 1,
            _ if found != expected => {
                differences.push(format!("{program}\n  here: {found:?} {failure:?}\n there: {expected:?}"))
            }
            _ => finished += usize::from(failure.is_none()),
        }
    }
    differences.sort_by_key(String::len);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(20)].join("\n\n")
    );
    assert!(finished > 4000 && limited < 100, "{finished} finished, and {limited} came to a limit");
}

#[test]
fn the_grammar_has_all_that_is_built_in_and_gives_one_answer() {
    let methods = METHODS.split(' ').map(|name| format!(".{name}("));
    let absent =
        FUNCTIONS.split(' ').map(|name| format!("{name}(")).chain(methods).filter(|call| !GRAMMAR.contains(call));
    assert_eq!(
        Vec::from_iter(absent),
        ["date.today(", "datetime.now(", "datetime.today(", "datetime.utcnow(", ".dict(", ".model_dump("]
    );
}
