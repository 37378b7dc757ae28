//! What a person does about runs after the fact: look at their changes, undo them, review their memory, and revoke.

mod revoke;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::plan::parse_duration;
use scabbard_recovery::memory::{Listed, Recalled, Remembering, Shown};
use scabbard_recovery::{Collected, Differences, Incident, Point, Recovery, Story, Undo, Undone};
use scabbard_sandbox::files::trace;
use scabbard_store::memory::Entry;
use scabbard_store::{Pruned, Reader, timestamp};

pub use self::revoke::{Revocation, Revoking};
use crate::config::{Options, Settings, parse_size};
use crate::keeper::recovery;
use crate::nest;
use crate::organisation::Organisation;
use crate::place::Place;
use crate::user::User;

/// Names such as `a` and `db` are paths, whichever runs there are.
const SHORTEST_ID: usize = 4;

/// The user's checkpoints and memory, as seen from the current folder.
pub struct Past {
    user: User,
    recovery: Recovery,
    /// Or why the current folder is in no workspace.
    place: Result<Place, Problem>,
    notices: Vec<String>,
}

impl Past {
    /// It first clears up after this workspace's runs that died.
    pub fn open() -> Result<Self, Problem> {
        nest::check_outside()?;
        let user = User::current()?;
        let (recovery, place) = (recovery(&user, &user.state()?), Place::current(&user));
        let notices = place.as_ref().map_or(Ok(Vec::new()), |place| recovery.catch_up(&place.roots()))?;
        Ok(Self { user, recovery, place, notices })
    }

    /// What the user should know of that.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// `to` is `untrusted` or an event's id, and `step` an event's id. `paths` start at the current folder.
    pub fn diff(
        &self,
        run: Option<&str>,
        to: Option<&str>,
        step: Option<&str>,
        paths: &[PathBuf],
        with_patches: bool,
    ) -> Result<Differences, Problem> {
        let (run, point) = self.choose(run, to, step)?;
        self.recovery.diff(&run, &point, &self.resolve_all(paths), with_patches)
    }

    /// Also returns the run's id.
    pub fn undo(
        &self,
        run: Option<&str>,
        to: Option<&str>,
        step: Option<&str>,
        mut undo: Undo,
    ) -> Result<(String, Undone), Problem> {
        let (run, point) = self.choose(run, to, step)?;
        undo.paths = self.resolve_all(&undo.paths);
        self.recovery.undo(&run, &point, &undo).map(|undone| (run, undone))
    }

    /// Whether a word that could be a run's id or a path is the first. A path wins, for it undoes less.
    pub fn is_run(&self, word: &Path) -> bool {
        let is_known = |id| self.reader().and_then(|reader| reader.find(id)).is_ok();
        let is_changed = || self.diff(None, None, None, &[word.into()], false).is_ok_and(|it| !it.changes.is_empty());
        let id = word.to_str().filter(|id| id.len() >= SHORTEST_ID && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        id.is_some_and(|id| word.symlink_metadata().is_err() && (id.len() >= 8 || is_known(id) && !is_changed()))
    }

    /// The story of a path, or of the event, entry or run with that id. `None` if no run has changed the path.
    pub fn why(&self, what: &Path) -> Result<Option<Story>, Problem> {
        let is_hex = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let (path, recovery) = (self.resolve(what), &self.recovery);
        let name = path.strip_prefix(self.place.as_ref().map_or(&path, |place| &place.workspace)).map(Path::to_owned);
        let name = name.or_else(|_| path.strip_prefix(&self.user.real_home).map(|rest| Path::new("~").join(rest)));
        let name = name.ok().filter(|name| !name.as_os_str().is_empty()).unwrap_or_else(|| path.clone());
        let story = recovery.why_path(&path, &name.to_string_lossy(), &self.project().unwrap_or_default())?;
        match what.to_str().filter(|_| story.is_none() && path.symlink_metadata().is_err()) {
            Some(id) if id.split_once('-').is_some_and(|(run, seq)| is_hex(run) && seq.parse::<u64>().is_ok()) => {
                recovery.why_event(id).map(Some)
            }
            Some(id) if id.strip_prefix('m').is_some_and(is_hex) => recovery.why_entry(id).map(Some),
            Some(id) if is_hex(id) => recovery.why_run(&self.reader()?.find(id)?).map(Some),
            _ => Ok(story),
        }
    }

    pub fn incident(&self, run: Option<&str>) -> Result<Incident, Problem> {
        self.recovery.incident(&self.choose(run, None, None)?.0)
    }

    /// Without `max_size`, the cap is the one that a run here would have.
    pub fn collect(&self, max_size: Option<&str>, max_age: Option<&str>) -> Result<Collected, Problem> {
        let configured = || match &self.place {
            Ok(place) => Settings::load(&Options::default(), &self.user, place, &self.recovery.state),
            Err(_) => Settings::of_user(&self.user),
        };
        let max_size =
            max_size.map_or_else(|| configured().map(|settings| settings.undo.max_size), |text| parse_size(text, 0))?;
        let max_age: Option<Duration> = max_age.map(parse_duration).transpose()?;
        self.recovery.collect(max_size, max_age)
    }

    /// Takes the runs that ended more than `age` ago out of the ledger, with their checkpoints. In an organisation,
    /// only those that its server has.
    pub fn prune(&self, age: &str) -> Result<Pruned, Problem> {
        let (state, age) = (&self.recovery.state, parse_duration(age)?);
        let sent = Organisation::read(state)?.map(|it| UNIX_EPOCH + Duration::from_secs(it.contact().caught_up));
        let cutoff = SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH);
        let cutoff = sent.map_or(cutoff, |sent| sent.min(cutoff));
        let make_way =
            || self.recovery.collect(u64::MAX, cutoff.elapsed().ok()).and_then(|_| self.recovery.needed_runs());
        scabbard_store::prune(state, &timestamp(cutoff), &self.recovery.user, make_way)
    }

    /// Puts an order of a person's, or of a playbook's, in the ledger.
    pub fn record(&self, command: &str, event: Event) -> Result<(), Problem> {
        self.recovery.record(&self.project().unwrap_or_default(), command, event, true)
    }

    /// This workspace's memory.
    pub fn entries(&self, listed: Listed) -> Result<Vec<Entry>, Problem> {
        self.recovery.entries(&self.project()?, listed)
    }

    pub fn show(&self, entry: &str) -> Result<Shown, Problem> {
        self.recovery.show(entry)
    }

    pub fn release(&self, entry: &str, force: bool) -> Result<Entry, Problem> {
        self.recovery.release(entry, force)
    }

    /// Returns the public half of the new key.
    pub fn rotate_key(&self) -> Result<String, Problem> {
        self.recovery.rotate_key(&self.project().unwrap_or_default())
    }

    /// Stores a record for the enclosing run, or outside any for the user, and returns its id.
    pub fn remember(wish: Remembering) -> Result<String, Problem> {
        if nest::is_inside() {
            return nest::remember(wish);
        }
        let this = Self::open()?;
        this.recovery.remember(&this.project()?, None, &wish)
    }

    /// The records that fit `query`, for the enclosing run, which takes on their labels. `None` outside any run.
    pub fn recall(query: &str, most: usize) -> Option<Result<Vec<Recalled>, Problem>> {
        nest::is_inside().then(|| nest::recall(query, most))
    }

    fn choose(&self, run: Option<&str>, to: Option<&str>, step: Option<&str>) -> Result<(String, Point), Problem> {
        let reader = self.reader()?;
        let point = match (to, step) {
            (_, Some(id)) => Point::Step(reader.event(id)?.into()),
            (None | Some("start"), _) => Point::Start,
            (Some("untrusted"), _) => Point::Untrusted,
            (Some(id), _) => Point::Before(
                reader
                    .event(id)
                    .map_err(|problem| problem.hint("give `untrusted`, or an id from `scabbard log`"))?
                    .into(),
            ),
        };
        let named = run.map(|run| reader.find(run)).transpose()?;
        let (Point::Before(event) | Point::Step(event)) = &point else {
            return Ok((named.map_or_else(|| crate::latest_run(&reader), Ok)?, point));
        };
        let mut owner = event.run.clone();
        while let Some(parent) = reader.run(&owner)?.first.parent {
            owner = parent;
        }
        if named.is_some_and(|named| named != owner) {
            return Err(Problem::new(format!("event {} belongs to run {owner}", event.id)).hint("leave the run out"));
        }
        Ok((owner, point))
    }

    fn resolve_all(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        paths.iter().map(|path| self.resolve(path)).collect()
    }

    /// A link in the workspace is not followed, for a run may have put it in the place of what is meant.
    fn resolve(&self, path: &Path) -> PathBuf {
        let path = self.user.resolve(path, &self.user.folder().unwrap_or_default());
        let is_shared = |step: &Path| self.place.as_ref().is_ok_and(|place| step.starts_with(&place.workspace));
        let is_last = |step: &Path| {
            step.file_name() == path.file_name()
                && step.parent() == path.parent().map(|above| trace(above).end).as_deref()
        };
        scabbard_store::files::trace_with(&path, |step| {
            std::fs::read_link(step).ok().filter(|_| !is_shared(step) && !is_last(step))
        })
        .end
    }

    fn project(&self) -> Result<String, Problem> {
        self.place.as_ref().map(|place| place.workspace.to_string_lossy().into_owned()).map_err(Clone::clone)
    }

    fn reader(&self) -> Result<Reader, Problem> {
        Reader::open(&self.recovery.state)
    }
}
