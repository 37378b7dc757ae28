//! Grants as Biscuit tokens. Each block of a token states terms, and an action must meet those of every block, so
//! adding a block can only narrow. Times are counted from the Unix epoch.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use biscuit_auth::builder::{date, fact};
use biscuit_auth::builder_ext::{AuthorizerExt, BuilderExt};
use biscuit_auth::datalog::SymbolTable;
use biscuit_auth::{Algorithm, AuthorizerBuilder, AuthorizerLimits, Biscuit, BlockBuilder, KeyPair, UnverifiedBiscuit};
use serde::{Deserialize, Serialize};

use crate::action::{Action, Fact};
use crate::pattern::Pattern;
use crate::plan::{ALWAYS, Step};
use crate::{Problem, digest};

const MOST_BLOCKS: usize = 64;

/// Fresh random bytes for a key.
pub type Seed = [u8; 32];

/// What one block allows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// Without it, the block leaves the effects as they are.
    effects: Option<Vec<String>>,
    /// The brokered secrets that may be used. Without it, any.
    secrets: Option<Vec<String>>,
    count: Option<u64>,
    issued: Duration,
    lifetime: Option<Duration>,
    renewals: u32,
}

/// Holds the key that one run's tokens are signed with. It exists only in memory, so no token outlives its run.
pub struct Issuer {
    key: KeyPair,
    run: String,
}

/// A token that was minted here, or whose signatures were checked.
#[derive(Debug, Clone)]
pub struct Capability {
    token: Arc<Biscuit>,
    blocks: Arc<[Block]>,
}

#[derive(Debug, Clone)]
struct Block {
    id: String,
    terms: Terms,
    effects: Option<Vec<Pattern>>,
}

/// What has become of a run's tokens. It is kept by block, so a token shares its ancestors' counts and fate.
#[derive(Debug, Default)]
pub struct Usage {
    /// The number of the lifetime, and the calls in it.
    used: HashMap<String, (u64, u64)>,
    revoked: HashSet<String>,
}

/// Why a token does not allow something.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    Forged,
    Foreign,
    Expired,
    Revoked,
    OutOfScope,
    Spent,
}

impl Terms {
    /// No limit but a lifetime, if one is given.
    pub fn open(now: Duration, lifetime: Option<Duration>) -> Self {
        Self { issued: now, lifetime, ..Self::default() }
    }

    pub fn of(step: &Step, now: Duration) -> Self {
        let effects = Some(step.effects.iter().map(ToString::to_string).collect());
        Self { effects, count: step.count, renewals: step.renewals, ..Self::open(now, step.lifetime) }
    }

    #[must_use]
    pub fn with_secrets(self, names: Vec<String>) -> Self {
        Self { secrets: Some(names), ..self }
    }

    #[must_use]
    pub fn for_any_effect(self) -> Self {
        Self { effects: None, ..self }
    }

    /// When the last lifetime ends.
    fn end(&self) -> Option<Duration> {
        let lifetime = self.lifetime.filter(|_| self.renewals != ALWAYS)?;
        Some(self.issued.saturating_add(lifetime.saturating_mul(self.renewals + 1)))
    }

    fn lifetime_number(&self, now: Duration) -> u64 {
        let age = now.saturating_sub(self.issued).as_nanos();
        self.lifetime.and_then(|lifetime| age.checked_div(lifetime.as_nanos())?.try_into().ok()).unwrap_or(0)
    }

    /// The terms are the block's context. Its end is a check as well, which any Biscuit library can read.
    fn block(&self) -> (BlockBuilder, String) {
        let end = self.end().and_then(|end| UNIX_EPOCH.checked_add(end.saturating_add(Duration::from_secs(1))));
        let block = end.into_iter().fold(BlockBuilder::new(), BuilderExt::check_expiration_date);
        (block, serde_json::to_string(self).unwrap_or_default())
    }
}

impl Issuer {
    pub fn new(run: &str, seed: &Seed) -> Result<Self, Problem> {
        Ok(Self { key: key(seed)?, run: run.into() })
    }

    pub fn mint(&self, terms: &Terms, seed: &Seed) -> Result<Capability, Problem> {
        let (block, context) = terms.block();
        let builder = Biscuit::builder().merge(block.check_resource(&self.run)).context(context);
        let token = builder.root_key_id(self.key_id()).build_with_key_pair(&self.key, SymbolTable::new(), &key(seed)?);
        Capability::read(token.map_err(failed)?).map_err(failed)
    }

    pub fn verify(&self, text: &str, now: Duration) -> Result<Capability, Flaw> {
        let unverified = UnverifiedBiscuit::from_base64(text).or(Err(Flaw::Forged))?;
        if unverified.block_count() > MOST_BLOCKS {
            return Err(Flaw::Forged);
        }
        if unverified.root_key_id() != Some(self.key_id()) {
            return Err(Flaw::Foreign);
        }
        let capability = Capability::read(unverified.verify(self.key.public()).or(Err(Flaw::Forged))?)?;
        if capability.time_left(now).is_some_and(|left| left.is_zero()) {
            return Err(Flaw::Expired);
        }
        // The default of one millisecond rejects good tokens on a busy machine.
        let limits = AuthorizerLimits { max_time: Duration::from_secs(1), ..AuthorizerLimits::default() };
        let facts = AuthorizerBuilder::new().resource(&self.run).fact(fact("time", &[date(&(UNIX_EPOCH + now))]));
        let authorizer = facts.and_then(|facts| facts.allow_all().set_limits(limits).build(&capability.token));
        authorizer.and_then(|mut authorizer| authorizer.authorize()).or(Err(Flaw::OutOfScope))?;
        Ok(capability)
    }

    fn key_id(&self) -> u32 {
        blake3::hash(self.run.as_bytes()).as_bytes().first_chunk().copied().map_or(0, u32::from_be_bytes)
    }
}

impl Capability {
    pub fn narrow(&self, terms: &Terms, seed: &Seed) -> Result<Self, Problem> {
        if self.blocks.len() >= MOST_BLOCKS {
            return Err(Problem::new(format!("a token can be narrowed {MOST_BLOCKS} times")).hint("start a new run"));
        }
        let (block, context) = terms.block();
        Self::read(self.token.append_with_keypair(&key(seed)?, block.context(context)).map_err(failed)?).map_err(failed)
    }

    /// A hash of the last block's signature, which covers all before it.
    pub fn id(&self) -> &str {
        self.blocks.last().map_or("", |block| &block.id)
    }

    /// The id of the token that this was narrowed from.
    pub fn parent(&self) -> Option<&str> {
        self.blocks.iter().rev().nth(1).map(|block| block.id.as_str())
    }

    /// Whether this is the token `id`, or was narrowed from it.
    pub fn descends_from(&self, id: &str) -> bool {
        self.blocks.iter().any(|block| block.id == id)
    }

    /// The effects that the last block names, if it names any.
    pub fn effects(&self) -> Option<Step> {
        self.blocks.last()?.effects.clone().map(Step::of)
    }

    pub fn text(&self) -> Result<String, Problem> {
        self.token.to_base64().map_err(failed)
    }

    pub fn time_left(&self, now: Duration) -> Option<Duration> {
        self.blocks.iter().filter_map(|block| block.terms.end()).min().map(|end| end.saturating_sub(now))
    }

    pub fn covers(&self, action: &Action) -> bool {
        // The model's key and a registry's token go with the right to reach their host.
        let is_implied = action.facts.contains(&Fact::Model) || action.facts.contains(&Fact::Registry);
        let used = action.request().map(|request| request.secrets.as_slice()).unwrap_or_default();
        let may_use = |names: &Vec<String>| is_implied || used.iter().all(|name| names.contains(name));
        self.blocks.iter().all(|block| {
            block.effects.as_ref().is_none_or(|effects| Pattern::cover_action(effects, action))
                && block.terms.secrets.as_ref().is_none_or(may_use)
        })
    }

    fn read(token: Biscuit) -> Result<Self, Flaw> {
        let block = |(signature, context): (Vec<u8>, Option<String>)| {
            let terms: Terms = serde_json::from_str(&context?).ok()?;
            let effects = terms.effects.as_ref().map(|lines| lines.iter().map(|line| line.parse()).collect());
            Some(Block { id: digest(&signature).chars().take(16).collect(), effects: effects.transpose().ok()?, terms })
        };
        let blocks = token.revocation_identifiers().into_iter().zip(token.context()).map(block).collect::<Option<_>>();
        Ok(Self { blocks: blocks.ok_or(Flaw::Forged)?, token: token.into() })
    }
}

impl Usage {
    /// Whether the token is neither expired nor revoked.
    pub fn is_valid(&self, capability: &Capability, now: Duration) -> Result<(), Flaw> {
        if capability.time_left(now).is_some_and(|left| left.is_zero()) {
            return Err(Flaw::Expired);
        }
        if capability.blocks.iter().any(|block| self.revoked.contains(&block.id)) { Err(Flaw::Revoked) } else { Ok(()) }
    }

    pub fn allows(&self, capability: &Capability, action: &Action, now: Duration) -> Result<(), Flaw> {
        self.is_valid(capability, now)?;
        if !capability.covers(action) {
            return Err(Flaw::OutOfScope);
        }
        if self.calls_left(capability, now).is_some_and(|left| left < action.calls()) {
            Err(Flaw::Spent)
        } else {
            Ok(())
        }
    }

    pub fn calls_left(&self, capability: &Capability, now: Duration) -> Option<u64> {
        let left = |block: &Block| Some(block.terms.count?.saturating_sub(self.used_of(block, now)));
        capability.blocks.iter().filter_map(left).min()
    }

    /// Counts an action against each of `capabilities`. A block that they share counts it once.
    pub fn spend(&mut self, capabilities: &[&Capability], action: &Action, now: Duration) {
        let counted =
            capabilities.iter().flat_map(|token| token.blocks.iter()).filter(|block| block.terms.count.is_some());
        let after = |block: &Block| {
            (block.id.clone(), (block.terms.lifetime_number(now), self.used_of(block, now) + action.calls()))
        };
        let counts: Vec<_> = counted.map(after).collect();
        self.used.extend(counts);
    }

    /// Revokes a token and all that were, or will be, narrowed from it.
    pub fn revoke(&mut self, id: &str) {
        self.revoked.insert(id.into());
    }

    fn used_of(&self, block: &Block, now: Duration) -> u64 {
        // A clock that is set back begins no new lifetime.
        let current = self.used.get(&block.id).filter(|(number, _)| *number >= block.terms.lifetime_number(now));
        current.map_or(0, |(_, used)| *used)
    }
}

impl Flaw {
    pub const ALL: [Self; 6] =
        [Self::Forged, Self::Foreign, Self::Expired, Self::Revoked, Self::OutOfScope, Self::Spent];

    /// The rule that the ledger names.
    pub fn rule(self) -> &'static str {
        match self {
            Self::Forged => "forged-token",
            Self::Foreign => "foreign-token",
            Self::Expired => "expired-token",
            Self::Revoked => "revoked-token",
            Self::OutOfScope => "outside-token",
            Self::Spent => "spent-token",
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Forged => "is damaged or forged",
            Self::Foreign => "belongs to another run",
            Self::Expired => "has expired",
            Self::Revoked => "was revoked",
            Self::OutOfScope => "does not cover this",
            Self::Spent => "is used up",
        })
    }
}

fn key(seed: &Seed) -> Result<KeyPair, Problem> {
    KeyPair::from_bytes(seed, Algorithm::Ed25519.into()).map_err(failed)
}

fn failed(error: impl fmt::Display) -> Problem {
    Problem::new(format!("cannot make a token: {error}"))
}
