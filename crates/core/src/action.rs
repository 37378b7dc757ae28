//! Effects in the one form that the policy judges.

use std::collections::BTreeSet;

use crate::host::Endpoint;

/// An effect that a gate holds until it is decided.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Action {
    pub effect: Effect,
    pub facts: BTreeSet<Fact>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Effect {
    Net(Request),
    /// A change to a guarded file. The path is relative to the workspace if it lies inside.
    FileWrite {
        path: String,
    },
}

/// An HTTP request, or a plain connection with the method `TCP` and no path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub endpoint: Endpoint,
    pub method: String,
    pub path: String,
    /// The query is never stored, only its hash.
    pub query: Option<String>,
    pub write: bool,
    /// The declared size of the body, or 0.
    pub size: u64,
}

macro_rules! facts {
    ($($(#[$doc:meta])* $fact:ident = $name:literal,)*) => {
        /// What a gate knows about an effect. Each is a boolean in the policy's `context`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Fact { $($(#[$doc])* $fact,)* }

        impl Fact {
            pub const ALL: &[Self] = &[$(Self::$fact,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$fact => $name,)* }
            }
        }
    };
}

// `data/schema.cedarschema` says what each means.
facts! {
    Listed = "listed",
    Trusted = "trusted",
    Registry = "registry",
    Model = "model",
    Telemetry = "telemetry",
    Forwarded = "forwarded",
    Misdirected = "misdirected",
    Opaque = "opaque",
    ForeignCredential = "foreign_credential",
    ExposedCredential = "exposed_credential",
    PrivateAddress = "private_address",
    OverUploadLimit = "over_upload_limit",
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match &self.effect {
            Effect::Net(request) if request.write => "net.write",
            Effect::Net(_) => "net.read",
            Effect::FileWrite { .. } => "file.write",
        }
    }

    /// How the ledger and refusals name the effect: `POST api.example.com/path`.
    pub fn resource(&self) -> String {
        match &self.effect {
            Effect::Net(request) => format!("{} {}{}", request.method, request.endpoint, request.path),
            Effect::FileWrite { path } => path.clone(),
        }
    }

    /// What a flag would have to name to allow the effect.
    pub fn target(&self) -> String {
        match &self.effect {
            Effect::Net(request) => request.endpoint.to_string(),
            Effect::FileWrite { path } => path.clone(),
        }
    }

    #[must_use]
    pub fn with(mut self, fact: Fact) -> Self {
        self.facts.insert(fact);
        self
    }
}

impl Request {
    pub fn tcp(endpoint: Endpoint) -> Self {
        Self { endpoint, method: "TCP".into(), path: String::new(), query: None, write: true, size: 0 }
    }
}
