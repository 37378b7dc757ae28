//! Takes accepted entries out of use, and their words out of the files that hold them.

use std::collections::{BTreeMap, BTreeSet};

use scabbard_core::Problem;
use scabbard_store::memory::{Entry, EntryState, Kind, Lookup, Memory, Shape};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::files::{Version, lines};
use super::lookup::before;

/// How far back a file's history is followed.
pub(super) const MOST_VERSIONS: usize = 10_000;

/// The later versions of an entry's file that still hold a line which it added.
pub(crate) fn carriers(memory: &Memory, of: &Entry) -> Result<Vec<Entry>, Problem> {
    if of.kind == Kind::Record || !matches!(of.state, EntryState::Active | EntryState::Expired) {
        return Ok(Vec::new());
    }
    let (added, mut found) = (added_lines(memory, of)?, Vec::new());
    for later in memory.find(Lookup::Place(&of.place))?.into_iter().skip_while(|other| other.id != of.id).skip(1) {
        let content = memory.content(&later)?.unwrap_or_default();
        found.extend(lines(&content).iter().any(|line| added.contains(*line)).then_some(later));
    }
    Ok(found)
}

/// Gives `written` and the versions that carry their lines a new `state`, or revokes them if they were replaced already.
/// Returns what the user should know.
pub(crate) fn withdraw(
    memory: &Memory,
    written: &[Entry],
    carrying: &[Entry],
    state: EntryState,
    reason: &str,
) -> Result<Vec<String>, Problem> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for entry in written
        .iter()
        .filter(|entry| entry.kind != Kind::Record && matches!(entry.state, EntryState::Active | EntryState::Expired))
    {
        // Only what Scabbard signed may say which file to write.
        if memory.is_signed(entry)? {
            files.entry(&entry.place).or_default().push(entry);
        }
    }
    let is_withdrawn = |entry: &Entry| written.iter().chain(carrying).any(|other| other.id == entry.id);
    let mut notices = Vec::new();
    for versions in files.values() {
        notices.extend(clean(memory, versions, &is_withdrawn)?);
    }
    for mut entry in written
        .iter()
        .chain(carrying)
        .filter(|entry| entry.state != EntryState::Revoked && entry.state != state)
        .cloned()
    {
        entry.state = if entry.state == EntryState::Expired { EntryState::Revoked } else { state };
        (entry.reason, entry.reviewer) = (Some(reason.into()), None);
        memory.update(&mut entry)?;
    }
    Ok(notices)
}

/// Leaves one file with nothing of `written`, and with all that others have added since.
fn clean(
    memory: &Memory,
    written: &[&Entry],
    is_withdrawn: &dyn Fn(&Entry) -> bool,
) -> Result<Option<String>, Problem> {
    let Some(first) = written.iter().min_by_key(|entry| &entry.created) else { return Ok(None) };
    let (path, host) = (first.path(), crate::host()?);
    let on_disk = Version::read(memory.state(), &host, &path).map_err(|error| Problem::io("read", &path, error))?;
    let mut current = memory
        .find(Lookup::Place(&first.place))?
        .into_iter()
        .rfind(|entry| entry.state == EntryState::Active && entry.project == first.project);
    let is_bad = |entry: &Entry| entry.state == EntryState::Revoked || written.iter().any(|other| other.id == entry.id);
    let is_current = on_disk.is(current.as_ref()) && current.is_some();
    let mut base = std::iter::successors(current.clone(), |version| before(memory, version))
        .take(MOST_VERSIONS)
        .find(|entry| !is_bad(entry))
        .filter(|_| is_current);
    let version = match &base {
        Some(base) => Version::load(memory, base)?.unwrap_or_else(Version::deleted),
        None if is_current => Version::deleted(),
        None => Version::read(memory.state(), &host, &path).map_err(|error| Problem::io("read", &path, error))?,
    };
    let added = written.iter().map(|entry| added_lines(memory, entry)).collect::<Result<Vec<_>, _>>()?;
    let is_added = |line: &&[u8]| added.iter().any(|lines| lines.contains(line.trim_ascii()));
    let content = version.content.as_deref().unwrap_or_default();
    let is_mixed = matches!(version.shape, Shape::File(_))
        && base.as_ref().is_none_or(|base| base.created > first.created)
        && lines(content).iter().any(is_added);
    let version = match is_mixed {
        true => {
            let mut newest_first = written.to_vec();
            newest_first.sort_by_key(|entry| std::cmp::Reverse(&entry.created));
            let revert = |content: Vec<u8>, entry| {
                contents(memory, entry).map(|[before, after]| revert(&content, &before, &after))
            };
            Version::of(version.shape, newest_first.into_iter().try_fold(content.to_vec(), revert)?)
        }
        false => version,
    };
    if on_disk.shape == version.shape && on_disk.hash == version.hash && (!is_current || base == current) {
        return Ok(None);
    }
    current.iter().try_for_each(|current| Version::keep_database(memory, &host, current))?;
    version.write(&host, &path).map_err(|error| Problem::io("write", &path, error))?;
    if let Some(current) = current.as_mut().filter(|current| !is_withdrawn(current)) {
        current.state = EntryState::Expired;
        memory.update(current)?;
    }
    if let Some(base) = base.as_mut().filter(|base| !is_mixed && !is_withdrawn(base) && version.is(Some(base))) {
        (base.state, base.stamp) = (EntryState::Active, None);
        memory.update(base)?;
    } else if version.shape != Shape::Deleted {
        // What is left may be another run's, with labels of its own.
        let provenance = base
            .filter(|base| !is_withdrawn(base) || base.provenance.run != first.provenance.run)
            .map(|base| base.provenance)
            .filter(|provenance| provenance.run.is_some());
        let mut rest = Entry { provenance: provenance.unwrap_or_default(), ..version.after(current.as_ref(), first) };
        memory.add(&mut rest, version.content.as_deref(), None)?;
    }
    let what = match version.shape {
        _ if is_mixed => "has lost the lines that were withdrawn, and keeps those that were added since",
        Shape::Deleted => "is removed",
        _ => "is back as it was before",
    };
    Ok(Some(format!("{} {what}", first.source)))
}

/// The lines of a version that the one before lacks.
fn added_lines(memory: &Memory, version: &Entry) -> Result<BTreeSet<Vec<u8>>, Problem> {
    let [before, after] = contents(memory, version)?;
    Ok(lines(&after).difference(&lines(&before)).map(|line| line.to_vec()).collect())
}

/// That of the version before, and its own.
fn contents(memory: &Memory, version: &Entry) -> Result<[Vec<u8>; 2], Problem> {
    let before = before(memory, version).map(|before| memory.content(&before)).transpose()?.flatten();
    Ok([before.unwrap_or_default(), memory.content(version)?.unwrap_or_default()])
}

/// Takes the change from `before` to `after` out of `content`, line by line. Unlike a merge, it cannot conflict: what the
/// change added goes wherever it stands, and what it removed comes back as near to its place as can be told.
fn revert(content: &[u8], before: &[u8], after: &[u8]) -> Vec<u8> {
    let [mut now, old, new] =
        [content, before, after].map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let (added, present) = (&lines(after) - &lines(before), lines(content));
    let hunks = capture_diff_slices(Algorithm::Patience, &old, &new).into_iter().map(|hunk| hunk.as_tag_tuple());
    for (_, removed, range) in hunks.filter(|(tag, ..)| *tag != DiffTag::Equal) {
        let find = |line: &&[u8]| now.iter().position(|other| other.trim_ascii() == line.trim_ascii());
        let own = new
            .get(range.clone())
            .into_iter()
            .flatten()
            .filter(|line| added.contains(line.trim_ascii()))
            .find_map(find);
        let above = || new.get(..range.start)?.iter().rev().find_map(find).map(|place| place + 1);
        let place = own.or_else(above).unwrap_or(0);
        now.splice(
            place..place,
            old.get(removed).into_iter().flatten().filter(|line| !present.contains(line.trim_ascii())).copied(),
        );
    }
    let kept = now.into_iter().filter(|line| !added.contains(line.trim_ascii()));
    kept.flat_map(|line| line.iter().copied().chain((!line.ends_with(b"\n")).then_some(b'\n'))).collect()
}
