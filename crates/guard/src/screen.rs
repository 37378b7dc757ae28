//! Takes a value through the chosen guards, in their fixed order, and records what each did.

use std::collections::BTreeSet;
use std::time::Instant;

use scabbard_core::event::Event;
use scabbard_core::{Problem, digest};
use scabbard_model::{Model, Record};

use crate::fields::{self, Field, withheld};
use crate::sheet::Sheet;
use crate::{Detector, Guard, Stopped, clean, detect, redact, sanitise, soften};

/// In MiB. No model reads this much, and it bounds the time that a hostile text can take.
const LARGEST: usize = 8;

pub struct Screen<'a> {
    pub guards: &'a BTreeSet<Guard>,
    pub detectors: &'a [&'a dyn Detector],
    pub model: Option<&'a Model>,
    /// Where the value came from, as the ledger says it.
    pub source: &'a str,
    pub record: Record<'a>,
}

/// The new document, and what was done to it, if that is worth an event.
type Outcome = Result<(String, Option<String>), Stopped>;

impl Screen<'_> {
    /// Takes JSON and gives JSON of the same shape. Cleaning and redaction come first, so that no secret goes to a
    /// detector or a model, and no forged marker into a prompt.
    pub async fn pass(&self, mut document: String) -> Result<String, Stopped> {
        if document.len() > LARGEST << 20 {
            let problem = Problem::new(format!("the text is longer than the limit of {LARGEST} MiB for the guards"));
            return self.report(
                Guard::Clean.name(),
                Instant::now(),
                Err(problem.hint("ask for less at a time").into()),
            );
        }
        for guard in self.plain_guards() {
            document = self.report(guard.name(), Instant::now(), apply(guard, &document))?;
        }
        for detector in self.detectors {
            document = self.detect(*detector, document).await?;
        }
        if self.guards.contains(&Guard::Sanitise) {
            document = self.report(Guard::Sanitise.name(), Instant::now(), self.sanitise(document).await)?;
        }
        if self.guards.contains(&Guard::Soften) {
            document = self.report(Guard::Soften.name(), Instant::now(), self.soften(document).await)?;
        }
        Ok(document)
    }

    fn plain_guards(&self) -> Vec<Guard> {
        let cleans = self.guards.iter().any(|guard| *guard == Guard::Clean || guard.needs_model());
        let chosen = [(Guard::Clean, cleans), (Guard::Redact, self.guards.contains(&Guard::Redact))];
        chosen.into_iter().filter_map(|(guard, is_on)| is_on.then_some(guard)).collect()
    }

    fn tidy(&self, document: &str) -> Result<String, Stopped> {
        self.plain_guards().into_iter().try_fold(document.to_owned(), |document, guard| Ok(apply(guard, &document)?.0))
    }

    async fn detect(&self, detector: &dyn Detector, document: String) -> Result<String, Stopped> {
        let began = Instant::now();
        let text = match Sheet::of(&document) {
            Ok(sheet) => sheet.text(),
            Err(stopped) => return self.report("detect", began, Err(stopped)),
        };
        // A detector's own words may hold the text, so the ledger gets none of them.
        let (said, result) = match detector.detect(&text).await {
            Ok(None) => ("passed", Ok(document)),
            Ok(Some(reason)) => ("withheld: the detector flagged it", Err(detect::flagged(&reason, &text))),
            Err(problem) => ("failed: the detector gave no verdict", Err(Stopped::Failed(problem))),
        };
        self.note("detect", began, said.into(), result.as_deref().ok());
        result
    }

    async fn sanitise(&self, document: String) -> Outcome {
        let (model, mut sheet) = (self.model(Guard::Sanitise)?, Sheet::of(&document)?);
        let cuts = sanitise::sanitise(&mut sheet, model, self.record).await?;
        let document = if cuts == 0 { document } else { self.tidy(&sheet.write(&document)?)? };
        Ok((document, Some(format!("passages removed: {cuts}"))))
    }

    async fn soften(&self, document: String) -> Outcome {
        let (model, tidy) = (self.model(Guard::Soften)?, |document: &str| self.tidy(document));
        let (document, passes) = soften::soften(document, model, &tidy, self.record).await?;
        Ok((document, Some(format!("passes: {passes}"))))
    }

    fn model(&self, guard: Guard) -> Result<&Model, Stopped> {
        self.model.ok_or_else(|| guard.lacks_model().into())
    }

    fn report(&self, name: &str, began: Instant, outcome: Outcome) -> Result<String, Stopped> {
        match &outcome {
            Ok((_, None)) => {}
            Ok((document, Some(done))) => self.note(name, began, done.clone(), Some(document)),
            Err(Stopped::Failed(problem)) => self.note(name, began, format!("failed: {}", problem.in_short()), None),
            Err(stopped) => self.note(name, began, stopped.problem().in_short(), None),
        }
        outcome.map(|(document, _)| document)
    }

    fn note(&self, name: &str, began: Instant, reason: String, output: Option<&str>) {
        (self.record)(Event {
            action: format!("guard.{name}"),
            resource: self.source.into(),
            reason: Some(reason),
            latency_us: began.elapsed().as_micros().try_into().ok(),
            output_hash: output.map(|document| format!("sha256:{}", digest(document.as_bytes()))),
            ..Event::default()
        });
    }
}

/// Cleans or redacts each string.
fn apply(guard: Guard, document: &str) -> Outcome {
    let mut changed = 0_usize;
    let document = fields::edit(document, &mut |field: Field| {
        let new = match guard {
            Guard::Redact => redact::redact(&field),
            _ => clean(field.text).ok_or_else(|| withheld("it hides markup within markup, over and over"))?,
        };
        changed += usize::from(new != field.text);
        Ok(new)
    })?;
    Ok((document, (changed > 0).then(|| format!("strings changed: {changed}"))))
}
