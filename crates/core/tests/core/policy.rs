use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use scabbard_core::action::{Action, Effect, Fact, Request};
use scabbard_core::label::Label;
use scabbard_core::policy::Decision::{Allow, Ask, Deny};
use scabbard_core::policy::{DEFAULT, Layer, Policy, Situation, Verdict};

const PACKS: [&str; 2] =
    [include_str!("../../../runtime/data/packs/strict.cedar"), include_str!("../../../runtime/data/packs/ci.cedar")];
const HOSTS: [&str; 4] = ["a.test", "b.test", "c.test", "d.test"];

/// The default policy, alone and with each pack.
static SHIPPED: LazyLock<[Policy; 3]> = LazyLock::new(|| ["", PACKS[0], PACKS[1]].map(|text| policy(&[text])));

fn policy(texts: &[&str]) -> Policy {
    let layer = |text: &&str| Layer::new("rules.cedar", *text, true);
    Policy::new(&texts.iter().map(layer).collect::<Vec<_>>()).unwrap()
}

fn action(line: &str, facts: &[Fact]) -> Action {
    Action { effect: Effect::Net(line.parse().unwrap()), facts: facts.iter().copied().collect() }
}

fn holding(labels: &[Label]) -> Situation {
    Situation { labels: labels.iter().copied().collect(), ..Situation::default() }
}

fn verdict(policy: &Policy, action: &Action) -> Verdict {
    policy.decide(&Situation::default(), action).verdict().clone()
}

fn actions() -> impl Strategy<Value = Action> {
    let usual = [Fact::Listed, Fact::Granted, Fact::Registry, Fact::Model, Fact::Forwarded, Fact::Trusted];
    let line =
        (select(&["GET", "POST", "DELETE"][..]), select(&HOSTS[..]), select(&["/a", "/b ref=x", "/a ref=y"][..]));
    (line, subsequence(usual.to_vec(), 0..3), subsequence(Fact::ALL, 0..2)).prop_map(
        |((method, host, rest), usual, odd)| action(&format!("{method} {host}{rest}"), &[usual, odd].concat()),
    )
}

fn situations() -> impl Strategy<Value = Situation> {
    (subsequence(&Label::ALL[..], 0..=3), 1..=5_u8, 0..3_u64).prop_map(|(labels, autonomy, count)| Situation {
        autonomy,
        count,
        ..holding(&labels)
    })
}

/// Rules of every shape that the index knows, and some that only look like one.
fn layers() -> impl Strategy<Value = String> {
    let effects = select(&["permit", "forbid", "@ask(\"\") forbid"][..]);
    let scopes = select(
        &[
            "action, resource == Host::\"H\"",
            "action == Action::\"net.write\", resource in Host::\"H\"",
            "action == Action::\"net.read\", resource",
            "action in [Action::\"net.read\", Action::\"net.write\"], resource is Host",
        ][..],
    );
    let tests = select(
        &[
            "when { context.host == \"H\" }",
            "when { context.host == \"H\" && context.path == \"/a\" }",
            "when { context.host == \"H\" || context.count > 1 }",
            "unless { context.host == \"H\" }",
            "when { context.host != \"H\" && context.labels.contains(\"secret\") }",
            "when { context.arguments.hasTag(\"ref\") && context.arguments.getTag(\"ref\") == \"x\" }",
            "when { context.count * 9223372036854775807 > 1 && context.host == \"H\" }",
            "when { context.host == \"H\" && context.count * 9223372036854775807 > 1 }",
        ][..],
    );
    let rule =
        (effects, scopes, tests, select(&HOSTS[..]), select(&HOSTS[..])).prop_map(|(effect, scope, test, a, b)| {
            format!(
                "{effect} (principal, {}) {};\n",
                scope.replace("\"H\"", &format!("{a:?}")),
                test.replace("\"H\"", &format!("{b:?}"))
            )
        });
    prop::collection::vec(rule, 1..8).prop_map(|rules| rules.concat())
}

#[test]
fn the_default_policy_is_the_documented_table() {
    use Label::*;
    for (labels, expected) in [
        (&[Private][..], [Allow, Allow, Allow, Ask]),
        (&[Secret], [Allow, Allow, Allow, Ask]),
        (&[Untrusted], [Allow, Ask, Allow, Ask]),
        (&[Untrusted, Secret], [Ask, Ask, Ask, Deny]),
    ] {
        let decide = |(line, facts): (&str, &[Fact])| {
            SHIPPED[0].decide(&holding(labels), &action(line, facts)).verdict().decision
        };
        let (read, write, listed) = ("GET a.test", "POST a.test", &[Fact::Listed][..]);
        assert_eq!(
            [(read, listed), (write, listed), (write, &[Fact::Listed, Fact::Granted]), (read, &[])].map(decide),
            expected
        );
        assert_eq!([(write, &[Fact::Model][..]), ("TCP localhost:1", &[Fact::Forwarded])].map(decide), [Allow; 2]);
    }
}

#[test]
fn each_fact_has_its_rule() {
    use Fact::*;
    for (method, facts, decision, rule) in [
        ("POST", &[Model, Telemetry][..], Allow, "model-endpoint"),
        ("GET", &[Registry], Allow, "package-registry"),
        ("POST", &[Registry], Ask, "registry-write"),
        ("GET", &[Telemetry], Deny, "telemetry"),
        ("GET", &[Listed, PrivateAddress], Deny, "private-address"),
        ("POST", &[Model, ForeignCredential], Deny, "foreign-credential"),
        ("GET", &[Listed, OutsideRepository], Ask, "outside-repository"),
        ("POST", &[Listed, Unreadable], Allow, "listed-host"),
    ] {
        let verdict = verdict(&SHIPPED[0], &action(&format!("{method} a.test"), facts));
        assert_eq!((verdict.decision, verdict.rule.as_str()), (decision, rule), "{facts:?}");
        assert_eq!(verdict.remedy.is_some(), decision != Allow);
    }
}

#[test]
fn the_default_policy_fits_the_schema_and_reads_no_detail_that_verdicts_are_remembered_without() {
    policy(&[DEFAULT]);
    for detail in ["path", "size", "count", "total", "time", "hour", "weekday", "elapsed", "arguments"] {
        assert!(!DEFAULT.contains(&format!("context.{detail}")), "{detail}");
    }
}

#[test]
fn a_rule_that_errors_denies() {
    let overflows = r#"forbid (principal, action == Action::"net.read", resource) when { context.port * 9223372036854775807 > 0 };"#;
    let verdict = verdict(&policy(&[overflows]), &action("GET a.test", &[Fact::Listed]));
    assert_eq!((verdict.decision, verdict.rule.as_str()), (Deny, "policy-error"));
}

#[test]
fn a_remembered_verdict_is_not_given_for_another_path() {
    for attribute in ["context.path", r#"context["p\u{61}th"]"#] {
        let policy = policy(&[&format!(r#"forbid (principal, action, resource) when {{ {attribute} == "/b" }};"#)]);
        let verdicts = ["/a", "/x/../%62", "/a"]
            .map(|path| verdict(&policy, &action(&format!("GET a.test{path}"), &[Fact::Listed])));
        assert_eq!(verdicts.each_ref().map(|v| v.decision), [Allow, Deny, Allow]);
        assert_eq!(verdicts[1].rule, "rules.cedar#1");
    }
}

#[test]
fn every_ref_of_a_push_must_pass() {
    let rule = r#"forbid (principal, action, resource == Host::"a.test")
                  when { context.arguments.hasTag("ref") && context.arguments.getTag("ref") == "main" };"#;
    let push = |refs: &[&str]| {
        let parts = refs.iter().map(|name| [("ref".to_owned(), (*name).to_owned())].into()).collect();
        let request = Request { parts, .."POST a.test".parse().unwrap() };
        verdict(&policy(&[rule]), &Action { effect: Effect::Net(request), facts: [Fact::Listed].into() }).decision
    };
    assert_eq!([push(&["a", "b"]), push(&["a", "main"])], [Allow, Deny]);
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn more_labels_never_lift_a_refusal(action in actions(), fewer in situations(), label in select(&Label::ALL[..])) {
        let more = Situation { labels: fewer.labels.with(label), ..fewer.clone() };
        for policy in SHIPPED.iter() {
            prop_assert!(policy.decide(&more, &action).verdict().decision >= policy.decide(&fewer, &action).verdict().decision);
        }
    }

    #[test]
    fn each_level_of_autonomy_allows_what_the_last_did(action in actions(), situation in situations()) {
        let decide = |autonomy| SHIPPED[0].decide(&Situation { autonomy, ..situation.clone() }, &action).verdict().decision;
        prop_assert!([5, 4, 3, 2, 1].map(decide).is_sorted());
    }
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn a_lower_layer_never_lifts_a_refusal(
        higher in layers(),
        lower in layers(),
        cases in prop::collection::vec((situations(), actions()), 20),
    ) {
        let (one, both) = (policy(&[&higher]), policy(&[&higher, &lower, "permit (principal, action, resource);"]));
        for (situation, action) in &cases {
            prop_assert!(both.decide(situation, action).verdict().decision >= one.decide(situation, action).verdict().decision);
            prop_assert!(one.decide(situation, action).verdict().decision >= SHIPPED[0].decide(situation, action).verdict().decision);
        }
    }

    #[test]
    fn the_index_gives_what_evaluating_every_rule_does(
        rules in prop::collection::vec(layers(), 1..4),
        cases in prop::collection::vec((situations(), actions()), 20),
    ) {
        let policy = policy(&[&rules.concat()]);
        for (situation, action) in &cases {
            prop_assert_eq!(&*policy.decide(situation, action), &policy.evaluate(situation, action, false));
        }
    }
}
