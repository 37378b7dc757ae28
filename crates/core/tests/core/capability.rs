use std::time::Duration;

use proptest::prelude::*;
use scabbard_core::action::{Action, Effect, Request};
use scabbard_core::capability::{Capability, Flaw, Issuer, Terms, Usage};
use scabbard_core::plan::Step;

use crate::plan::{patterns, requests};

const START: Duration = Duration::from_secs(1_800_000_000);

fn at(seconds: u64) -> Duration {
    START + Duration::from_secs(seconds)
}

fn terms(line: &str) -> Terms {
    Terms::of(&line.parse().unwrap(), START)
}

fn action(request: Request) -> Action {
    Action { effect: Effect::Net(request), facts: [].into() }
}

fn call(usage: &mut Usage, token: &Capability, seconds: u64) -> Result<(), Flaw> {
    let action = action("POST a.test/a".parse().unwrap());
    usage.allows(token, &action, at(seconds)).map(|()| usage.spend(&[token], &action, at(seconds)))
}

#[test]
fn a_forged_expired_or_foreign_token_is_told_apart() {
    let issuer = Issuer::new("run", &[1; 32]).unwrap();
    let mint = |issuer: &Issuer| issuer.mint(&terms("* a.test for=1m"), &[2; 32]).unwrap().text().unwrap();
    let flaw = |text: &str, seconds| issuer.verify(text, at(seconds)).err();
    assert_eq!([flaw(&mint(&issuer), 59), flaw(&mint(&issuer), 60)], [None, Some(Flaw::Expired)]);
    assert_eq!(flaw(&mint(&Issuer::new("other", &[3; 32]).unwrap()), 0), Some(Flaw::Foreign));
    assert_eq!(flaw(&mint(&Issuer::new("run", &[3; 32]).unwrap()), 0), Some(Flaw::Forged));
    assert_eq!(flaw("nonsense", 0), Some(Flaw::Forged));
}

#[test]
fn each_lifetime_has_its_count_until_the_renewals_run_out() {
    let token =
        Issuer::new("run", &[1; 32]).unwrap().mint(&terms("* a.test count=1 for=10s renew=1"), &[2; 32]).unwrap();
    let mut usage = Usage::default();
    let results = [0, 9, 10, 19, 5, 20].map(|seconds| call(&mut usage, &token, seconds).err());
    assert_eq!(results, [None, Some(Flaw::Spent), None, Some(Flaw::Spent), Some(Flaw::Spent), Some(Flaw::Expired)]);
}

#[test]
fn descendants_share_a_token_s_count_and_fate() {
    let parent = Issuer::new("run", &[1; 32]).unwrap().mint(&terms("* a.test count=3"), &[2; 32]).unwrap();
    let [a, b] = [3, 4].map(|seed| parent.narrow(&terms("* * count=9"), &[seed; 32]).unwrap());
    let below = a.narrow(&terms("* *"), &[5; 32]).unwrap();
    let mut usage = Usage::default();
    assert_eq!(call(&mut usage, &below, 0), Ok(()));
    usage.revoke(a.id());
    let results = [&a, &below, &b, &parent, &b].map(|token| call(&mut usage, token, 0).err());
    assert_eq!(results, [Some(Flaw::Revoked), Some(Flaw::Revoked), None, None, Some(Flaw::Spent)]);
}

fn steps() -> impl Strategy<Value = Step> {
    (prop::collection::vec(patterns(), 1..5), prop::option::of(1..6_u64), prop::option::of(5..30_u64), 0..3_u32)
        .prop_map(|(effects, count, seconds, renewals)| Step {
            count,
            lifetime: seconds.map(Duration::from_secs),
            renewals,
            ..Step::of(effects)
        })
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn a_narrower_token_never_lifts_a_refusal(
        first in steps(),
        second in steps(),
        calls in prop::collection::vec(requests(), 40),
    ) {
        let issuer = Issuer::new("run", &[1; 32]).unwrap();
        let wide = issuer.mint(&Terms::of(&first, START), &[2; 32]).unwrap();
        let narrow = wide.narrow(&Terms::of(&second, START), &[3; 32]).unwrap();
        let narrow = issuer.verify(&narrow.text().unwrap(), START).unwrap();
        let mut usage = Usage::default();
        for (seconds, action) in (0..).zip(calls.into_iter().map(action)) {
            if usage.allows(&narrow, &action, at(seconds)).is_ok() {
                prop_assert_eq!(usage.allows(&wide, &action, at(seconds)), Ok(()));
                usage.spend(&[&narrow], &action, at(seconds));
            }
        }
    }
}
