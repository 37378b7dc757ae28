//! The ledger's index: where each run first mentions a host, a token or an entry, and which of its events tell its
//! story. It is written with the events, so that a question costs the same in a ledger of any size.

use std::collections::HashSet;

use rusqlite::{Connection, params};
use scabbard_core::Problem;
use scabbard_core::action::Fact;
use scabbard_core::event::{CHECKPOINT, Event, MEMORY_OPEN, RUN_END, RUN_START, SUPPLY_USE, VEILED};
use scabbard_core::host::Host;
use scabbard_core::label::Label;
use scabbard_core::policy::Decision;
use scabbard_core::tool::SideEffects;

use crate::Reader;
use crate::snapshots::STEP;

const SCHEMA: &str = "
    CREATE TABLE mentions (key TEXT NOT NULL, run INTEGER NOT NULL, seq INTEGER NOT NULL,
                           PRIMARY KEY (key, run, seq)) WITHOUT ROWID;
    CREATE INDEX runs_of_workspace ON runs (workspace, number);";
/// Past this, a run may be indexed twice for one thing.
const MOST_REMEMBERED: usize = 4096;

/// Something that events can be looked up by. Only what was allowed counts.
#[derive(Debug, Clone, Copy)]
pub enum Mention<'a> {
    Host(&'a Host),
    Url(&'a Host, &'a str),
    /// A request to the host whose path is kept only as a hash.
    Veiled(&'a Host),
    /// `SERVER/TOOL`.
    Tool(&'a str),
    Capability(&'a str),
    /// The name of a brokered secret, or of a file or variable that held a real one.
    Secret(&'a str),
    /// An entry of memory that the run opened or recalled.
    Opened(&'a str),
    /// A conversation or a labelled file from this run.
    Legacy(&'a str),
    /// The hash of a skill's or a server's version.
    Supply(&'a str),
    /// Each different request, but for the model's.
    Input,
    /// Each different write to the outside world.
    Sent,
    /// Each different refusal.
    Refused,
    /// Each prompt.
    Prompt,
    /// Each decision on a command, or on a write to a file.
    Work,
    /// Each checkpoint that follows a turn or a tool call.
    Step,
    /// Such a checkpoint, by the decision on its tool call.
    StepAfter(&'a str),
    /// The rest of what lies between the start and the end, which stays little in a long run: labels, checkpoints,
    /// memory, nested runs, a person's orders.
    Milestone,
}

#[derive(Default)]
pub(crate) struct Indexer {
    seen: HashSet<(String, String)>,
    /// The latest request that was indexed. The next is often the same.
    latest: Option<Event>,
}

impl Mention<'_> {
    /// The first and the last key that fit.
    fn keys(self, and_longer: bool) -> [String; 2] {
        [self.key(), self.key() + if and_longer { "\u{10ffff}" } else { "" }]
    }

    fn key(self) -> String {
        match self {
            Self::Host(host) => format!("host {host}"),
            Self::Url(host, path) => format!("url {host}{:.512}", path.trim_end_matches('/')),
            Self::Veiled(host) => format!("veiled {host}"),
            Self::Tool(name) => format!("tool {name}"),
            Self::Capability(id) => format!("token {id}"),
            Self::Secret(name) => format!("secret {name}"),
            Self::Opened(id) => format!("opened {id}"),
            Self::Legacy(run) => format!("legacy {run}"),
            Self::Supply(hash) => format!("supply {hash}"),
            Self::Input => "input".into(),
            Self::Sent => "sent".into(),
            Self::Refused => "refused".into(),
            Self::Prompt => "prompt".into(),
            Self::Work => "work".into(),
            Self::Step => "step".into(),
            Self::StepAfter(call) => format!("step after {call}"),
            Self::Milestone => "milestone".into(),
        }
    }
}

impl Indexer {
    pub(crate) fn add(&mut self, db: &Connection, run: i64, event: &Event) -> rusqlite::Result<()> {
        let is_request = event.action.starts_with("net.") || event.action.starts_with("tool.");
        if is_request
            && (event.decision.is_none() || self.latest.as_ref().is_some_and(|latest| is_alike(latest, event)))
        {
            return Ok(());
        }
        self.latest = is_request.then(|| event.clone());
        if self.seen.len() > MOST_REMEMBERED {
            self.seen.clear();
        }
        let action = event.decided().filter(|_| event.decision == Some(Decision::Allow));
        let mut once =
            Vec::from_iter(event.entry.as_deref().filter(|_| event.action == MEMORY_OPEN).map(Mention::Opened));
        let mut each = Vec::from_iter(event.is_refusal().then_some(Mention::Refused));
        once.extend(
            event.capability.as_deref().filter(|_| !event.is_refusal() && !event.held).map(Mention::Capability),
        );
        once.extend(event.inherits_from().map(Mention::Legacy));
        once.extend(event.output_hash.as_deref().filter(|_| event.action == SUPPLY_USE).map(Mention::Supply));
        let held = ["the file ", "the variable "].iter().filter_map(|start| event.resource.strip_prefix(start));
        once.extend(held.filter(|_| event.label.as_deref() == Some(Label::Secret.name())).map(Mention::Secret));
        if let Some((action, request)) = action.as_ref().and_then(|action| Some((action, action.request()?))) {
            let (host, is_veiled) = (&request.endpoint.host, request.path.contains(VEILED));
            once.extend([
                Mention::Host(host),
                if is_veiled { Mention::Veiled(host) } else { Mention::Url(host, &request.path) },
            ]);
            once.extend(request.secrets.iter().map(|name| Mention::Secret(name)));
            each.extend((!action.is(Fact::Model)).then_some(Mention::Input));
            each.extend((request.write && !action.is(Fact::Model)).then_some(Mention::Sent));
        }
        if let Some(call) = action.as_ref().and_then(|action| action.call()) {
            once.push(Mention::Tool(&event.resource));
            each.extend(
                [Mention::Input].into_iter().chain((call.side_effects > SideEffects::None).then_some(Mention::Sent)),
            );
        }
        let once = once.into_iter().map(|mention| (mention.key(), String::new()));
        // The same request is another matter once the run has other labels.
        let each = each.into_iter().map(|mention| {
            (mention.key(), format!("{} {:.512} {:.512}", event.labels.len(), event.resource, event.named()))
        });
        let new = once.chain(each).filter(|found| self.seen.insert(found.clone())).map(|(key, _)| key);
        let every = match event.action.as_str() {
            _ if is_request => [None, None],
            RUN_START | RUN_END => [None, None],
            "prompt" => [Some(Mention::Prompt), None],
            "exec" | "file.write" => [event.decision.map(|_| Mention::Work), None],
            CHECKPOINT if event.resource == STEP => {
                [Some(Mention::Step), event.cause.as_deref().map(Mention::StepAfter)]
            }
            _ => [Some(Mention::Milestone), None],
        };
        for key in new.chain(every.into_iter().flatten().map(Mention::key)) {
            let mut add = db.prepare_cached("INSERT OR IGNORE INTO mentions VALUES (?, ?, ?)")?;
            add.execute(params![key, run, event.seq.cast_signed()])?;
        }
        Ok(())
    }
}

impl Reader {
    /// The first event of each run that mentions this. With `and_longer`, its last part is only a start.
    pub fn first_mentions(&self, mention: Mention, and_longer: bool) -> Result<Vec<Event>, Problem> {
        let sql = "SELECT body FROM (SELECT run, min(seq) AS seq FROM mentions WHERE key BETWEEN ? AND ? GROUP BY run) \
                   JOIN events USING (run, seq) ORDER BY run";
        self.decoded(sql, mention.keys(and_longer))
    }

    pub fn is_mentioned(&self, mention: Mention, and_longer: bool) -> Result<bool, Problem> {
        Ok(!self
            .texts("SELECT key FROM mentions WHERE key BETWEEN ? AND ? LIMIT 1", mention.keys(and_longer))?
            .is_empty())
    }

    /// Up to `most` chains of a run's workspace that began before it, and as many that began after it.
    pub fn neighbours(&self, run: &str, most: u32) -> Result<(Vec<String>, Vec<String>), Problem> {
        let side = |sign, order| {
            let sql = format!(
                "SELECT other.id FROM runs AS own JOIN runs AS other USING (workspace) \
                 WHERE own.id = ? AND other.number {sign} own.number ORDER BY other.number {order} LIMIT ?"
            );
            self.texts(&sql, params![run, most])
        };
        Ok((side('<', "DESC")?, side('>', "ASC")?))
    }

    /// The number of the first event of `run` that does not come before `event`. Between chains, the times decide.
    pub fn place_of(&self, event: &Event, run: &str) -> Result<u64, Problem> {
        if event.run == run {
            return Ok(event.seq);
        }
        let (mut low, mut high) = (1, self.run(run)?.latest.seq + 1);
        while low < high {
            let middle = low.midpoint(high);
            let is_earlier = self.event(&format!("{run}-{middle}"))?.time < event.time;
            (low, high) = if is_earlier { (middle + 1, high) } else { (low, middle) };
        }
        Ok(low)
    }

    /// The first `most` events of a run that mention this, and whose numbers lie in `range`. If `most` is negative,
    /// they are the last, and the latest comes first.
    pub fn mentions(
        &self,
        run: &str,
        mention: Mention,
        range: std::ops::Range<u64>,
        most: i32,
    ) -> Result<Vec<Event>, Problem> {
        let sql = format!(
            "SELECT body FROM mentions CROSS JOIN events USING (run, seq) WHERE key = ? \
             AND run = (SELECT number FROM runs WHERE id = ?) AND seq >= ? AND seq < ? ORDER BY seq {} LIMIT ?",
            if most < 0 { "DESC" } else { "ASC" }
        );
        let [from, to] = [range.start, range.end].map(|seq| i64::try_from(seq).unwrap_or(i64::MAX));
        self.decoded(&sql, params![mention.key(), run, from, to, most.unsigned_abs()])
    }
}

/// Whether two requests mention the same.
fn is_alike(a: &Event, b: &Event) -> bool {
    (&a.action, &a.resource, a.decision, a.held, &a.capability)
        == (&b.action, &b.resource, b.decision, b.held, &b.capability)
        && (&a.labels, &a.facts, &a.secrets) == (&b.labels, &b.facts, &b.secrets)
        && (a.side_effects <= Some(SideEffects::None) || a.arguments == b.arguments)
}

/// Indexes a ledger of the first version.
pub(crate) fn create(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(SCHEMA)?;
    let (mut query, mut indexer) = (db.prepare("SELECT run, body FROM events ORDER BY run, seq")?, Indexer::default());
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        // `verify` reports an event that cannot be read.
        if let Some(event) = row.get::<_, String>(1).ok().and_then(|body| serde_json::from_str::<Event>(&body).ok()) {
            if event.seq == 1 {
                indexer = Indexer::default();
            }
            indexer.add(db, row.get(0)?, &event)?;
        }
    }
    Ok(())
}
