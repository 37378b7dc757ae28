//! How a version goes from staged to canary to stable, or back. Nothing here reads a file or a clock.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::pace::Pace;
use super::revoked::Revoked;
use super::{Item, Release, Stage, Tally};

/// By how many percentage points a canary's share of runs with refusals, or with errors, may exceed the stable version's.
const TOLERANCE: u64 = 25;
const MOST_REACHES: usize = 64;
/// Of the versions that are out of use.
const MOST_REMEMBERED: usize = 64;

/// How it did in one run.
#[derive(Debug, Clone, Default)]
pub(crate) struct Conduct {
    pub was_refused: bool,
    pub has_failed: bool,
    pub reach: BTreeSet<String>,
}

impl Item {
    /// The versions that may serve as the stable one, the best first.
    pub(crate) fn good<'a>(&'a self, revoked: &'a Revoked) -> impl Iterator<Item = &'a Release> {
        // The files of a version that was only found are not kept.
        let stages = [Some(Stage::Stable), self.found.is_none().then_some(Stage::Retired)];
        let at = move |stage| self.releases.iter().rev().filter(move |release| release.stage == stage);
        stages.into_iter().flatten().flat_map(at).filter(|release| revoked.covering(self, release).is_none())
    }

    /// The version that is on its way to being stable.
    pub(crate) fn candidate(&self, revoked: &Revoked) -> Option<&Release> {
        self.releases.iter().find(|release| release.is_candidate() && revoked.covering(self, release).is_none())
    }

    /// Whether it was admitted, and has not been removed since.
    pub(crate) fn is_admitted(&self) -> bool {
        self.found.is_none() && self.releases.iter().any(|release| release.stage != Stage::Dropped)
    }

    pub(crate) fn drop_all(&mut self, now: u64) {
        for release in &mut self.releases {
            (release.stage, release.reason, release.since) = (Stage::Dropped, Some("it was removed".into()), now);
        }
    }

    /// The version that an update is compared with.
    pub(crate) fn newest<'a>(&'a self, revoked: &'a Revoked) -> Option<&'a Release> {
        self.candidate(revoked).or_else(|| self.good(revoked).next())
    }

    /// Puts a version on the shelf, or there anew. It overtakes any other candidate.
    pub(crate) fn put(&mut self, mut release: Release, stage: Stage, now: u64) {
        let earlier = self.releases.extract_if(.., |known| known.hash == release.hash).next();
        release.tally.reach = earlier.map(|earlier| earlier.tally.reach).unwrap_or_default();
        let hash = release.hash.clone();
        self.releases.push(release);
        self.set_stage(&hash, stage, None, now);
        let mut excess = self.releases.len().saturating_sub(MOST_REMEMBERED);
        self.releases.retain(|release| {
            let goes = excess > 0 && release.stage != Stage::Stable;
            excess -= usize::from(goes);
            !goes
        });
    }

    pub(crate) fn set_stage(&mut self, hash: &str, stage: Stage, reason: Option<String>, now: u64) {
        let is_rising = matches!(stage, Stage::Staged | Stage::Held | Stage::Canary | Stage::Stable);
        for release in &mut self.releases {
            let (stage, reason) = match release.stage {
                _ if release.hash == hash => (stage, reason.clone()),
                Stage::Stable if stage == Stage::Stable => (Stage::Retired, None),
                _ if is_rising && release.is_candidate() => (Stage::Dropped, Some("another overtook it".into())),
                _ => continue,
            };
            (release.stage, release.reason, release.since) = (stage, reason, now);
        }
    }

    /// Says whether the run that is starting gets the candidate. The first one does, and then each in its turn.
    pub(crate) fn draw(&mut self, revoked: &Revoked, pace: &Pace, now: u64) -> bool {
        let hash = self.candidate(revoked).map(|release| release.hash.clone()).unwrap_or_default();
        let Some(release) = self.release_mut(&hash) else { return false };
        if release.stage == Stage::Staged && now >= release.since.saturating_add(pace.staged_for.as_secs()) {
            (release.stage, release.since) = (Stage::Canary, now);
        }
        if release.stage != Stage::Canary {
            return false;
        }
        let (share, chances) = (u64::from(release.share.unwrap_or(pace.share)), release.chances);
        release.chances += 1;
        ((chances + 1) * share).div_ceil(100) > (chances * share).div_ceil(100)
    }

    /// The reach that is no violation for the version: the stable one has it too, or a person has seen it and gone on.
    pub(crate) fn usual_reach(&self, release: &Release, revoked: &Revoked) -> BTreeSet<String> {
        self.good(revoked).take(1).chain([release]).flat_map(|release| release.tally.reach.clone()).collect()
    }

    /// Counts a run. Returns the stage that a canary has come to by it.
    pub(crate) fn count(
        &mut self,
        hash: &str,
        conduct: &Conduct,
        revoked: &Revoked,
        pace: &Pace,
        now: u64,
    ) -> Option<Stage> {
        let stable = self.good(revoked).next().map(|release| release.tally.clone()).unwrap_or_default();
        let is_candidate = self.candidate(revoked).is_some_and(|release| release.hash == hash);
        let Release { tally, stage, .. } = self.release_mut(hash)?;
        let ([refused, failed], room) = (stable.rates(), MOST_REACHES.saturating_sub(tally.reach.len()));
        tally.runs += 1;
        tally.runs_with_refusals += u64::from(conduct.was_refused);
        tally.runs_with_errors += u64::from(conduct.has_failed);
        tally.reach.extend(conduct.reach.iter().take(room).cloned());
        // What happens in most of the stable version's runs is not held against the canary.
        tally.clean += u64::from((!conduct.was_refused || refused >= 50) && (!conduct.has_failed || failed >= 50));
        let compared = ["refusals", "errors"].into_iter().zip(tally.rates()).zip([refused, failed]);
        let worse = compared.filter(|((_, own), usual)| *own > usual + TOLERANCE).map(|((what, own), usual)| {
            format!("it had {what} in {own}% of its runs, and the stable version in {usual}%")
        });
        let (stage, reason) = match worse.into_iter().next() {
            _ if *stage != Stage::Canary || !is_candidate => return None,
            Some(reason) if tally.runs - tally.clean >= pace.clean_runs => (Stage::RolledBack, reason),
            None if tally.clean >= pace.clean_runs => {
                (Stage::Stable, format!("{} of its runs were clean", tally.clean))
            }
            _ => return None,
        };
        self.set_stage(hash, stage, Some(reason), now);
        Some(stage)
    }
}

impl Release {
    pub(crate) fn is_candidate(&self) -> bool {
        matches!(self.stage, Stage::Staged | Stage::Held | Stage::Canary)
    }

    /// The next run gets the canary. After a rollback only its reach is remembered.
    pub(crate) fn start_again(&mut self) {
        if self.stage == Stage::RolledBack {
            self.tally = Tally { reach: std::mem::take(&mut self.tally.reach), ..Tally::default() };
        }
        self.chances = 0;
    }

    /// Whether it came out before `other`, by their versions or else by their commits.
    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        let time = |release: &Self| release.source.as_ref()?.time;
        match self.version.as_deref().zip(other.version.as_deref()).map(|(own, other)| compare(own, other)) {
            None | Some(Ordering::Equal) => time(self).zip(time(other)).is_some_and(|(own, other)| own < other),
            Some(order) => order.is_lt(),
        }
    }
}

impl Tally {
    /// The percentages of runs with refusals, and with errors.
    fn rates(&self) -> [u64; 2] {
        [self.runs_with_refusals, self.runs_with_errors].map(|count| (count * 100).checked_div(self.runs).unwrap_or(0))
    }
}

/// Orders versions as SemVer and Python do, and dates and the like by their numbers.
fn compare(a: &str, b: &str) -> Ordering {
    let key = |version: &str| {
        let version = version.trim().trim_start_matches(['v', 'V']).split('+').next().unwrap_or_default();
        let is_date = version.split('-').all(|part| part.parse::<u64>().is_ok());
        let end = version.find(|c: char| !(c.is_ascii_digit() || c == '.' || (is_date && c == '-')));
        let (numbers, rest) = version.split_at(end.unwrap_or(version.len()));
        let mut numbers: Vec<u64> = numbers.split(['.', '-']).filter_map(|part| part.parse().ok()).collect();
        while numbers.pop_if(|last| *last == 0).is_some() {}
        let rest = rest.trim_start_matches(['-', '.', '_']).to_ascii_lowercase();
        let pieces = rest.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let piece = |piece: &[u8]| match String::from_utf8_lossy(piece).trim_matches('.') {
            text if let Ok(number) = text.parse::<u64>() => (String::new(), number),
            text => (text.to_owned(), 0),
        };
        let rank = if rest.is_empty() {
            2
        } else if rest.starts_with("post") {
            3
        } else {
            u8::from(!rest.starts_with("dev"))
        };
        (numbers, rank, pieces.map(piece).collect::<Vec<_>>())
    };
    key(a).cmp(&key(b))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::super::Kind;
    use super::*;

    fn item(share: u8) -> Item {
        let mut item = Item::new(Kind::Skill, "notes", None);
        item.put(Release { hash: "old".into(), ..Release::default() }, Stage::Stable, 0);
        item.put(Release { hash: "new".into(), share: Some(share), ..Release::default() }, Stage::Staged, 0);
        item
    }

    fn count(item: &mut Item, hash: &str, has_failed: bool) -> Option<Stage> {
        item.count(hash, &Conduct { has_failed, ..Conduct::default() }, &Revoked::default(), &Pace::default(), 0)
    }

    #[test]
    fn versions_are_ordered_as_people_mean_them() {
        let rising = "0.9 1.0.dev1 1.0.0-alpha 1.0.0-rc.2 1.0.0-rc.10 v1 1.0.post1 1.0.1 1.9 1.10 2026-1-9 2026-01-10";
        let rising: Vec<_> = rising.split(' ').collect();
        for (earlier, later) in rising.iter().zip(rising.iter().skip(1)) {
            assert_eq!(compare(earlier, later), Ordering::Less, "{earlier} {later}");
        }
        assert_eq!(compare("1.2+build", "v1.2.0"), Ordering::Equal);
    }

    #[test]
    fn errors_count_against_a_canary_only_beyond_the_stable_versions() {
        for (stable_fails, fate) in [(false, Stage::RolledBack), (true, Stage::Stable)] {
            let mut item = item(100);
            assert_eq!(count(&mut item, "old", stable_fails), None);
            assert!(item.draw(&Revoked::default(), &Pace::default(), 0));
            let fates: Vec<_> = (0..5).map(|_| count(&mut item, "new", true)).collect();
            assert_eq!(fates, [None, None, None, None, Some(fate)]);
        }
    }

    #[test]
    fn a_staged_version_waits_for_its_time() {
        let (mut item, pace) = (item(100), Pace { staged_for: Duration::from_secs(60), ..Pace::default() });
        assert_eq!([59, 60].map(|now| item.draw(&Revoked::default(), &pace, now)), [false, true]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_canary_gets_its_share_of_any_number_of_runs(share in 0..=100_u8, runs in 0..300_u64) {
            let mut item = item(share);
            let drawn = (0..runs).filter(|_| item.draw(&Revoked::default(), &Pace::default(), 0)).count();
            prop_assert_eq!(drawn as u64, (runs * u64::from(share)).div_ceil(100));
        }

        #[test]
        fn one_version_is_stable_and_one_at_most_a_candidate(steps in prop::collection::vec((0..4_u8, 0..5_u8), 0..200)) {
            let mut item = item(50);
            for (step, version) in steps {
                let release = Release { hash: version.to_string(), ..Release::default() };
                let is_stable = item.release(&release.hash).is_some_and(|known| known.stage == Stage::Stable);
                match step {
                    0 if !is_stable => item.put(release, Stage::Staged, 0),
                    1 => drop(item.draw(&Revoked::default(), &Pace::default(), 0)),
                    _ => drop(count(&mut item, &release.hash, step == 2)),
                }
                prop_assert_eq!(item.releases.iter().filter(|release| release.stage == Stage::Stable).count(), 1);
                prop_assert!(item.releases.iter().filter(|release| release.is_candidate()).count() <= 1);
            }
        }
    }
}
