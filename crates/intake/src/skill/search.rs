//! Finds the skills in a repository or an unpacked archive.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

const DEEPEST: usize = 6;
const MOST_FOLDERS: usize = 20_000;
/// What lies here belongs to someone else.
const NOT_SEARCHED: [&str; 4] = [".git", "node_modules", "site-packages", "__MACOSX"];

/// The folders at or below `root` that have a `SKILL.md`, sorted. It follows no link, and looks inside no skill.
pub fn find_skills(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut queue, mut room) = (Vec::new(), VecDeque::from([(root.to_path_buf(), 0)]), MOST_FOLDERS);
    while let Some((folder, depth)) = queue.pop_front() {
        if folder.join(super::FILE).is_file() {
            found.push(folder);
        } else if depth < DEEPEST {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let inner: Vec<_> = entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .filter(|entry| !NOT_SEARCHED.iter().any(|name| entry.file_name() == *name))
                .take(room)
                .collect();
            room -= inner.len();
            queue.extend(inner.iter().map(|entry| (entry.path(), depth + 1)));
        }
    }
    found.sort();
    found
}
