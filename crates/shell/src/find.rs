//! `find`. No tree is searched: the expression is tried on a few paths that must not be lost.

use std::path::{Path, PathBuf};

use crate::Command;
use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::reader::Reader;
use crate::removal::Removal;
use crate::search::{Search, Test};
use crate::simple::Call;
use crate::world::{Field, Outcome};

/// A name that no test looks for. What matches it matches everything.
const STRANGER: &str = "Zq9";

impl Reader<'_> {
    pub(crate) fn find(&mut self, call: Call, mut command: Command) -> Result<Outcome> {
        let _level = self.budget.descend()?;
        let skipped = call.fields.iter().take_while(|it| matches!(&*it.text, "-H" | "-L" | "-P" | "-E" | "-x" | "--"));
        let fields = call.fields.get(skipped.count()..).unwrap_or_default();
        let (roots, rest) =
            fields.split_at(fields.iter().take_while(|it| !it.text.starts_with(['-', '(', '!'])).count());
        let (search, test) = Search::parse(rest, self.budget)?;
        let mut found = vec![Vec::new(); search.actions.len()];
        let here = [Field::plain(".")];
        for root in if roots.is_empty() { &here } else { roots } {
            self.sample(root, &search, &test, call, &mut found)?;
        }
        let found: Vec<_> = found.iter().map(|samples| self.holes.add(Kind::Found, "{}", samples)).collect();
        for (_, hole) in search.actions.iter().zip(&found).filter(|((action, _), _)| *action == "-delete") {
            self.remove(&Field::plain(*hole), Removal::Tree, call.world, &mut command)?;
        }
        self.add(command)?;
        let mut output = String::new();
        for ((action, template), hole) in search.actions.iter().zip(found) {
            match *action {
                "-delete" => {}
                "-print" | "-print0" => {
                    output.extend([self.holes.add(Kind::Found, "", &self.holes.samples(hole)), '\n'])
                }
                "-printf" | "-ls" => output.extend([Kind::Any.blank(), '\n']),
                _ => output += &self.execute(template, hole, action.ends_with("dir"), call)?,
            }
        }
        Ok(Outcome::either(call.world, output))
    }

    fn execute(&mut self, template: &[Field], hole: char, is_beside: bool, call: Call) -> Result<String> {
        let fill = |field: &Field| Field { text: field.text.replace("{}", &hole.to_string()), ..*field };
        let fields: Vec<_> = template.iter().map(fill).collect();
        let world = if is_beside { self.enter(&format!("{hole}/.."), call.world)? } else { call.world.clone() };
        Ok(self.run(&fields, Command { is_whole: true, ..Command::default() }, &world, None)?.output)
    }

    /// Adds, for each action, paths like those that reach it from this root.
    fn sample(&self, root: &Field, search: &Search, test: &Test, call: Call, found: &mut [Vec<String>]) -> Result<()> {
        let workspace = self.place.resolve(self.place.around.workspace)?;
        let size: usize = call.fields.iter().map(|field| field.text.len() + 8).sum();
        let mut try_path = |shown: &str, part: &Path, is_folder, sample: &Path, must_be_sure: bool| {
            self.budget.text(size * (1 + part.iter().count()) * (shown.len() + part.as_os_str().len()) / 8)?;
            for (action, is_sure) in search.reached(test, shown, part, is_folder) {
                if let Some(samples) = found.get_mut(action).filter(|_| is_sure || !must_be_sure) {
                    self.budget.text(sample.as_os_str().len() + size_of::<String>())?;
                    samples.push(sample.to_string_lossy().into());
                }
            }
            Ok(())
        };
        if root.is_glob {
            try_path(STRANGER, Path::new(STRANGER), false, Path::new(&root.text), true)?;
        }
        let paths = self.paths(root, call.world)?;
        for path in &paths {
            let real = self.place.resolve(path)?;
            let shown = if root.is_glob { path.to_string_lossy() } else { root.text.as_str().into() };
            let probes = self.facts.paths.probes.iter().map(|it| (workspace.join(it), it.ends_with('/')));
            for (probe, is_folder) in workspace.ancestors().map(|folder| (folder.to_owned(), true)).chain(probes) {
                if let Ok(part) = probe.strip_prefix(&real) {
                    try_path(&shown, part, is_folder, &probe.components().collect::<PathBuf>(), false)?;
                }
            }
            if let Ok(part) = workspace.join(STRANGER).strip_prefix(&real) {
                try_path(&shown, part, true, &workspace.join("*"), true)?;
                try_path(&shown, &part.join(STRANGER), false, &workspace.join("*"), true)?;
            }
        }
        // With an unknown word in the expression, what is found may have any name.
        let has_wild_name = call.fields.iter().zip(call.fields.iter().skip(1)).any(|(name, value)| {
            (name.text.ends_with("name") || name.text.ends_with("path")) && value.text.starts_with(hole::is_wild)
        });
        let name = if has_wild_name { Kind::Any } else { Kind::Name }.blank().to_string();
        for samples in found {
            self.budget.text(paths.iter().map(|path| path.as_os_str().len() + size_of::<String>()).sum())?;
            samples.extend(paths.iter().map(|path| path.join(&name).to_string_lossy().into()));
        }
        Ok(())
    }
}
