use proptest::prelude::*;
use scabbard_core::action::{Action, Effect, Fact, Request};
use scabbard_core::host::Endpoint;
use scabbard_core::policy::{DEFAULT, Decision, Layer, Policy};

const PERMIT_ALL: &str = "permit (principal, action, resource);";

fn policy(text: &str, trusted: bool) -> Policy {
    Policy::new(&[Layer { name: "rules.cedar".into(), text: text.into(), trusted }]).unwrap()
}

fn request(write: bool, path: &str, facts: &[Fact]) -> Action {
    let request = Request { write, path: path.into(), ..Request::tcp(Endpoint::parse("a.test", 443).unwrap()) };
    Action { effect: Effect::Net(request), facts: facts.iter().copied().collect() }
}

#[test]
fn the_default_policy_gives_the_documented_verdicts() {
    use Fact::*;
    let policy = Policy::new(&[]).unwrap();
    for (write, facts, decision, rule) in [
        (true, &[Listed][..], Decision::Allow, "listed-host"),
        (true, &[Model, Telemetry], Decision::Allow, "model-endpoint"),
        (false, &[Registry], Decision::Allow, "package-registry"),
        (true, &[Registry], Decision::Ask, "registry-write"),
        (false, &[], Decision::Ask, "unlisted-host"),
        (false, &[Telemetry], Decision::Deny, "telemetry"),
        (false, &[Listed, PrivateAddress], Decision::Deny, "private-address"),
        (true, &[Model, ForeignCredential], Decision::Deny, "foreign-credential"),
    ] {
        let verdict = policy.decide("run", &request(write, "/", facts));
        assert_eq!((verdict.decision, verdict.rule.as_str()), (decision, rule), "{facts:?}");
        assert_eq!(verdict.remedy.is_some(), decision != Decision::Allow);
    }
}

#[test]
fn the_default_policy_fits_the_schema_and_reads_no_detail_that_verdicts_are_remembered_without() {
    policy(DEFAULT, true);
    assert!(!DEFAULT.contains("context.path") && !DEFAULT.contains("context.size"));
}

#[test]
fn a_rule_that_errors_denies() {
    let overflows = r#"forbid (principal, action == Action::"net.read", resource) when { context.port * 9223372036854775807 > 0 };"#;
    let verdict = policy(overflows, true).decide("run", &request(false, "/", &[Fact::Listed]));
    assert_eq!((verdict.decision, verdict.rule.as_str()), (Decision::Deny, "policy-error"));
}

#[test]
fn a_remembered_verdict_is_not_given_for_another_path() {
    for attribute in ["context.path", r#"context["p\u{61}th"]"#] {
        let policy = policy(&format!(r#"forbid (principal, action, resource) when {{ {attribute} == "/b" }};"#), true);
        let verdicts = ["/a", "/b", "/a"].map(|path| policy.decide("run", &request(false, path, &[Fact::Listed])));
        assert_eq!(verdicts.each_ref().map(|v| v.decision), [Decision::Allow, Decision::Deny, Decision::Allow]);
        assert_eq!(verdicts[1].rule, "rules.cedar#1");
    }
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn an_added_layer_never_lifts_a_refusal(
        cases in prop::collection::vec((any::<bool>(), prop::sample::subsequence(Fact::ALL, 0..4)), 20),
    ) {
        let (default, added) = (Policy::new(&[]).unwrap(), policy(PERMIT_ALL, true));
        for action in cases.iter().map(|(write, facts)| request(*write, "/", facts)) {
            prop_assert_eq!(added.decide("run", &action).decision, default.decide("run", &action).decision);
        }
    }
}
