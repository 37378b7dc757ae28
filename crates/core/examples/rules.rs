//! Prints the microseconds of a decision among 1,000 rules: with the index, and with every rule evaluated. No verdict
//! is remembered. `scripts/bench rules` runs it.
#![expect(clippy::print_stdout, reason = "the figures are its output")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use scabbard_core::Problem;
use scabbard_core::action::{Action, Effect, Fact};
use scabbard_core::policy::{Layer, Policy, Situation};

const RULES: usize = 1000;
const HOSTS: usize = 200;
const ROUNDS: usize = 9;

/// One rule in fifty names no host, and so applies to every request.
fn rule(number: usize) -> String {
    let host = format!("host{}.test", number / 5 % HOSTS);
    let (scope, test) = match number % 5 {
        _ if number.is_multiple_of(50) => ("resource".into(), format!("context.size > {}", 1_000_000 + number)),
        0 | 1 => (format!("resource == Host::{host:?}"), format!("context.path like \"/admin{number}/*\"")),
        2 => (format!("resource == Host::{host:?}"), "context.labels.contains(\"secret\")".into()),
        _ => ("resource".into(), format!("context.host == {host:?} && context.count > {number}")),
    };
    format!("forbid (principal, action in [Action::\"net.read\", Action::\"net.write\"], {scope}) when {{ {test} }};\n")
}

fn main() -> Result<(), Problem> {
    let policy = Policy::new(&[Layer::new("rules", (0..RULES).map(rule).collect::<String>(), true)])?;
    let action = |host| {
        Ok(Action { effect: Effect::Net(format!("POST host{host}.test/a").parse()?), facts: [Fact::Listed].into() })
    };
    let actions = (0..HOSTS).map(action).collect::<Result<Vec<_>, Problem>>()?;
    let situation = Situation::default();
    let round = |indexed| {
        let start = Instant::now();
        actions.iter().for_each(|action| drop(black_box(policy.evaluate(&situation, action, indexed))));
        start.elapsed() / HOSTS as u32
    };
    let (mut indexed, mut all): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (round(true), round(false))).unzip();
    let [indexed, all] = [&mut indexed, &mut all].map(|times| {
        times.sort();
        times.get(ROUNDS / 2).copied().unwrap_or(Duration::ZERO)
    });
    println!("{} {}", indexed.as_secs_f64() * 1e6, all.as_secs_f64() * 1e6);
    Ok(())
}
