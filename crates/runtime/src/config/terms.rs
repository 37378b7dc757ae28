//! Finds the mistakes in an organisation's terms, before a server publishes them or a machine takes them.

use scabbard_core::Problem;
use scabbard_core::plan::parse_duration;
use scabbard_core::policy::{Layer, ORGANISATION, Policy};
use scabbard_core::text::without_bom;

use crate::config::Settings;
use crate::organisation::{Organisation, SignedPack, Terms};

impl Terms {
    /// Finds every mistake in the rules and settings. It also takes out what an editor adds unseen.
    pub fn cleaned(mut self) -> Result<Self, Problem> {
        let texts = [&mut self.rules, &mut self.settings].into_iter().chain(self.playbooks.values_mut());
        texts.for_each(|text| *text = without_bom(text).replace("\r\n", "\n"));
        self.check().map(|()| self)
    }

    fn check(&self) -> Result<(), Problem> {
        parse_duration(&self.max_silence).map_err(|problem| problem.within("max_silence"))?;
        self.alone().map(drop)
    }

    /// The policy and the settings of a machine that has nothing else.
    pub(crate) fn alone(&self) -> Result<(Policy, Settings), Problem> {
        let mut settings = Settings::of_organisation(self)?;
        settings.policies.push(Layer::imposed(ORGANISATION, &self.rules));
        Ok((Policy::new(&settings.policies)?, settings))
    }
}

impl Organisation {
    /// Takes a newer pack. After a failure the old one stays.
    pub fn accept(&mut self, pack: SignedPack) -> Result<(), Problem> {
        let next = self.with_newer(pack)?;
        next.pack.terms.check()?;
        next.save()?;
        *self = next;
        Ok(())
    }
}
