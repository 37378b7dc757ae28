//! Expands `{a,b}` and `{1..3}`.

use crate::hole::{Holes, Kind};
use crate::limit::{Budget, Result};
use crate::syntax::Part;

/// A longer run of numbers becomes one hole, so that `for i in {1..1000}` stays within the limits.
const MOST_NUMBERS: u64 = 32;

#[derive(Clone, Copy)]
pub(crate) enum Atom<'a> {
    Bare(char),
    Other(&'a Part),
}

pub(crate) fn atoms(word: &[Part]) -> Vec<Atom<'_>> {
    let mut atoms = Vec::new();
    for part in word {
        match part {
            Part::Bare(text) => atoms.extend(text.chars().map(Atom::Bare)),
            _ => atoms.push(Atom::Other(part)),
        }
    }
    atoms
}

pub(crate) fn expand<'a>(word: Vec<Atom<'a>>, holes: &Holes, budget: &Budget) -> Result<Vec<Vec<Atom<'a>>>> {
    let (mut waiting, mut done) = (vec![word], Vec::new());
    while let Some(word) = waiting.pop() {
        let Some((open, close, choices)) = first_group(&word, holes) else {
            done.push(word);
            continue;
        };
        let (before, after) = (word.get(..open).unwrap_or_default(), word.get(close + 1..).unwrap_or_default());
        for choice in choices.iter().rev() {
            budget.words(1)?;
            budget.text((before.len() + choice.len() + after.len()) * size_of::<Atom>())?;
            waiting.push([before, choice, after].concat());
        }
    }
    Ok(done)
}

/// The leftmost group that expands, with the places of its braces.
fn first_group<'a>(word: &[Atom<'a>], holes: &Holes) -> Option<(usize, usize, Vec<Vec<Atom<'a>>>)> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut first: Option<Vec<usize>> = None;
    for (at, atom) in word.iter().enumerate() {
        match (atom, open.last_mut()) {
            (Atom::Bare('{'), _) => open.push(vec![at]),
            (Atom::Bare(','), Some(marks)) => marks.push(at),
            (Atom::Bare('}'), Some(marks)) => {
                marks.push(at);
                let expands = marks.len() > 2 || sequence(word.get(marks.first()? + 1..at)?, holes).is_some();
                let marks = open.pop()?;
                if expands && first.as_ref().is_none_or(|first| marks < *first) {
                    first = Some(marks);
                }
            }
            _ => {}
        }
    }
    let marks = first?;
    let (open, close) = (*marks.first()?, *marks.last()?);
    if marks.len() == 2 {
        let items = sequence(word.get(open + 1..close)?, holes)?;
        return Some((open, close, items.map(|item| item.chars().map(Atom::Bare).collect()).collect()));
    }
    let choices = marks.iter().zip(marks.iter().skip(1)).map(|(from, to)| Some(word.get(from + 1..*to)?.to_vec()));
    Some((open, close, choices.collect::<Option<_>>()?))
}

fn sequence<'a>(inside: &[Atom], holes: &'a Holes) -> Option<Box<dyn Iterator<Item = String> + 'a>> {
    let bare = |atom: &Atom| if let Atom::Bare(c) = atom { Some(*c) } else { None };
    let text: String = Some(inside).filter(|inside| inside.len() < 40)?.iter().map(bare).collect::<Option<_>>()?;
    let (from, rest) = text.split_once("..")?;
    let (to, step) = rest.split_once("..").unwrap_or((rest, "1"));
    let step = step.parse::<i32>().ok()?.unsigned_abs().max(1);
    let run = |from: i64, to: i64| {
        let count = from.abs_diff(to) / u64::from(step) + 1;
        (count, (0..count as i64).map(move |n| from + n * i64::from(step) * (to - from).signum()))
    };
    if let ([from], [to]) = (from.as_bytes(), to.as_bytes())
        && from.is_ascii_alphabetic()
        && to.is_ascii_alphabetic()
    {
        return Some(Box::new(run((*from).into(), (*to).into()).1.map(|code| char::from(code as u8).into())));
    }
    let width = [from, to].iter().filter(|end| end.starts_with('0')).map(|end| end.len()).max().unwrap_or(0);
    let (count, numbers) = run(from.parse::<i32>().ok()?.into(), to.parse::<i32>().ok()?.into());
    Some(if count > MOST_NUMBERS {
        Box::new(std::iter::once_with(move || holes.add(Kind::Name, &format!("{{{text}}}"), &[]).into()))
    } else {
        Box::new(numbers.map(move |number| format!("{number:0width$}")))
    })
}
