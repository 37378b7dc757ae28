//! Collects a run's secrets for the broker, and fetches the ones that the settings name.

use std::path::PathBuf;
use std::process::Stdio;

use scabbard_core::Problem;
use scabbard_core::host::{HostPattern, WebUrl};
use scabbard_core::secret::{Placeholders, SecretKind, Swap};
use scabbard_egress::{Broker, Place, Secret};

use crate::config::{SecretSetting, Source};
use crate::outside;
use crate::user::{User, read_text};

pub(crate) struct Secrets {
    pub placeholders: Placeholders,
    pub broker: Broker,
    /// Values that are masked but go to no host.
    masked: Vec<String>,
}

impl Secrets {
    pub(crate) fn new(placeholders: Placeholders) -> Self {
        Self { broker: Broker::new(placeholders.clone()), placeholders, masked: Vec::new() }
    }

    /// Brokers `real` to `hosts`, and returns its placeholder.
    pub(crate) fn add(
        &mut self,
        name: &str,
        real: &str,
        hosts: Vec<HostPattern>,
        place: Place,
        plain_http: bool,
    ) -> String {
        let placeholder = self.placeholders.of(real);
        self.broker.add(Secret {
            name: name.into(),
            real: real.into(),
            placeholder: placeholder.clone(),
            hosts,
            place,
            plain_http,
        });
        placeholder
    }

    /// Brokers a masked value to the address that the user's settings give it for.
    pub(crate) fn add_for(&mut self, swap: &Swap, url: &WebUrl, in_url: bool) {
        let real = if in_url {
            percent_encoding::percent_decode_str(&swap.real).decode_utf8_lossy()
        } else {
            swap.real.as_str().into()
        };
        self.broker.add(Secret {
            name: login_name(url),
            real: real.as_ref().into(),
            placeholder: swap.placeholder.clone(),
            hosts: vec![url.endpoint.clone().into()],
            place: Place::Usual,
            plain_http: !url.tls,
        });
    }

    /// `text` with placeholders for its secrets.
    pub(crate) fn mask(&mut self, text: &str, kind: SecretKind) -> (String, Vec<Swap>) {
        let masked = self.placeholders.mask("", text, kind, |_| false);
        self.note(&masked.swaps);
        (masked.text, masked.swaps)
    }

    pub(crate) fn note<'a>(&mut self, swaps: impl IntoIterator<Item = &'a Swap>) {
        self.masked.extend(swaps.into_iter().map(|swap| swap.real.clone()));
    }

    /// Every real value, for the ledger to redact.
    pub(crate) fn values(&self) -> Vec<String> {
        [self.broker.values(), self.masked.clone()].concat()
    }
}

/// What a secret that has no variable is called.
pub(crate) fn login_name(url: &WebUrl) -> String {
    format!("login@{}", url.endpoint)
}

/// The value of a secret. `writable` are the folders that the sandbox can write.
pub(crate) fn fetch(name: &str, setting: &SecretSetting, user: &User, writable: &[PathBuf]) -> Result<String, Problem> {
    let value = match &setting.source {
        Source::Variable(variable) => user.text(variable).map(Into::into).ok_or_else(|| {
            Problem::new(format!("the secret {name} is not set"))
                .hint(format!("export {variable} before you start Scabbard"))
        }),
        Source::File(path) => read_text(path, 1)
            .map_err(|error| Problem::io("read", path, error).hint("name the file that holds the secret")),
        Source::Command(command) => output_of(command, user, writable),
    };
    let usable = value.and_then(|value| match value.trim() {
        "" => Err(Problem::new(format!("the secret {name} is empty")).hint("check where it comes from")),
        value if !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => {
            Err(Problem::new(format!("the secret {name} is not one line of ASCII"))
                .hint("only a token or password can be brokered"))
        }
        value => Ok(value.into()),
    });
    usable.map_err(&*setting.locate)
}

fn output_of(command: &[String], user: &User, writable: &[PathBuf]) -> Result<String, Problem> {
    let mut child = outside::command(command, user, writable)?;
    let (name, program) = (command.first().map_or("", String::as_str), PathBuf::from(child.get_program()));
    let output = child
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| Problem::io("run", &program, error))?;
    if !output.status.success() {
        return Err(Problem::new(format!("`{name}` failed with {}", output.status))
            .hint("run it by hand; you may need to sign in"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Whether a variable holds a secret, by its name or by the shape of its value.
pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let finds = |kind: SecretKind| !kind.find(&format!("{name}={value}")).is_empty();
    finds(SecretKind::Template) || (finds(SecretKind::Config) && finds(SecretKind::Dotenv))
}
