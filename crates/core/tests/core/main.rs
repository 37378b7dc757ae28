//! Tables and seeded property tests of the core's public behaviour.
#![cfg(test)]

mod capability;
mod fuzz;
mod gitconfig;
mod plan;
mod policy;
mod secrets;
mod tools;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
