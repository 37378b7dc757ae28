//! What a person is shown before a version is let in, and what counts as a widening.

use std::collections::BTreeSet;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_intake::{Ask, AskKind, Skill, findings, look_alike};
use scabbard_supply::{Provenance, Tree};
use serde::Serialize;

use super::publishers::{Signed, Terms};
use super::{Flag, Item, Kind, Release};

/// Shows a proposal, and says whether it may go on. Its text comes from the package, and may hold anything.
pub type Approve<'a> = &'a dyn Fn(&Proposal) -> bool;

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Proposal {
    pub kind: Kind,
    pub name: String,
    pub version: Option<String>,
    /// In a server's second review, that of its definitions.
    pub hash: String,
    /// The version that it follows.
    pub previous: Option<String>,
    pub description: String,
    pub source: Option<String>,
    pub publisher: String,
    pub provenance: Option<String>,
    pub asks: Vec<String>,
    pub findings: Vec<String>,
    /// The files that differ from those of the version before.
    pub changes: Vec<String>,
    pub widened: Vec<String>,
    /// In a server's second review, what it tells the model, or how that differs.
    pub definitions: Vec<String>,
    pub needs_approval: bool,
}

/// What a package says of itself.
#[derive(Default)]
pub(crate) struct Claims {
    pub description: String,
    pub author: Option<String>,
    /// The signer that its signature names, if no publisher's key verifies that.
    pub signer: Option<String>,
}

impl Proposal {
    /// `approved` are the versions in use, the newest first.
    pub(crate) fn new(item: &Item, release: &Release, approved: &[&Release], claims: Claims, terms: &Terms) -> Self {
        let (signed, widened) = (release.signed.as_ref(), widened(release, approved));
        let source = release.source.iter().map(|source| {
            let path = source.path.as_ref().map(|path| format!(", {path}")).unwrap_or_default();
            let commit = source.commit.as_ref().map(|commit| format!(", commit {commit:.12}")).unwrap_or_default();
            format!("{}{path}{commit}", source.place)
        });
        let source = Vec::from_iter(source.chain(release.package.iter().map(ToString::to_string))).join(", ");
        let author = claims.author.map(|author| format!("; it names {author} as its author")).unwrap_or_default();
        let publisher = match (signed, claims.signer) {
            (Some(it), _) if terms.vouches(&item.names(release), signed) => format!("{} ({})", it.publisher, it.signer),
            (Some(it), _) => format!("{}, whom you do not trust for this name", it.publisher),
            (None, Some(signer)) => format!("unknown: you do not trust its signer, said to be {signer}{author}"),
            (None, None) => format!("unknown: it is not signed{author}"),
        };
        Self {
            kind: item.kind,
            name: item.name.clone(),
            version: release.version.clone(),
            hash: release.hash.clone(),
            previous: approved.first().map(|earlier| earlier.label()),
            description: format!("{:.1024}", claims.description),
            source: Some(source).filter(|source| !source.is_empty()).or(item.found.clone()),
            publisher,
            provenance: signed.and_then(|signed| signed.provenance.as_ref()).map(describe),
            asks: release.asks.iter().cloned().collect(),
            findings: release.findings.iter().map(|flag| flag.text.clone()).collect(),
            changes: Vec::new(),
            needs_approval: approved.is_empty() || !widened.is_empty(),
            widened,
            definitions: Vec::new(),
        }
    }

    pub(crate) fn widen(&mut self, how: String) {
        self.widened.push(how);
        self.needs_approval = true;
    }
}

impl Release {
    /// Notes what a skill declares.
    pub(crate) fn of_skill(skill: &Skill, tree: &Tree) -> Self {
        let mut this = Self { version: skill.version.clone(), hash: hash_of(tree), ..Self::default() };
        this.add_asks(&skill.asks);
        this
    }

    pub(crate) fn add_asks(&mut self, asks: &BTreeSet<Ask>) {
        let of = |kind| asks.iter().filter(move |ask| ask.kind == kind).map(|ask| ask.value.clone());
        self.asks.extend(asks.iter().map(ToString::to_string));
        self.hosts.extend(of(AskKind::Host));
        self.paths.extend(of(AskKind::Read).chain(of(AskKind::Write)));
    }

    pub(crate) fn add_findings(&mut self, folder: &Path) -> Result<(), Problem> {
        self.findings.extend(findings(folder)?.iter().map(|found| Flag { key: found.key(), text: found.to_string() }));
        Ok(())
    }

    pub(crate) fn flag_look_alike(&mut self, name: &str, known: &[&str]) {
        let text = look_alike(name, known).map(|other| format!("look-alike name: {name} is easily taken for {other}"));
        let flag = text.map(|text| Flag { key: format!("name {name}"), text });
        self.findings.extend(flag.filter(|flag| !self.findings.contains(flag)));
    }
}

/// All that `release` has and none of `approved` had.
pub(crate) fn widened(release: &Release, approved: &[&Release]) -> Vec<String> {
    let Some(before) = approved.first() else { return Vec::new() };
    let asks = release.asks.iter().filter(|ask| approved.iter().all(|old| !old.asks.contains(*ask)));
    let known: BTreeSet<_> = approved.iter().flat_map(|old| &old.findings).map(|flag| &flag.key).collect();
    let flags = release.findings.iter().filter(|flag| !known.contains(&flag.key)).map(|flag| &flag.text);
    let mut lines: Vec<_> = asks.chain(flags).cloned().collect();
    let publisher = |signed: &Option<Signed>| signed.as_ref().map(|signed| signed.publisher.clone());
    if let Some(old) = publisher(&before.signed).filter(|old| Some(old) != publisher(&release.signed).as_ref()) {
        lines.push(format!("{old} signed the version before, and has not signed this one"));
    }
    let built = |release: &Release| release.signed.as_ref()?.provenance.as_ref()?.repository.clone();
    if let Some(old) = built(before).filter(|old| Some(old) != built(release).as_ref()) {
        lines.push(format!("the version before was built from {old}, and this one does not show that"));
    }
    // Each version of an archive has a name of its own, so only the folder or the repository counts.
    let origin = |release: &Release| {
        let place = release.source.as_ref()?.place.split('#').next()?;
        let is_repository = release.source.as_ref()?.commit.is_some();
        Some(if is_repository { place } else { place.rsplit_once('/').map_or("", |(folder, _)| folder) }.to_owned())
    };
    let is_vouched = release.signed.is_some() && before.signed.is_some();
    if let Some(source) = before.source.as_ref().filter(|_| origin(before) != origin(release) && !is_vouched) {
        lines.push(format!("the version before came from {}", source.place));
    }
    match (&before.version, &release.version) {
        _ if before.hash == release.hash || release.source.is_none() && release.package.is_none() => {}
        (Some(old), None) => lines.push(format!("it has no version, so it may be older than {old}")),
        (Some(old), Some(new)) if old == new => lines.push(format!("it is called {old} too, but its content differs")),
        _ => {}
    }
    lines
}

pub(crate) fn hash_of(tree: &Tree) -> String {
    format!("sha256:{}", tree.digest().trim_start_matches("sha256:"))
}

fn describe(provenance: &Provenance) -> String {
    let Provenance { builder, repository, reference, commit, workflow, .. } = provenance;
    let parts = [("from", repository), ("at", reference), ("commit", commit), ("with", workflow), ("by", builder)];
    let parts = parts.into_iter().filter_map(|(word, value)| Some(format!(" {word} {}", value.as_ref()?)));
    format!("built{}", parts.collect::<String>())
}
