//! Prints what a review would show for each skill in the given folders and archives, and for each `server.json` or
//! `manifest.json`. Run it on skills that are known to be harmless to count the false alarms of `findings.toml`.
#![expect(clippy::print_stdout, reason = "the output is its purpose")]

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_intake::{Limits, ServerOffer, Skill, find_skills, findings, look_alike, unpack};

fn main() {
    for path in std::env::args_os().skip(1).map(PathBuf::from) {
        let is_server = path.extension().is_some_and(|ending| ending == "json");
        if let Err(problem) = if is_server { server(&path) } else { package(&path) } {
            println!("refused\t{problem}");
        }
    }
}

fn package(path: &Path) -> Result<(), Problem> {
    let scratch = tempfile::tempdir().map_err(|error| Problem::io("make", &std::env::temp_dir(), error))?;
    let root =
        if path.is_dir() { path } else { unpack(path, scratch.path(), Limits::SKILL).map(|()| scratch.path())? };
    let (skills, mut counts) = (find_skills(root), Vec::new());
    for folder in &skills {
        skill(folder).map_or_else(|problem| println!("refused\t{problem}"), |count| counts.push(count));
    }
    let (flagged, all) = (counts.iter().filter(|count| **count > 0).count(), counts.iter().sum::<usize>());
    println!(
        "total\t{}\t{} skills, {} read, {flagged} with {all} findings",
        path.display(),
        skills.len(),
        counts.len()
    );
    Ok(())
}

fn skill(folder: &Path) -> Result<usize, Problem> {
    let (Skill { name, asks, .. }, found) = (Skill::read(folder)?, findings(folder)?);
    asks.iter().for_each(|ask| println!("ask\t{name}\t{ask}"));
    found.iter().for_each(|finding| println!("finding\t{name}\t{finding}"));
    look_alike(&name, &[]).inspect(|other| println!("look-alike\t{name}\t{other}"));
    Ok(found.len())
}

fn server(file: &Path) -> Result<(), Problem> {
    let ServerOffer { name, asks, .. } = match file.parent().filter(|_| file.ends_with("manifest.json")) {
        Some(folder) => ServerOffer::from_bundle(folder)?,
        None => ServerOffer::from_registry(&std::fs::read_to_string(file).map_err(|e| Problem::io("read", file, e))?)?,
    };
    println!("server\t{name}\t{}", Vec::from_iter(asks.iter().map(ToString::to_string)).join("; "));
    look_alike(&name, &[]).inspect(|other| println!("look-alike\t{name}\t{other}"));
    Ok(())
}
