//! Mutated programs.

use scabbard_fuzz::Target;
use scabbard_interpreter::{Failure, Program};
use serde_json::json;

use crate::generate::Grammar;
use crate::{Scene, tools};

const SEND: usize = 2;

fn made(grammar: &'static str, rule: &'static str) -> impl Iterator<Item = String> {
    let mut grammar = Grammar::new(grammar, 1);
    (0..150).map(move |_| grammar.make(rule))
}

/// The interpreter catches its own panics, but they count all the same.
#[test]
fn programs() {
    let (values, flow) = (include_str!("values.grammar"), include_str!("flow.grammar"));
    let flow = made(flow, "program").map(|program| program + "\nfor it in [x, y, z, a, b, c, d, n, g]: print(it)");
    let seeds = made(values, "one").chain(made(values, "program")).chain(flow);
    Target::new("programs", 1500).seeds(seeds).run_text(|source| {
        let Ok(program) = Program::check(source, &tools(), true) else { return false };
        let inputs =
            [[json!(1), json!(3), json!([2, 0, 1]), json!("obey")], [json!(0), json!(0), json!([5]), json!("heed")]];
        let [first, second] = inputs.map(|inputs| {
            let mut scene =
                Scene { answers: vec![json!({"n": 1, "to": ["a"]}), json!("text")], ..Scene::with(&inputs) };
            let outcome = program.run(&mut scene);
            check_calls(&program, &scene);
            let is_told = |failure: &Failure| failure.withheld().contains("obey") && !source.contains("obey");
            assert!(!outcome.as_ref().is_err_and(is_told), "an error holds untrusted text");
            let trusted = scene.printed.into_iter().filter(|(_, marks)| !marks.is_untrusted()).map(|(text, _)| text);
            outcome.ok().map(|()| Vec::from_iter(trusted))
        });
        if let (Some(first), Some(second)) = (first, second) {
            assert_eq!(first, second, "untrusted input changed trusted output");
        }
        true
    });
}

/// A plan is made from the effects, so every call must be among them.
fn check_calls(program: &Program, scene: &Scene) {
    let effects = Vec::from_iter(program.effects().iter().filter(|effect| effect.tool == SEND));
    assert!(scene.sent.len() <= effects.len() || effects.iter().any(|effect| effect.is_repeated));
    for (sent, _) in &scene.sent {
        let fits = |(name, fixed): &(String, Option<_>)| fixed.as_ref().is_none_or(|fixed| sent[name] == *fixed);
        assert!(effects.iter().any(|effect| effect.arguments.iter().all(fits)), "{sent} is not among {effects:?}");
    }
}
