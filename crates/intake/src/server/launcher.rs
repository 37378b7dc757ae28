//! Keeps `npx` and `uvx` to the package that the review shows.

use std::sync::LazyLock;

use serde::Deserialize;

use super::Source;

#[derive(Deserialize)]
struct Rules {
    variables: Vec<String>,
    file_endings: Vec<String>,
    npm: Launcher,
    pypi: Launcher,
}

#[derive(Deserialize)]
pub(super) struct Launcher {
    pub command: Vec<String>,
    /// Flags that change nothing.
    pub idle_flags: Vec<String>,
    /// Flags whose value is a version of the language.
    pub version_flags: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the file is built in, and the tests read it")]
static RULES: LazyLock<Rules> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/launchers.toml")).expect("launchers.toml is valid"));

/// Whether a variable of this name can change which code runs.
pub(super) fn steers(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    RULES.variables.iter().any(|rule| rule.strip_suffix('*').map_or(name == *rule, |start| name.starts_with(start)))
}

/// Checks that `package@version` can mean only that release in a registry.
pub(super) fn choose(is_npm: bool, package: &str, version: &str) -> Result<(Source, &'static Launcher), String> {
    let is_made_of = |text: &str, marks: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.len() <= 214
            && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
            && !RULES.file_endings.iter().any(|ending| text.to_ascii_lowercase().ends_with(ending))
    };
    let scoped = package.strip_prefix('@').and_then(|rest| rest.split_once('/')).filter(|_| is_npm);
    if !scoped.map_or(is_made_of(package, "-_."), |(scope, name)| is_made_of(scope, "-_.") && is_made_of(name, "-_.")) {
        return Err("that is not the plain name of a package".into());
    }
    let is_exact = if is_npm {
        semver::Version::parse(version).is_ok()
    } else {
        version.starts_with(|c: char| c.is_ascii_digit()) && !version.split('.').any(|part| matches!(part, "x" | "X"))
    };
    if !is_exact || !is_made_of(version, "-.+!") {
        return Err(format!("`{version:.80}` is not one exact version"));
    }
    let launcher = if is_npm { &RULES.npm } else { &RULES.pypi };
    let (package, version) = (package.into(), version.into());
    Ok((if is_npm { Source::Npm { package, version } } else { Source::PyPi { package, version } }, launcher))
}
