//! Where labels go.

use scabbard_core::label::Label;
use serde_json::{Value, json};

use crate::Scene;
use crate::generate::Grammar;

const SHOWN: &str = "x y z a b c d e n g len(a) len(b) len(n) a[0] b[-1] c[0] n[0] n[1][0] g[0]";

fn inputs(flag: bool) -> [Value; 3] {
    if flag { [json!(1), json!(3), json!([2, 0, 1])] } else { [json!(0), json!(0), json!([5])] }
}

/// Whether each argument of the last `send`, and then its context, is untrusted. It must be so for either input.
fn sent(source: &str) -> Vec<bool> {
    let [first, second] = [true, false].map(|flag| {
        let mut scene = Scene::with(&inputs(flag));
        scene.run(&format!("u, v, w = untrusted(0), untrusted(1), untrusted(2)\n{source}")).unwrap();
        let (_, lineage) = scene.sent.pop().unwrap();
        let marks = ["to", "body"].iter().filter_map(|name| lineage.arguments.get(*name)).chain([&lineage.context]);
        Vec::from_iter(marks.map(|marks| marks.is_untrusted()))
    });
    assert_eq!(first, second, "{source}");
    first
}

#[test]
fn changing_an_untrusted_value_never_changes_one_that_is_labelled_trusted() {
    let mut grammar =
        Grammar::new(include_str!("flow.grammar"), std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap()));
    let ending = String::from_iter(SHOWN.split(' ').map(|value| format!("\nprint({value})")));
    let (mut trusted, mut changed, mut failed) = (0, 0, 0);
    for _ in 0..1000 {
        let program = grammar.make("program") + &ending;
        let [first, second] = [true, false].map(|flag| {
            let mut scene = Scene::with(&inputs(flag));
            scene.run(&program).map(|()| scene.printed)
        });
        let (Ok(first), Ok(second)) = (first, second) else {
            failed += 1;
            continue;
        };
        for (name, ((one, marks), (other, others))) in SHOWN.split(' ').zip(first.iter().zip(&second)) {
            if !marks.is_untrusted() || !others.is_untrusted() {
                assert_eq!((one, marks), (other, others), "`{name}` after\n{program}");
                trusted += 1;
            }
            changed += usize::from(one != other);
        }
    }
    // Neither a label on everything nor programs that carry nothing would pass.
    assert!(trusted > 4000 && changed > 1200 && failed < 200, "{trusted} trusted, {changed} changed, {failed} failed");
}

#[test]
fn what_untrusted_data_did_not_touch_stays_trusted() {
    for source in [
        "send('sam', w)",
        "mail = {'to': 'sam', 'body': u}\nsend(**mail)",
        "to, body = ['sam', v]\nsend(to, body)",
        "to, found = ['sam'], []\nfor item in w:\n  parts = []\n  parts.append(item)\n  found.append(parts)\nsend(to, found)",
        "to = ['sam']\nall = []\nif u: all.append(to)\nsend(to, all)",
        "for to in ['sam', 'ann']:\n  body = 'a' if u else 'b'\n  send(to, body)",
        "for k in range(2):\n  if k == 0 and u: continue\n  send('sam', w)",
        "pairs = list(zip(['sam'], [u]))\nsend(*pairs[0])",
        "send(ask_user(f'To whom does {w} go?'), w)",
    ] {
        assert_eq!(sent(source), [false, true, false], "{source}");
    }
}

#[test]
fn the_branch_that_is_not_taken_labels_what_it_would_have_written() {
    for source in [
        "to = 'sam'\nif u: to = 'ann'\nsend(to)",
        "to = ['sam']\nsame = to\nif u: same.append('ann')\nsend(to[0])",
        "to, other = ['sam'], []\n(to if u else other).append('ann')\nsend(to)",
        "book = {'to': ['sam']}\nto = book['to']\nfor _ in range(v): book['to'].reverse()\nsend(to)",
        "to = 'sam'\nfor _ in range(2):\n  if u: continue\n  to = 'ann'\nsend(to)",
    ] {
        assert_eq!(sent(source), [true, false], "{source}");
    }
}

#[test]
fn a_call_that_untrusted_data_led_to_has_that_in_its_context() {
    for source in [
        "if u: send('sam')\nelse: send('ann')",
        "for _ in w: send('sam')",
        "[send('sam') for _ in w]",
        "send('sam') if u else send('ann')",
        "u == 7 or send('sam')",
        "assert u != 7\nsend('sam')",
        "if u == 7: raise ValueError('no')\nsend('sam')",
        "for _ in range(2):\n  if u == 7: break\n  send('sam')",
        "list(map(lambda _: send('sam'), w))",
    ] {
        assert_eq!(sent(source), [false, true], "{source}");
    }
}

#[test]
fn a_value_has_the_sources_and_the_readers_of_all_that_it_came_from() {
    let mut scene = Scene { answers: vec![json!("short")], ..Scene::with(&[json!("text")]) };
    scene.run("print(untrusted(0))\nprint(ask_model(f'{untrusted(0)} {private(0)}'))").unwrap();
    let [(_, public), (_, both)] = &scene.printed[..] else { panic!() };
    assert!(public.may_be_read_by("sam") && !both.may_be_read_by("sam") && both.labels.has(Label::Private));
    assert_eq!(Vec::from_iter(&both.sources), ["private", "untrusted"]);
}

#[test]
fn an_error_tells_a_planner_of_data_only_if_that_has_no_label() {
    for failing in [
        "{}[it]",
        "int(it)",
        "raise ValueError(it)",
        "send(**{it: 1})",
        "date.fromisoformat(it)",
        "('{' + it + '}').format()",
    ] {
        for (given, is_told) in [("'obey'", true), ("private(0)", false), ("untrusted(0)", false)] {
            let failure = Scene::with(&[json!("obey")]).run(&format!("it = {given}\n{failing}")).unwrap_err();
            assert!(failure.to_string().contains("obey") && failure.withheld().starts_with("line 2: "), "{failure}");
            assert_eq!(failure.withheld().contains("obey"), is_told, "{failure}");
        }
    }
}
