//! Tables and seeded property tests, on packages that the tests make.
#![cfg(test)]

mod archives;
mod findings;
mod folders;
mod fuzz;
mod names;
mod servers;
mod skills;

use std::fs;
use std::path::Path;

use proptest::test_runner::{Config, RngSeed};
use scabbard_core::Problem;
use tempfile::TempDir;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

fn folder_with<T: AsRef<[u8]>>(files: &[(&str, T)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// All that lies below `root`, sorted, with `/` after a folder and `@` after a link.
fn listing(root: &Path) -> Vec<String> {
    let mut all = Vec::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let (name, kind) = (entry.file_name().into_string().unwrap(), entry.file_type().unwrap());
        if kind.is_dir() {
            all.extend(listing(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
            all.push(name + "/");
        } else {
            all.push(if kind.is_file() { name } else { name + "@" });
        }
    }
    all.sort();
    all
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Problem>, words: &str) {
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words), "no `{words}` in: {message}");
}
