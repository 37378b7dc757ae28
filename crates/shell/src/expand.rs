//! From words to fields: braces, `~`, variables and substitutions. Globs wait until a path is needed.

use crate::brace::{self, Atom};
use crate::glob;
use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::reader::Reader;
use crate::syntax::{self, Expansion, Part, Variable, Word};
use crate::walk::Input;
use crate::world::{Field, POSITIONAL, World};

/// Trimming tries every length, so it is done only on texts this short.
const LONGEST_TRIMMED: usize = 256;

#[derive(Default)]
struct Fields {
    done: Vec<Field>,
    open: Option<Field>,
}

impl Fields {
    fn push(&mut self, text: &str, is_glob: bool) {
        let open = self.open.get_or_insert_default();
        open.text.push_str(text);
        open.is_glob |= is_glob;
    }

    fn end(&mut self) {
        self.done.extend(self.open.take());
    }
}

impl Reader<'_> {
    pub(crate) fn fields(&mut self, words: &[Word], world: &World, input: Input) -> Result<Vec<Field>> {
        let mut fields = Fields::default();
        for word in words {
            let atoms = brace::atoms(word);
            if word.iter().any(|part| matches!(part, Part::Bare(text) if text.contains('{'))) {
                for atoms in brace::expand(atoms, &self.holes, self.budget)? {
                    self.expand(&atoms, true, &mut fields, world, input)?;
                }
            } else {
                self.expand(&atoms, true, &mut fields, world, input)?;
            }
        }
        self.budget.words(fields.done.len())?;
        Ok(fields.done)
    }

    /// A word that is not split, as in an assignment, without its first `skip` characters.
    pub(crate) fn joined(&mut self, word: &[Part], skip: usize, world: &World, input: Input) -> Result<Field> {
        let mut fields = Fields::default();
        self.expand(brace::atoms(word).get(skip..).unwrap_or_default(), false, &mut fields, world, input)?;
        Ok(fields.done.pop().unwrap_or_default())
    }

    fn expand(&mut self, word: &[Atom], splits: bool, fields: &mut Fields, world: &World, input: Input) -> Result<()> {
        self.budget.text(word.len())?;
        let mut is_empty_list = false;
        for atom in self.tilde(word, fields, world)? {
            let (what, source, is_quoted) = match atom {
                Atom::Bare(c) => {
                    fields.push(c.encode_utf8(&mut [0; 4]), splits && glob::is_special(*c));
                    continue;
                }
                Atom::Other(Part::Bare(text) | Part::Quoted(text)) => {
                    self.budget.text(text.len())?;
                    fields.push(text, false);
                    continue;
                }
                Atom::Other(Part::Expansion { what, source, is_quoted }) => (what, source, *is_quoted),
            };
            self.budget.text(source.len())?;
            let values = self.values(what, source, world, input)?;
            is_empty_list |= values.is_empty();
            for (index, value) in values.iter().enumerate() {
                self.budget.text(value.text.len() + size_of::<Field>())?;
                match (index, splits) {
                    (0, _) => {}
                    (_, true) => fields.end(),
                    (_, false) => fields.push(" ", false),
                }
                if is_quoted || !splits {
                    fields.push(&value.text, value.is_glob);
                } else {
                    self.split(&value.text, fields, world)?;
                }
            }
        }
        // `"$@"` with nothing in it is no word at all.
        fields.open.take_if(|open| is_empty_list && open.text.is_empty());
        fields.end();
        Ok(())
    }

    fn split(&self, text: &str, fields: &mut Fields, world: &World) -> Result<()> {
        let separators = world.text("IFS").filter(|text| text.len() < 16).unwrap_or(" \t\n");
        for (index, piece) in text.split(|c| separators.contains(c)).enumerate() {
            if index > 0 {
                self.budget.text(size_of::<Field>())?;
                fields.end();
            }
            if !piece.is_empty() {
                fields.push(piece, piece.contains(['*', '?', '[']));
            }
        }
        Ok(())
    }

    /// Expands a leading `~`, or one after `name=`, and returns the rest.
    fn tilde<'w, 'p>(&self, word: &'w [Atom<'p>], fields: &mut Fields, world: &World) -> Result<&'w [Atom<'p>]> {
        let bare = word.iter().map_while(|atom| if let Atom::Bare(c) = atom { Some(*c) } else { None });
        if !bare.clone().any(|c| c == '~') {
            return Ok(word);
        }
        let start: String = bare.take_while(|c| *c != '/').collect();
        let rest = word.get(start.chars().count()..).unwrap_or_default();
        let Some((before, user)) = start.split_once('~') else { return Ok(word) };
        let is_placed = before.is_empty() || before.strip_suffix('=').is_some_and(syntax::is_name);
        if !is_placed || matches!(rest.first(), Some(Atom::Other(_))) {
            return Ok(word);
        }
        let folder = match user {
            "" => world.text("HOME").map(str::to_owned),
            "+" => Some(world.folder.to_string_lossy().into()),
            "-" => world.text("OLDPWD").map(str::to_owned),
            _ => None,
        };
        let folder = folder.unwrap_or_else(|| self.holes.add(Kind::Any, &format!("~{user}"), &[]).into());
        self.budget.text(folder.len())?;
        fields.push(before, false);
        fields.push(&folder, false);
        Ok(rest)
    }

    fn values(&mut self, what: &Expansion, source: &str, world: &World, input: Input) -> Result<Vec<Field>> {
        let mut samples = Vec::new();
        let kind = match what {
            Expansion::Variable(variable) => return self.variable(variable, source, world, input),
            Expansion::Array(words) => return self.fields(words, world, input),
            Expansion::Output(node) => {
                let output = self.subshell(node, world, input)?;
                return Ok(vec![Field::plain(self.holes.label(output.trim_end_matches('\n'), source, self.budget)?)]);
            }
            Expansion::ReadFrom(node) => {
                samples.push(self.subshell(node, world, input)?);
                if samples.iter().any(|text| hole::is_download(text)) { Kind::Download } else { Kind::Stream }
            }
            Expansion::WriteTo(node) => {
                self.listeners.push(node.clone());
                Kind::Stream
            }
            Expansion::Arithmetic(word) => {
                let _level = self.budget.descend()?;
                self.joined(word, 0, world, input)?;
                Kind::Name
            }
        };
        Ok(vec![Field::plain(self.holes.add(kind, source, &samples))])
    }

    fn variable(&mut self, variable: &Variable, source: &str, world: &World, input: Input) -> Result<Vec<Field>> {
        let _level = self.budget.descend()?;
        let index = self.joined(&variable.index, 0, world, input)?.text;
        let operand = self.joined(&variable.operand, 0, world, input)?;
        let found = self.look_up(&variable.name, &index, world);
        // An offset is arithmetic, and `@P` expands the value as a prompt.
        match (variable.operator, operand.text.as_str()) {
            ("other", offset) if offset.starts_with(':') => self.expand_again(offset, world, input)?,
            ("other", "@P") => found.iter().try_for_each(|field| self.expand_again(&field.text, world, input))?,
            _ => {}
        }
        let is_empty = found.iter().all(|field| field.text.is_empty());
        let is_wild = found.iter().any(|field| field.text.contains(hole::is_wild));
        let mut values = match (variable.operator, found.as_slice()) {
            ("" | "?" | ":?", _) => found,
            (":-" | ":=" | "-" | "=", _) if !is_empty && !is_wild => found,
            (":-" | ":=", _) if is_empty => vec![operand],
            (":+", _) if !is_wild => vec![if is_empty { Field::default() } else { operand }],
            (operator, [value]) if let Some(rest) = trim(value, operator, &operand.text) => {
                self.budget.text(value.text.len().pow(2) * operand.text.len() / 8)?;
                vec![Field::plain(rest)]
            }
            _ => vec![Field::plain(hole::derived(found.iter().chain([&operand]).map(|field| &*field.text)).blank())],
        };
        for value in values.iter_mut().filter(|value| !hole::is_known(&value.text)) {
            value.text = self.holes.label(&value.text, source, self.budget)?;
        }
        Ok(values)
    }

    fn look_up(&self, name: &str, index: &str, world: &World) -> Vec<Field> {
        let position = name.parse::<usize>().ok().and_then(|position| position.checked_sub(1));
        let is_list = matches!(name, "@" | "*");
        let Some(variable) = world.get(if is_list || position.is_some() { POSITIONAL } else { name }) else {
            let facts = &self.facts.outputs.variables;
            return vec![Field::plain(match name {
                "PWD" => world.folder.to_string_lossy().into(),
                _ if facts.temporary.has(name) => self.holes.add(Kind::Path, "", &["/tmp".into()]).into(),
                _ if facts.name.has(name) => Kind::Name.blank().into(),
                _ => String::from(Kind::Any.blank()),
            })];
        };
        if is_list || matches!(index, "@" | "*") {
            return variable.values.to_vec();
        }
        // A hole in a list may stand for any number of items.
        let at = position.or(if index.is_empty() { Some(0) } else { index.parse().ok() });
        match (at.map(|at| variable.values.get(at)), variable.values.last()) {
            (Some(Some(value)), _) => vec![value.clone()],
            (Some(None), last) if last.is_none_or(|last| hole::is_known(&last.text)) => vec![Field::default()],
            _ => vec![Field::plain(Kind::Any.blank())],
        }
    }
}

/// `${x%pattern}` and its kin.
fn trim<'a>(value: &'a Field, operator: &str, pattern: &str) -> Option<&'a str> {
    let text = value.text.as_str();
    if value.is_glob || [text, pattern].iter().any(|text| text.len() > LONGEST_TRIMMED || !hole::is_known(text)) {
        return None;
    }
    let mut cuts = (0..=text.len()).filter_map(|at| text.split_at_checked(at));
    let kept = match operator {
        "#" => cuts.find(|cut| glob::matches(pattern, cut.0)).map(|cut| cut.1),
        "##" => cuts.rfind(|cut| glob::matches(pattern, cut.0)).map(|cut| cut.1),
        "%" => cuts.rfind(|cut| glob::matches(pattern, cut.1)).map(|cut| cut.0),
        "%%" => cuts.find(|cut| glob::matches(pattern, cut.1)).map(|cut| cut.0),
        _ => return None,
    };
    Some(kept.unwrap_or(text))
}
