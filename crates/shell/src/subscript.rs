//! Text that bash expands a second time, so that quotes do not keep it from running: `a['$(rm x)']=1`.

use crate::Command;
use crate::limit::{Result, SYNTAX};
use crate::reader::Reader;
use crate::syntax::{self, Expansion, Part, Word};
use crate::walk::Input;
use crate::world::World;

/// These take the name of a variable, or arithmetic, as an operand. So does `printf -v`, and each declaration.
const EVALUATING: [&str; 6] = ["[[", "[", "test", "let", "read", "unset"];

impl Reader<'_> {
    /// A variable's value counts where it is assigned, for any later arithmetic on its name evaluates it.
    pub(crate) fn subscripts(&mut self, assigned: &[Word], words: &[Word], world: &World, input: Input) -> Result<()> {
        let name = |place: usize| words.get(place).and_then(|word| syntax::bare(word)).unwrap_or_default();
        let count = match (name(0), name(1)) {
            ("printf", "-v") => 3,
            (program, _) if EVALUATING.contains(&program) || self.facts.declares(program) => words.len(),
            _ => 0,
        };
        for text in assigned.iter().chain(words.iter().take(count)).map(literal) {
            self.budget.text(text.len())?;
            if has_command_in_subscript(&text) {
                self.expand_again(&text, world, input)?;
            }
        }
        Ok(())
    }

    pub(crate) fn expand_again(&mut self, text: &str, world: &World, input: Input) -> Result<()> {
        let _level = self.budget.descend()?;
        match syntax::parse_text(text, self.budget) {
            // It may never be evaluated, so the rest of the line is still judged.
            Err(SYNTAX) => {
                let unresolved = Some("a subscript does not parse");
                self.add(Command { folder: world.known_folder(), unresolved, ..Command::default() }).map(drop)
            }
            word => self.joined(&word?, 0, world, input).map(drop),
        }
    }
}

/// Without its quotes and expansions.
fn literal(word: &Word) -> String {
    let text = |part: &Part| match part {
        Part::Bare(text) | Part::Quoted(text) => text.clone(),
        Part::Expansion { what: Expansion::Array(words), .. } => words.iter().map(|it| literal(it) + " ").collect(),
        Part::Expansion { .. } => "_".into(),
    };
    word.iter().map(text).collect()
}

fn has_command_in_subscript(text: &str) -> bool {
    let (mut depth, mut before, is_keyed) = (0_usize, ' ', text.contains("]="));
    text.chars().any(|c| {
        let last = std::mem::replace(&mut before, c);
        match c {
            '[' if depth > 0 || is_keyed || syntax::is_name_character(last) => depth += 1,
            ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > 0 && (c == '`' || (last, c) == ('$', '('))
    })
}
