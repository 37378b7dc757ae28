//! `data/runs-later.toml`, parsed.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rules {
    pub package_folders: Vec<String>,
    pub public_folders: Vec<String>,
    pub free: Vec<String>,
    pub rule: Vec<FileRule>,
    pub git: GitKeys,
    /// The first part of every rule's path: the plain names, and the endings of those that start with `*`.
    #[serde(skip)]
    names: HashSet<String>,
    #[serde(skip)]
    endings: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct FileRule {
    pub paths: Vec<String>,
    pub inert: Vec<String>,
    pub growing: Vec<String>,
    pub approvals: Option<String>,
    pub launchers: Vec<String>,
    pub head_keys: Vec<String>,
    pub marks: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GitKeys {
    pub inert: Vec<String>,
    pub remotes: Vec<String>,
    pub exact: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the file is compiled in, and every run in the tests parses it")]
pub(super) static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let mut rules: Rules =
        toml::from_str(include_str!("../../data/runs-later.toml")).expect("runs-later.toml is valid");
    rules.rule.iter_mut().flat_map(|rule| &mut rule.paths).for_each(|path| path.make_ascii_lowercase());
    let paths = rules.rule.iter().flat_map(|rule| &rule.paths);
    rules.names = paths.filter_map(|path| path.split('/').next()).map(Into::into).collect();
    rules.endings = rules.names.iter().filter_map(|name| name.strip_prefix('*')).map(Into::into).collect();
    rules
});

impl Rules {
    /// Whether some rule's path starts with `name`, which is in lower case.
    pub(super) fn is_anchor(&self, name: &str) -> bool {
        self.names.contains(name) || self.endings.iter().any(|ending| name.ends_with(ending))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_starts_with_a_name_or_an_ending() {
        assert!(RULES.is_anchor(".envrc") && RULES.is_anchor("a.code-workspace") && !RULES.is_anchor("src"));
        assert!(RULES.names.iter().all(|name| !name.trim_start_matches('*').contains(['*', '?'])));
    }
}
