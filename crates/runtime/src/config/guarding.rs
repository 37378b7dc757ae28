//! The settings of the guardrails, and of the model that serves them.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::secret::is_token;
use scabbard_core::text::is_hidden;
use scabbard_guard::Guard;
use scabbard_model::{Address, Api};

use super::flow::parse_command;
use super::values::variable_name;

#[derive(Clone, Default)]
pub(crate) struct Guarding {
    pub guards: BTreeSet<Guard>,
    pub detector: Option<DetectorSetting>,
    pub model: Option<String>,
    pub url: Option<Address>,
    pub api: Option<Api>,
    /// The name of the variable that holds the key.
    pub key: Option<String>,
    pub timeout: Option<Duration>,
}

#[derive(Clone)]
pub(crate) enum DetectorSetting {
    Command(Vec<String>),
    Service(Address),
}

impl Guarding {
    pub(super) fn add(&mut self, name: &str) -> Result<(), Problem> {
        self.guards.insert(name.parse()?);
        Ok(())
    }

    pub(super) fn set_model(&mut self, name: &str) -> Result<(), Problem> {
        if name.trim().is_empty() || name.len() > 256 || name.contains(is_hidden) {
            return Err(Problem::new("this is not the name of a model").hint("give the name that its server lists"));
        }
        self.model = Some(name.into());
        Ok(())
    }

    /// A key that an earlier layer named for another server does not follow to this one.
    pub(super) fn set_url(&mut self, text: &str) -> Result<(), Problem> {
        let url: Address = text.parse()?;
        if !self.address().is_some_and(|old| old.is_same_server(&url)) {
            (self.key, self.api) = (None, None);
        }
        self.url = Some(url);
        Ok(())
    }

    pub(super) fn set_api(&mut self, text: &str) -> Result<(), Problem> {
        let api = Some(text.parse()?);
        if self.url.is_none() && self.api != api {
            self.key = None;
        }
        self.api = api;
        Ok(())
    }

    pub(super) fn set_key(&mut self, name: &str) -> Result<(), Problem> {
        // The text may be the key itself, given by mistake, so it is not repeated.
        let wrong = || Problem::new("this is not the name of a variable").hint("name the variable that holds the key");
        self.key = Some(variable_name(name).ok().filter(|name| !is_token(name)).ok_or_else(wrong)?);
        Ok(())
    }

    pub(crate) fn address(&self) -> Option<Address> {
        self.url.clone().or_else(|| self.api?.home())
    }
}

impl FromStr for DetectorSetting {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if !text.starts_with("http://") && !text.starts_with("https://") {
            return parse_command(text).map(Self::Command);
        }
        let address: Address = text.parse()?;
        if !address.endpoint().host.is_loopback() {
            let problem = Problem::new(format!("the detector {address} is not on this machine"));
            return Err(problem.hint("serve it on localhost, or give a command that calls it"));
        }
        Ok(Self::Service(address))
    }
}
