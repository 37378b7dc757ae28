//! The record of one response.

use std::path::PathBuf;

use scabbard_core::Problem;
use scabbard_core::policy::Role;
use scabbard_core::text::printable;
use scabbard_store::{random, replace_file};
use serde::{Deserialize, Serialize};

use super::{Act, Response};

const VERSION: u32 = 1;
const MOST_LISTED: usize = 30;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Review {
    v: u32,
    /// Text order is time order.
    pub id: String,
    pub time: String,
    pub by: String,
    pub playbook: String,
    pub target: String,
    /// The id of the event that set it off.
    pub cause: Option<String>,
    /// Those that were exposed.
    pub runs: Vec<String>,
    pub steps: Vec<Done>,
    /// The incident report of each of the first runs, in Markdown, if a step wrote the review.
    pub reports: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Done {
    #[serde(rename = "do")]
    pub act: Act,
    pub text: String,
    pub failed: bool,
    /// To which it was escalated.
    pub role: Option<Role>,
}

impl Review {
    pub(super) fn new(response: &Response) -> Result<Self, Problem> {
        let time = crate::now();
        let digits = String::from_iter(time.chars().filter(char::is_ascii_digit).take(14));
        Ok(Self {
            v: VERSION,
            id: format!("{digits}-{}", hex::encode(random::<3>()?)),
            time,
            by: scabbard_runtime::user_name()?,
            playbook: response.playbook.name.clone(),
            target: scabbard_core::secret::redact(response.target, []),
            cause: response.cause.map(|event| event.id.clone()),
            runs: Vec::new(),
            steps: Vec::new(),
            reports: None,
        })
    }

    /// Newest first.
    pub fn latest() -> Result<Vec<Self>, Problem> {
        let paths = std::fs::read_dir(folder()?).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|ending| ending == "json")));
        paths.sort();
        let read = |path: &PathBuf| serde_json::from_slice::<Self>(&std::fs::read(path).ok()?).ok();
        Ok(paths.iter().rev().filter_map(read).filter(|review| review.v == VERSION).take(MOST_LISTED).collect())
    }

    pub(super) fn path(&self, ending: &str) -> Result<PathBuf, Problem> {
        Ok(folder()?.join(format!("{}.{ending}", self.id)))
    }

    pub(super) fn keep(&self) -> Result<(), Problem> {
        replace_file(&self.path("json")?, serde_json::json!(self).to_string().as_bytes())?;
        let Some(reports) = &self.reports else { return Ok(()) };
        let started =
            self.cause.as_ref().map_or_else(|| format!("by {}", self.by), |event| format!("by event {event}"));
        let facts = [
            format!("target   {}", self.target),
            format!("started  {}, {started}", self.time),
            format!("runs     {}", self.runs.join(" ")),
        ];
        // Indented lines are never markup.
        let lines = facts
            .into_iter()
            .chain(self.steps.iter().map(Done::line))
            .map(|line| format!("    {}\n", printable(&line)));
        let text = format!(
            "# Review of the playbook {}\n\n{}\n{}",
            self.playbook,
            String::from_iter(lines),
            reports.join("\n")
        );
        replace_file(&self.path("md")?, text.as_bytes())
    }
}

impl Done {
    pub fn line(&self) -> String {
        format!(
            "{:8} {}{}",
            format!("{:?}", self.act).to_lowercase(),
            if self.failed { "failed: " } else { "" },
            self.text
        )
    }
}

fn folder() -> Result<PathBuf, Problem> {
    scabbard_runtime::state()?.folder("reviews")
}
