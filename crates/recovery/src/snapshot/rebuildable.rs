//! `data/rebuildable.toml`, parsed.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    rule: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Rule {
    names: Vec<String>,
    beside: Vec<String>,
    holds: Vec<String>,
    only: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the file is compiled in, and every run in the tests parses it")]
static RULES: LazyLock<Rules> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/rebuildable.toml")).expect("rebuildable.toml is valid"));

/// `entries` are the folder's, in order.
pub(super) fn is_rebuildable(folder: &Path, was_covered: bool, entries: &[OsString]) -> bool {
    let holds = |name: &OsStr| entries.binary_search_by(|other| other.as_os_str().cmp(name)).is_ok();
    let any = |names: &[String], fits: &dyn Fn(&OsStr) -> bool| {
        names.is_empty() || names.iter().any(|name| fits(name.as_ref()))
    };
    let fits = |rule: &Rule| {
        !(rule.names.is_empty() && was_covered)
            && any(&rule.names, &|name| folder.file_name() == Some(name))
            && any(&rule.holds, &holds)
            && entries.iter().all(|entry| any(&rule.only, &|name| name == entry))
            && any(&rule.beside, &|name| folder.with_file_name(name).symlink_metadata().is_ok())
    };
    // A branch can have any name.
    RULES.rule.iter().any(fits) && !folder.iter().any(|part| part.as_encoded_bytes().ends_with(b".git"))
}
