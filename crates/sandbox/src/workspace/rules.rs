//! `data/runs-later.toml`, parsed.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rules {
    pub package_folders: Vec<String>,
    pub free: Vec<String>,
    pub rule: Vec<FileRule>,
    pub git: GitKeys,
    /// The first part of every rule's path, none of which has a wildcard.
    #[serde(skip)]
    pub anchors: HashSet<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct FileRule {
    pub paths: Vec<String>,
    pub inert: Vec<String>,
    pub growing: Vec<String>,
    pub approvals: Option<String>,
    pub too_wide: Vec<String>,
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
    rules.anchors = paths.filter_map(|path| path.split('/').next()).map(Into::into).collect();
    rules
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_rule_starts_with_a_wildcard() {
        assert!(RULES.anchors.contains(".envrc"));
        assert!(RULES.anchors.iter().all(|anchor| !anchor.contains(['*', '?'])));
    }
}
