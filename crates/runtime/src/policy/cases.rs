//! A user's table of cases, and what the policy says to each.

use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::policy::{Decision, Verdict};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Case, Trial};
use crate::config::Scalar;
use crate::toml_error::explain;
use crate::user::read_text;

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    version: Option<u32>,
    #[serde(default, alias = "cases")]
    case: Vec<Spanned<Row>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    name: Option<String>,
    request: String,
    expect: Decision,
    rule: Option<String>,
    #[serde(default)]
    labels: Vec<String>,
    #[serde(default)]
    facts: Vec<String>,
    size: Option<Scalar>,
    count: Option<u64>,
    total: Option<u64>,
    user: Option<String>,
    /// With quotes or without.
    time: Option<Value>,
    elapsed: Option<Scalar>,
    autonomy: Option<Scalar>,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tested {
    pub name: String,
    pub line: usize,
    pub passed: bool,
    pub expected: Decision,
    pub expected_rule: Option<String>,
    pub verdict: Verdict,
}

impl Trial {
    /// Remembered answers do not count, so that a table gives the same on every machine.
    pub fn test(&self, path: &Path) -> Result<Vec<Tested>, Problem> {
        let unreadable =
            |error| Problem::io("read", path, error).hint("name a TOML file with a [[case]] for each request");
        let text = read_text(path, 4).map_err(unreadable)?;
        let at = |problem: Problem, offset| problem.at(&path.display().to_string(), &text, offset);
        let table: Table =
            toml::from_str(&text).map_err(|error| at(explain(&error), error.span().map_or(0, |s| s.start)))?;
        if table.version.is_some_and(|version| version != VERSION) {
            return Err(at(
                Problem::new(format!("this Scabbard reads version {VERSION} of the format")).hint("upgrade Scabbard"),
                0,
            ));
        }
        if table.case.is_empty() {
            return Err(at(Problem::new("there is no case").hint("add a [[case]] with `request` and `expect`"), 0));
        }
        let breaks: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let try_row = |row: Spanned<Row>| {
            let offset = row.span().start;
            let Row { name, request, expect, rule, labels, facts, size, count, total, user, time, elapsed, autonomy } =
                row.into_inner();
            let [size, elapsed, autonomy] = [size, elapsed, autonomy].map(|value| value.map(|value| value.to_string()));
            let time = time.map(|time| time.as_str().map_or_else(|| time.to_string(), Into::into));
            let case = Case { request, labels, facts, size, count, total, user, time, elapsed, autonomy };
            let verdict = self.judge(&case, &[]).map_err(|problem| at(problem, offset))?.verdict;
            let passed = verdict.decision == expect && rule.as_ref().is_none_or(|rule| *rule == verdict.rule);
            let line = breaks.partition_point(|end| *end < offset) + 1;
            Ok(Tested {
                name: name.unwrap_or(case.request),
                line,
                passed,
                expected: expect,
                expected_rule: rule,
                verdict,
            })
        };
        table.case.into_iter().map(try_row).collect()
    }
}
