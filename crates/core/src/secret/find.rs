//! Recognises secrets by their shape or by the name that they are given.

use std::ops::Range;

use super::{PATTERNS, span_of};
use crate::host::Endpoint;

/// Whether a setting with this name holds a secret.
pub(super) fn is_secret_name(name: &str) -> bool {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in name.chars() {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    let listed = |list: &[String], word: &str| list.iter().any(|entry| entry.eq_ignore_ascii_case(word));
    let words = || spaced.split_whitespace().map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    let is_secret = |word| listed(&PATTERNS.whole_words, word) || PATTERNS.words.iter().any(|end| word.ends_with(end));
    words().any(is_secret)
        && !listed(&PATTERNS.harmless_names, name)
        && !words().next_back().is_some_and(|last| listed(&PATTERNS.harmless_endings, last))
}

/// Whether `word` starts as a known kind of token does, and goes on like one.
pub fn is_token(word: &str) -> bool {
    word.len() >= 20
        && PATTERNS.prefixes.iter().filter_map(|prefix| word.strip_prefix(prefix.as_str())).any(|rest| {
            let longest = rest.split(['-', '_', '.']).map(str::len).max().unwrap_or(0);
            let has = |test: fn(&u8) -> bool| rest.as_bytes().iter().any(test);
            // `sk-your-key-goes-here` and `ghp_xxxxxxxxxxxxxxxx` are documentation.
            let varied = rest.bytes().any(|byte| !b"xX0-_.".contains(&byte));
            longest >= 12 && varied && (has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase))
        })
}

/// Whether `word` has a stretch that no person would have typed as a name.
pub(super) fn looks_random(word: &str) -> bool {
    word.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let kind = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
        let changes = run.bytes().zip(run.bytes().skip(1)).filter(|(a, b)| kind(*a) != kind(*b)).count();
        run.len() >= 24 || (run.len() >= 8 && changes >= 4 && changes * 5 >= run.len() * 2)
    })
}

pub(super) fn is_uuid(word: &str) -> bool {
    word.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && word.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

pub(super) fn tokens(text: &str) -> Vec<Range<usize>> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    // In JSON a token may follow `\n`.
    let after_escape = |word: &&str| text.get(..span_of(text, word).start).is_some_and(|before| before.ends_with('\\'));
    let words = words.map(|word| Some(word).filter(after_escape).and_then(|word| word.get(1..)).unwrap_or(word));
    words.map(|word| word.trim_end_matches('.')).filter(|word| is_token(word)).map(|word| span_of(text, word)).collect()
}

/// The bodies of PEM private keys.
pub(super) fn private_keys(text: &str) -> Vec<Range<usize>> {
    let blocks = text.split("-----BEGIN ").skip(1).filter_map(|block| block.split_once("-----"));
    let private = blocks.filter(|(label, _)| label.contains("PRIVATE") || label.contains("Static key"));
    private.filter_map(|(_, rest)| rest.split("-----END ").next()).map(|body| span_of(text, body.trim())).collect()
}

/// A URL, in slices of the text that holds it.
pub(super) struct Url<'a> {
    pub userinfo: Option<&'a str>,
    pub host: &'a str,
    pub rest: &'a str,
    scheme: &'a str,
}

impl<'a> Url<'a> {
    pub(super) fn all(text: &'a str) -> impl Iterator<Item = Self> {
        text.split(|c: char| c.is_whitespace() || "\"'`<>".contains(c)).flat_map(|word| {
            word.match_indices("://").filter_map(|(at, _)| {
                let (scheme, after) = word.split_at_checked(at)?;
                let after = after.get(3..)?;
                let first = after.split('/').next()?;
                // People leave `/`, `?` and `#` in passwords unescaped; `user:x/y@host` has no port after its colon.
                let cut_password = first.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
                let at = first.rfind('@').or_else(|| after.find('@').filter(|_| cut_password));
                let tail = at.map_or(Some(after), |at| after.get(at + 1..))?;
                let (host, rest) = tail.split_at_checked(tail.find(['/', '?', '#']).unwrap_or(tail.len()))?;
                Some(Self { userinfo: at.and_then(|at| after.get(..at)), host, rest, scheme })
            })
        })
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host.starts_with("0.0.0.0") || Endpoint::parse(self.host, 1).is_ok_and(|at| at.host.is_loopback())
    }

    fn credential(&self) -> Option<&'a str> {
        let userinfo = self.userinfo?;
        let is_key = |user: &str| self.scheme.contains("http") && (is_token(user) || looks_random(user));
        match userinfo.split_once(':') {
            Some((user, password)) if is_key(user) && (password.is_empty() || password == "x-oauth-basic") => {
                Some(user)
            }
            Some((_, password)) => Some(password).filter(|password| !is_reference(password)),
            None => Some(userinfo).filter(|user| is_key(user)),
        }
    }
}

/// The passwords of all URLs.
pub(super) fn userinfo(text: &str) -> Vec<Range<usize>> {
    let mut spans: Vec<_> = Url::all(text).filter_map(|url| url.credential()).map(|part| span_of(text, part)).collect();
    spans.dedup_by(|next, kept| next.start < kept.end);
    spans
}

/// Passwords and secret query values in URLs. `strict` adds random parts of the path, as webhooks have.
pub(super) fn in_urls(text: &str, strict: bool) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    for url in Url::all(text).filter(|url| !(strict && url.is_loopback())) {
        parts.extend(url.credential());
        let (path, query) = url.rest.split_once('?').unwrap_or((url.rest, ""));
        parts.extend(path.split('/').filter(|part| strict && looks_random(part)));
        let pairs = query.split(['&', ';']).filter_map(|pair| pair.split_once('='));
        let secret = pairs.filter(|(name, value)| is_secret_name(name) || (strict && looks_random(value)));
        parts.extend(secret.map(|(_, value)| value));
    }
    parts.into_iter().map(|part| span_of(text, part)).collect()
}

/// The values of settings with secret names, in INI, TOML, YAML, JSON and netrc.
pub(super) fn named_values(text: &str) -> Vec<Range<usize>> {
    let mut values = Vec::new();
    for (at, separator) in text.match_indices(['=', ':']) {
        let Some((before, after)) = text.split_at_checked(at) else { continue };
        let after = after.get(1..).unwrap_or_default();
        let before = before.trim_end_matches([' ', '\t']);
        let quoted = before.ends_with(['"', '\'']);
        // Refspecs and URLs have bare colons too.
        if separator == ":" && !quoted && !after.starts_with(char::is_whitespace) {
            continue;
        }
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let name = before.trim_end_matches(['"', '\'']).rsplit(|c| !in_name(c)).next().unwrap_or_default();
        if is_secret_name(name) {
            let value = leading_value(after.trim_start_matches([' ', '\t']));
            // In a URL or a connection string the next setting follows on the same line.
            let is_inline = before.strip_suffix(name).is_some_and(|start| start.ends_with([';', '?', '&']));
            values.push(if is_inline { value.split([';', '&']).next().unwrap_or_default() } else { value });
            values.extend(block(before.rsplit('\n').next().unwrap_or_default(), after));
        }
    }
    let words = || text.split_whitespace();
    if words().any(|word| word == "machine" || word == "default") && words().any(|word| word == "login") {
        values.extend(words().zip(words().skip(1)).filter(|(name, _)| *name == "password").map(|(_, value)| value));
    }
    let secret = |value: &&str| !is_flag(value) && !is_reference(value) && *value != "=";
    values.into_iter().map(without_scheme).filter(secret).map(|value| span_of(text, value)).collect()
}

/// The lines of a value that starts on the line after its name: a YAML block or list, or a here-document.
fn block<'a>(name_line: &str, after: &'a str) -> Vec<&'a str> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = after.lines();
    let opening = lines.next().unwrap_or_default().trim();
    if let Some(end) = opening.strip_prefix("<<") {
        return lines.map(str::trim).take_while(|line| *line != end.trim_start_matches('-')).collect();
    }
    let inner =
        lines.take_while(|line| indent(line) > indent(name_line) || line.trim_start().starts_with("- ")).map(str::trim);
    match opening.chars().next() {
        Some('|' | '>') => inner.filter(|line| !line.starts_with("-----")).collect(),
        None => inner
            .map_while(|line| line.strip_prefix("- "))
            .filter(|item| !item.contains(": "))
            .map(leading_value)
            .collect(),
        Some('[') => after
            .split(']')
            .next()
            .unwrap_or_default()
            .split('"')
            .skip(1)
            .step_by(2)
            .filter(|_| !opening.contains('{') && opening != "[")
            .collect(),
        Some(_) => Vec::new(),
    }
}

/// The scalar at the start of `text`, without its quotes. Empty for a list or a table.
fn leading_value(text: &str) -> &str {
    let line = text.split(['\r', '\n']).next().unwrap_or_default();
    if let Some(value) = quoted(line) {
        return value;
    }
    let value = line.split('"').next().unwrap_or_default().trim_end().trim_end_matches(',');
    // Bare numbers in JSON are counts, such as `"inputTokens": 12,`.
    let count = value.trim_end_matches([',', '}', ']', ' ']).parse::<f64>().is_ok() && value.len() < 6;
    let json_end = line.trim_end().ends_with([',', '}']) && value.starts_with(|c: char| c.is_ascii_digit());
    let literal = ["true", "false", "null"].iter().any(|word| value.starts_with(word));
    if value.starts_with(['{', '[', '|', '>']) || value.starts_with("<<") || count || json_end || literal {
        ""
    } else {
        value
    }
}

/// What stands between the quote that opens `text` and the one that closes it.
pub(super) fn quoted(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|c| "\"'`".contains(*c))?;
    let inner = text.get(1..)?;
    let mut escaped = false;
    let end = inner.find(|c| {
        let closes = c == quote && !escaped;
        escaped = c == '\\' && !escaped && quote == '"';
        closes
    })?;
    inner.get(..end)
}

pub(super) fn without_scheme(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, rest)) if ["bearer", "basic", "token"].iter().any(|s| scheme.eq_ignore_ascii_case(s)) => rest,
        _ => value,
    }
}

pub(super) fn is_flag(value: &str) -> bool {
    ["", "0", "1", "true", "false", "yes", "no", "on", "off", "null", "none"]
        .iter()
        .any(|f| value.eq_ignore_ascii_case(f))
}

pub(super) fn is_reference(value: &str) -> bool {
    referenced_variable(value).is_some()
}

/// The variable that `value` only names, as `$NAME`, `${NAME}` or `{env:NAME}`.
pub fn referenced_variable(value: &str) -> Option<&str> {
    let is_name =
        |name: &&str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_:.".contains(&b));
    let braced = value.strip_prefix("${").or(value.strip_prefix("{env:")).and_then(|rest| rest.strip_suffix('}'));
    let bare = value.strip_prefix('$').filter(|name| name.bytes().all(|b| b.is_ascii_uppercase() || b == b'_'));
    braced.or(bare).filter(is_name)
}
