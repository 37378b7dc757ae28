//! Patterns of effects, as plans, approvals and tokens name them: `POST api.example.com/pulls/* /base=main`.
//!
//! Both a pattern and what it is matched against are first percent-encoded in one way. A `*` in a request thus never
//! becomes a wildcard, and a pattern is always one line of plain words.

mod call;
mod local;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use self::call::EVERY;
use crate::Problem;
use crate::action::{Action, Arguments, Effect, Fact, Request, argument};
use crate::glob::{name_matches, path_covers};
use crate::host::{Endpoint, HostPattern};
use crate::tool::LINK;
use crate::url_path::is_plain_path;

const SPECIAL: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'*').add(b'?').add(b',').add(b'=').add(b'|').add(b'\'');
const EXAMPLE: &str = "for example 'POST api.github.com/repos/acme/site/issues/*/comments'";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    verb: Verb,
    /// Only requests have them.
    hosts: Option<HostPattern>,
    /// A glob. Without one, every path fits.
    path: Option<String>,
    /// For each argument, the globs of which its value must fit one.
    conditions: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Verb {
    Any,
    Read,
    Method(String),
    /// A glob on `SERVER/TOOL`.
    Call(String),
    /// A glob for each word.
    Exec(Vec<String>),
    /// A glob on a file's path.
    Edit(String),
}

impl Pattern {
    /// Everything at these hosts.
    pub fn all(hosts: HostPattern) -> Self {
        Self { verb: Verb::Any, hosts: Some(hosts), path: None, conditions: BTreeMap::new() }
    }

    /// Every read from these hosts.
    pub fn reads(hosts: HostPattern) -> Self {
        Self { verb: Verb::Read, ..Self::all(hosts) }
    }

    /// What covers `action` and its like. It is empty if nothing can stand for it.
    pub fn like_action(action: &Action) -> Vec<Self> {
        match &action.effect {
            Effect::Net(request) => Self::like(request),
            Effect::Call(call) => Vec::from_iter(Self::like_call(call)),
            Effect::Exec(exec) => Vec::from_iter(Self::like_exec(exec)),
            Effect::File { path, write: true } => vec![Self::like_edit(path)],
            Effect::File { .. } | Effect::Memory { .. } => Vec::new(),
        }
    }

    pub fn cover_action(patterns: &[Self], action: &Action) -> bool {
        match &action.effect {
            Effect::Net(request) => Self::cover(patterns, request),
            Effect::Call(call) => Self::cover_call(patterns, call),
            Effect::Exec(exec) => patterns.iter().any(|pattern| pattern.fits_exec(exec)),
            Effect::File { path, write: true } if action.is(Fact::Announced) => {
                patterns.iter().any(|pattern| pattern.fits_edit(path))
            }
            Effect::File { .. } | Effect::Memory { .. } => false,
        }
    }

    /// What covers the method, path, refs and mutations of `request`, and no others. It is empty if servers could
    /// differ on what the path is.
    pub fn like(request: &Request) -> Vec<Self> {
        if !request.path.is_empty() && !is_plain_path(&request.path) {
            return Vec::new();
        }
        let mut patterns = Vec::new();
        for arguments in request.each_part() {
            let condition = |(name, value): (&String, &String)| match (name.as_str(), value.as_str()) {
                // Whoever may make a branch may add to it.
                (argument::CHANGE, "create") => (name.clone(), vec!["create".into(), "update".into()]),
                _ => (name.clone(), vec![encode(value.as_bytes())]),
            };
            let pattern = Self {
                verb: Verb::Method(request.method.to_ascii_uppercase()),
                hosts: Some(HostPattern::usual(&request.endpoint)),
                path: (!request.path.is_empty()).then(|| recode(&request.path)),
                conditions: arguments.iter().filter(|(name, _)| !argument::is_field(name)).map(condition).collect(),
            };
            patterns.extend(Some(pattern).filter(|pattern| !patterns.contains(pattern)));
        }
        patterns
    }

    /// Adds that the argument `name` must fit one of `globs`, which are plain text but for their stars.
    pub fn require(&mut self, name: &str, globs: &[String]) -> Result<(), Problem> {
        if matches!(self.verb, Verb::Exec(_) | Verb::Edit(_)) {
            let problem = Problem::new(format!("`{self}` has no argument `{name}`"));
            return Err(problem.hint("give commands and edits a step of their own, with no conditions"));
        }
        let named = if self.hosts.is_some() { &argument::NAMED[..] } else { &[LINK, EVERY] };
        if !argument::is_field(name) && !named.contains(&name) {
            return Err(no_argument(name));
        }
        let globs = globs.iter().map(|glob| around_stars(glob, |part| encode(part.as_bytes())));
        self.conditions.insert(name.into(), globs.collect());
        Ok(())
    }

    /// Whether the pattern tests this argument.
    pub fn tests(&self, name: &str) -> bool {
        self.conditions.contains_key(name)
    }

    /// Whether each part of `request` fits one of `patterns`.
    pub fn cover(patterns: &[Self], request: &Request) -> bool {
        request.each_part().all(|arguments| patterns.iter().any(|pattern| pattern.fits(request, arguments)))
    }

    /// Whether all that fits `other` is sure to fit this.
    pub fn includes(&self, other: &Self) -> bool {
        let Some((hosts, others)) = self.hosts.as_ref().zip(other.hosts.as_ref()) else {
            return self.includes_call(other) || self.includes_local(other);
        };
        let paths = match (&self.path, &other.path) {
            (Some(own), Some(other)) => path_covers(own, other),
            (own, _) => own.is_none(),
        };
        let holds = |(name, own): (&String, &Vec<String>)| {
            let is_covered = |glob: &String| own.iter().any(|own| name_matches(own, glob));
            other.conditions.get(name).is_some_and(|globs| globs.iter().all(is_covered))
        };
        (self.verb == Verb::Any || self.verb == other.verb)
            && hosts.includes(others)
            && paths
            && self.conditions.iter().all(holds)
            && other.conditions.keys().all(|name| self.admits(name))
    }

    fn with(mut self, conditions: Vec<(&str, &str)>) -> Result<Self, Problem> {
        for (name, globs) in conditions {
            let name = percent_decode_str(name).decode_utf8_lossy();
            self.require(&name, &[])?;
            self.conditions.insert(name.into(), globs.split(',').map(|glob| around_stars(glob, recode)).collect());
        }
        Ok(self)
    }

    fn fits(&self, request: &Request, arguments: &Arguments) -> bool {
        let verb = match &self.verb {
            Verb::Any => true,
            Verb::Read => !request.write,
            Verb::Call(_) | Verb::Exec(_) | Verb::Edit(_) => false,
            Verb::Method(method) => method.eq_ignore_ascii_case(&request.method),
        };
        let path = |glob: &String| is_plain_path(&request.path) && path_covers(glob, &recode(&request.path));
        let holds = |(name, globs): (&String, &Vec<String>)| {
            let value = arguments.get(name).map(|value| encode(value.as_bytes()));
            value.is_some_and(|value| globs.iter().any(|glob| name_matches(glob, &value)))
        };
        verb && self.hosts.as_ref().is_some_and(|hosts| hosts.matches(&request.endpoint))
            && self.path.as_ref().is_none_or(path)
            && self.conditions.iter().all(holds)
            && arguments.keys().all(|name| self.admits(name))
    }

    /// Some arguments change what the rest of a request means, and pass only if they are named.
    fn admits(&self, name: &str) -> bool {
        let must_be_named = match name {
            argument::OVERRIDE | argument::OPTIONS => self.verb != Verb::Any,
            // Many servers let the query replace a field of the body.
            _ => name.starts_with('?') && self.conditions.keys().any(|tested| tested.starts_with('/')),
        };
        !must_be_named || self.tests(name)
    }
}

impl FromStr for Pattern {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if let Some(local) = Self::parse_local(text) {
            return local;
        }
        let (method, place, conditions) = split(text)?;
        if method.eq_ignore_ascii_case("call") {
            return Self::calls_named(place)?.with(conditions);
        }
        let verb = match method {
            "*" => Verb::Any,
            _ if method.eq_ignore_ascii_case("read") => Verb::Read,
            _ => Verb::Method(method.to_ascii_uppercase()),
        };
        let (hosts, path) = place;
        if !path.is_empty() && !is_plain_path(path) {
            let hint = "leave out dot segments and doubled slashes, and give a query as a condition: ?name=value";
            return Err(Problem::new(format!("`{path}` is not a plain path")).hint(hint));
        }
        let path = (!path.is_empty()).then(|| around_stars(path, recode));
        Self { verb, path, ..Self::all(hosts.parse()?) }.with(conditions)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match &self.verb {
            Verb::Any => "*",
            Verb::Read => "read",
            Verb::Method(method) => method,
            Verb::Call(tools) => &format!("call {tools}"),
            Verb::Exec(words) => {
                let mut folders = self.conditions.values().flatten();
                write!(f, "exec {}", words.join(" "))?;
                return folders.try_for_each(|folder| write!(f, " in={folder}"));
            }
            Verb::Edit(path) => &format!("edit {path}"),
        };
        let hosts = self.hosts.as_ref().map(|hosts| format!(" {hosts}")).unwrap_or_default();
        write!(f, "{verb}{hosts}{}", self.path.as_deref().unwrap_or_default())?;
        for (name, globs) in &self.conditions {
            let (mark, rest) = name.split_at_checked(1).unwrap_or_default();
            write!(f, " {mark}{}={}", encode(rest.as_bytes()), globs.join(","))?;
        }
        Ok(())
    }
}

/// Reads one request in the words of a pattern, as people write it to ask what would happen.
impl FromStr for Request {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (method, (host, target), conditions) = split(text)?;
        let method = method.to_ascii_uppercase();
        let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query.into())));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut arguments: Arguments =
            conditions.into_iter().map(|(name, value)| (decode(name), decode(value))).collect();
        if let Some(name) =
            arguments.keys().find(|name| !argument::is_field(name) && !argument::NAMED.contains(&name.as_str()))
        {
            return Err(no_argument(name));
        }
        let parameters = target.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
        let parameters = parameters.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        arguments.extend(parameters.map(|(name, value)| (format!("?{}", decode(name)), decode(value))));
        let port = if text.contains(" http://") { 80 } else { 443 };
        Ok(Self {
            write: !["GET", "HEAD", "READ"].contains(&method.as_str()),
            path: if path.is_empty() && method != "TCP" { "/" } else { path }.into(),
            method: if method == "READ" { "GET".into() } else { method },
            parts: Some(arguments).filter(|arguments| !arguments.is_empty()).into_iter().collect(),
            query,
            ..Self::tcp(Endpoint::parse(host, port)?)
        })
    }
}

type Words<'a> = (&'a str, (&'a str, &'a str), Vec<(&'a str, &'a str)>);

/// The method, the host and path, and the conditions.
fn split(text: &str) -> Result<Words<'_>, Problem> {
    let shape = || Problem::new(format!("`{}` is not METHOD HOST/PATH", text.trim())).hint(EXAMPLE);
    let is_method = |word: &&str| *word == "*" || word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    let mut words = text.split_whitespace();
    let (method, place) = words.next().filter(is_method).zip(words.next()).ok_or_else(shape)?;
    let place = place.strip_prefix("https://").or(place.strip_prefix("http://")).unwrap_or(place);
    let place = place.split_at_checked(place.find('/').unwrap_or(place.len())).ok_or_else(shape)?;
    let no_condition =
        |word| Problem::new(format!("`{word}` is not NAME=VALUE")).hint("write a space in a path or value as %20");
    let conditions = words.map(|word| word.split_once('=').ok_or_else(|| no_condition(word)));
    Ok((method, place, conditions.collect::<Result<_, _>>()?))
}

fn no_argument(name: &str) -> Problem {
    let hint = format!("use {}, a JSON field such as /title, or ?parameter", argument::NAMED.join(", "));
    Problem::new(format!("`{name}` is not an argument")).hint(hint)
}

fn encode(bytes: &[u8]) -> String {
    percent_encode(bytes, SPECIAL).to_string()
}

fn recode(text: &str) -> String {
    encode(&percent_decode_str(text).collect::<Vec<_>>())
}

fn around_stars(glob: &str, change: impl Fn(&str) -> String) -> String {
    glob.split('*').map(change).collect::<Vec<_>>().join("*")
}
