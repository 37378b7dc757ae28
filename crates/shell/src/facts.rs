//! Loads what the files in `data` say about programs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::arguments::Syntax;
use crate::files::Writer;
use crate::interpreter::Interpreter;
use crate::output::Outputs;
use crate::request::Client;
use crate::rules::Rule;
use crate::statement::Database;
use crate::words::Words;
use crate::wrapper::Wrapper;

const DATA: &str = concat!(
    include_str!("../data/dangers.toml"),
    include_str!("../data/databases.toml"),
    include_str!("../data/files.toml"),
    include_str!("../data/options.toml"),
    include_str!("../data/outputs.toml"),
    include_str!("../data/requests.toml"),
    include_str!("../data/wrappers.toml"),
);

pub(crate) static FACTS: LazyLock<Result<Facts, toml::de::Error>> = LazyLock::new(|| toml::from_str(DATA));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Facts {
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
    #[serde(rename = "database")]
    pub databases: Vec<Database>,
    #[serde(rename = "writer")]
    pub writers: Vec<Writer>,
    #[serde(rename = "client")]
    pub clients: Vec<Client>,
    #[serde(rename = "wrapper")]
    pub wrappers: Vec<Wrapper>,
    #[serde(rename = "interpreter")]
    interpreters: Vec<Interpreter>,
    #[serde(rename = "syntax")]
    syntaxes: Vec<Syntax>,
    #[serde(skip)]
    plain: Syntax,
    names: Names,
    pub paths: Paths,
    pub outputs: Outputs,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Names {
    versioned: Words,
    same: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Paths {
    pub vital: Words,
    pub spare: Words,
    pub probes: Words,
    pub temporary: Words,
    pub home_caches: Words,
    pub rebuilt: Words,
    pub devices: Words,
    pub sinks: Words,
    pub input: Words,
    pub network: Words,
}

impl Facts {
    /// `python3.12` is filed under `python`, and `prisma@5` under `prisma`.
    pub(crate) fn filed_name(&self, base: &str) -> String {
        // A disk that ignores case runs `git` for `Git`.
        let name = base.split('@').next().unwrap_or(base).to_ascii_lowercase();
        let name = name.strip_suffix(".exe").unwrap_or(&name);
        let is_version = |rest: &str| rest.starts_with(|c: char| c == '.' || c.is_ascii_digit());
        let stem = self.names.versioned.iter().find(|stem| name.strip_prefix(stem).is_some_and(is_version));
        let name = stem.unwrap_or(name);
        self.names.same.get(name).map_or(name, String::as_str).to_owned()
    }

    pub(crate) fn syntax(&self, name: &str) -> &Syntax {
        self.syntaxes.iter().find(|syntax| syntax.names.has(name)).unwrap_or(&self.plain)
    }

    pub(crate) fn interpreter(&self, name: &str) -> Option<&Interpreter> {
        self.interpreters.iter().find(|interpreter| interpreter.syntax.names.has(name))
    }

    pub(crate) fn declares(&self, name: &str) -> bool {
        matches!(name, "export" | "local" | "declare" | "typeset" | "readonly")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_data_loads() {
        if let Err(error) = &*super::FACTS {
            panic!("{error}");
        }
    }
}
