//! Follows every chain of the ledger as it grows.

use std::collections::BTreeMap;

use scabbard_core::Problem;
use scabbard_store::{Reader, State, is_alive};

/// At a time.
const MOST_LINES: usize = 2000;
const MOST_BYTES: usize = 2 << 20;
const MOST_CHAINS: usize = 200;

pub(crate) struct Tail {
    state: State,
    reader: Reader,
    /// The number of the first chain that was not seen yet.
    next: i64,
    /// How far each chain that may have more was taken.
    open: BTreeMap<String, u64>,
}

/// Some events of one chain, as they were hashed, each with its number.
pub(crate) struct Piece {
    pub run: String,
    pub lines: Vec<(u64, String)>,
}

impl Tail {
    /// Also returns the tips at which it starts.
    pub(crate) fn from_now(state: &State) -> Result<(Self, Vec<scabbard_store::Tip>), Problem> {
        // Asked first, so that a chain which ends in between is still read to its end.
        let live = std::fs::read_dir(state.root().join("heads")).into_iter().flatten().flatten();
        let live =
            Vec::from_iter(live.filter_map(|it| it.file_name().into_string().ok()).filter(|run| is_alive(state, run)));
        let reader = Reader::open(state)?;
        let tips = reader.tips(0, u32::MAX)?;
        let recent = tips.len().saturating_sub(MOST_CHAINS);
        let open = tips.iter().enumerate().filter(|(place, tip)| *place >= recent || live.contains(&tip.run));
        let open = open.map(|(_, tip)| (tip.run.clone(), tip.seq)).collect();
        Ok((Self { state: state.clone(), reader, next: tips.last().map_or(0, |tip| tip.number + 1), open }, tips))
    }

    /// What follows the places that were set. It comes again until they are set past it.
    pub(crate) fn read(&mut self) -> Result<Vec<Piece>, Problem> {
        for tip in self.reader.tips(self.next, u32::MAX)? {
            self.open.entry(tip.run).or_insert(0);
            self.next = tip.number + 1;
        }
        let (mut pieces, mut ended, mut count, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        for (run, after) in &self.open {
            if count >= MOST_LINES || bytes >= MOST_BYTES || pieces.len() >= MOST_CHAINS {
                break;
            }
            let is_over = !is_alive(&self.state, run);
            let mut lines = self.reader.lines(run, *after, (MOST_LINES - count) as u32)?;
            lines.retain(|(_, line)| (bytes < MOST_BYTES).then(|| bytes += line.len()).is_some());
            count += lines.len();
            match lines.is_empty() {
                true => ended.extend(is_over.then(|| run.clone())),
                false => pieces.push(Piece { run: run.clone(), lines }),
            }
        }
        ended.iter().for_each(|run| self.set(run, None));
        Ok(pieces)
    }

    /// Without a place, the chain is followed no further.
    pub(crate) fn set(&mut self, run: &str, place: Option<u64>) {
        match place {
            Some(seq) => self.open.insert(run.into(), seq),
            None => self.open.remove(run),
        };
    }
}
