//! The options of the commands that sign and verify.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use scabbard_runtime::signing::Trusting;

#[derive(Args)]
pub(crate) struct SignSkill {
    /// The skill's folder
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    #[command(flatten)]
    pub signer: Credentials,
}

#[derive(Args)]
pub(crate) struct VerifySkill {
    /// The skill's folder
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    #[command(flatten)]
    pub signer: Expected,
    /// Print the result as a line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct SignFile {
    pub file: PathBuf,
    #[command(flatten)]
    pub signer: Credentials,
    /// Put the signature into this JSON manifest, and not beside it
    #[arg(long)]
    pub embed: bool,
}

#[derive(Args)]
pub(crate) struct VerifyFile {
    pub file: PathBuf,
    /// Its Sigstore bundle [default: FILE.sigstore.json, or else the manifest's own `signature`]
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<PathBuf>,
    #[command(flatten)]
    pub signer: Expected,
    /// Print the result as a line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Credentials {
    /// Your private key: ECDSA on P-256, P-384 or P-521
    #[arg(long, value_name = "PEM")]
    pub key: PathBuf,
    /// The key's certificate, and then those that lead to the root
    #[arg(long, value_name = "PEM")]
    pub certificate: Vec<PathBuf>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("anchor").required(true)))]
pub(crate) struct Expected {
    /// The signer's public key
    #[arg(long, value_name = "PEM", group = "anchor")]
    key: Option<PathBuf>,
    /// The authority that the signer's certificate must lead to
    #[arg(long, value_name = "PEM", group = "anchor")]
    root: Option<PathBuf>,
    /// The name in the signer's certificate, or the start of it and `*`
    #[arg(long, value_name = "NAME", conflicts_with = "key")]
    identity: Option<String>,
    /// Who vouches for that name, in a keyless signature
    #[arg(long, value_name = "URL", group = "anchor", requires = "identity")]
    issuer: Option<String>,
    /// The trusted_root.json of a Sigstore instance [default: the public one's]
    #[arg(long, value_name = "JSON")]
    trusted_root: Option<PathBuf>,
}

impl From<Expected> for Trusting {
    fn from(Expected { key, root, identity, issuer, trusted_root }: Expected) -> Self {
        Self { key, root, identity, issuer, trusted_root }
    }
}
