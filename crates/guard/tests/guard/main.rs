//! The guards that need no model. Those that do are tested against a scripted one, in `tests/test_guardrails.py`.

mod clean;
mod links;
mod screen;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Texts made of `parts`, which collide far more often than random characters do.
fn jumble(parts: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(parts), 0..most).prop_map(|parts| parts.concat())
}
