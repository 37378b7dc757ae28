//! Shares work on files among the processors.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, thread};

use scabbard_store::files::Folder;

use crate::Scope;

/// Fewer items are done before a thread has started.
const FEW: usize = 24;

/// `work` on each item, in order. Each thread has a tool of its own from `equip`, and those are returned too.
pub(crate) fn map_with<T: Sync, R: Send, S: Send>(
    items: &[T],
    equip: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, &T) -> R + Sync,
) -> (Vec<R>, Vec<S>) {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let (mut tool, mut done) = (equip(), Vec::new());
        loop {
            let place = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(place) else { return (done, tool) };
            done.push((place, work(&mut tool, item)));
        }
    };
    let threads = if items.len() < FEW { 1 } else { thread::available_parallelism().map_or(1, usize::from).min(8) };
    let (done, tools): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, take_turns)).collect();
        let join = |helper: thread::ScopedJoinHandle<_>| {
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        [take_turns()].into_iter().chain(helpers.into_iter().map(join)).unzip()
    });
    let mut done: Vec<_> = done.into_iter().flatten().collect();
    done.sort_by_key(|(place, _)| *place);
    (done.into_iter().map(|(_, result)| result).collect(), tools)
}

/// As [`Folder::insist`], for threads that work side by side. Of two, one would take the other's change of a mode for
/// the mode to put back.
pub(crate) fn insist<T>(
    host: &Folder,
    scope: &Scope,
    path: &Path,
    mut work: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    static TURN: Mutex<()> = Mutex::new(());
    match work() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let _turn = TURN.lock();
            host.insist(scope.root_of(path).unwrap_or(path), path, work)
        }
        other => other,
    }
}

pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    map_with(items, || (), |(), item| work(item)).0
}
