//! The kinds of values that name somebody or something, and the one form in which each is compared.

use super::infer::WORDS;
use crate::host::Endpoint;

/// Equal for two values only if they name the same thing. Its start tells the kind.
pub(crate) fn normal(value: &str) -> String {
    let value = value.trim();
    let spelt = || {
        let plain = value.strip_prefix(['#', '@']).unwrap_or(value).split_whitespace().collect::<Vec<_>>().join(" ");
        let plain = plain.strip_prefix("./").map(String::from).filter(|rest| !rest.starts_with('/')).unwrap_or(plain);
        // Files that differ in case are different files.
        format!("word {}", if plain.contains(['/', '.']) { plain } else { plain.to_ascii_lowercase() })
    };
    let mail = mailbox(value).map(|address| format!("mail {}", address.to_ascii_lowercase()));
    let link = || web(value).map(|(endpoint, rest)| format!("link {endpoint}{}", rest.trim_end_matches('/')));
    mail.or_else(link).or_else(|| account(value).map(|number| format!("number {number}"))).unwrap_or_else(spelt)
}

/// Whether all of `value` is a mail address, a URL or a bank account.
pub(super) fn is_address(value: &str) -> bool {
    let value = value.trim();
    let is_account = |number: String| number.starts_with('+') || is_iban(&number);
    value.len() < 8192 && (mailbox(value).is_some() || is_link(value) || account(value).is_some_and(is_account))
}

/// The addresses that stand anywhere in `text`.
pub(super) fn addresses_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "<>()[]{}\"`|*:,;".contains(c));
    words.map(|word| word.trim_matches(['.', '\''])).filter(|word| is_address(word)).chain(links(text))
}

/// Each destination of a value that may list several, as `Ann <ann@a.test>, bo@b.test` does.
pub(super) fn destinations(value: &str) -> Vec<&str> {
    if web(value.trim()).is_some() {
        return vec![value.trim()];
    }
    let items = value.split([',', ';', '\n', '\r']).map(str::trim).filter(|item| !item.is_empty());
    items.flat_map(addresses).collect()
}

fn addresses(item: &str) -> Vec<&str> {
    match item.strip_suffix('>').and_then(|rest| rest.split_once('<')) {
        Some((name, address)) if !name.contains('@') && mailbox(address).is_some() => vec![address],
        _ if item.matches('@').count() > 1 => item.split_whitespace().collect(),
        _ => vec![item],
    }
}

/// Whatever in `text` a reader could follow as a link.
pub fn links(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "<>()[]{}\"'`|*“”‘’".contains(c));
    words.filter(|word| word.contains(['.', ':'])).filter_map(|word| {
        // What stands before a scheme, as in `see:https://…`, is no part of the link.
        let scheme = word.find("://").and_then(|end| word.get(..end)).map(|start| start.trim_end_matches(is_letter));
        let word = word.get(scheme.map_or(0, str::len)..)?.trim_end_matches(['.', ',', ';', ':', '!', '?', '_']);
        // A browser gives it the page's scheme.
        let is_relative = word.strip_prefix("//").is_some_and(|rest| is_url(&format!("x://{rest}")));
        let word = word.trim_start_matches(['.', ',', ':', '_', '-', '/']);
        let inner = || word.rsplit([':', ',', ';', '=']).chain(word.split(':')).find(|part| is_link(part));
        if is_relative || is_link(word) || (word.contains('.') && is_url(word)) { Some(word) } else { inner() }
    })
}

/// The host of a URL, and all that follows it. A URL that two parsers could read differently has none.
pub(super) fn web(value: &str) -> Option<(Endpoint, &str)> {
    if value.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') {
        return None;
    }
    let (port, rest) = match value.split_once("://").filter(|(scheme, _)| scheme.chars().all(is_letter)) {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (443, rest),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (80, rest),
        None if is_bare_link(value) => (443, value),
        _ => return None,
    };
    let (host, rest) = rest.split_at_checked(rest.find(['/', '?', '#']).unwrap_or(rest.len()))?;
    Some((Endpoint::parse(host, port).ok()?, rest))
}

/// The letters and digits of `text`, in which a number is found however it is spaced.
pub(super) fn compact(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// The payment card numbers in `text`.
pub(super) fn cards(text: &str) -> impl Iterator<Item = String> {
    let runs = text.split(|c: char| !c.is_ascii_digit() && c != ' ' && c != '-').filter(|run| run.len() >= 15);
    // Other digits, as of a date, may stand right beside the number.
    let windows = |run: &str| {
        let groups: Vec<_> = run.split([' ', '-']).filter(|group| !group.is_empty()).collect();
        let is_grouped = |window: &&[&str]| window.iter().all(|group| group.len() >= 4);
        let windows = [1, 3, 4].into_iter().flat_map(|size| groups.windows(size)).filter(is_grouped);
        windows.map(<[_]>::concat).chain([compact(run)]).collect::<Vec<_>>()
    };
    runs.flat_map(windows).filter(|number| {
        let doubled = |(place, digit): (usize, u8)| u32::from(digit - b'0') << (place % 2);
        let luhn = || number.bytes().rev().enumerate().map(doubled).map(|n| n / 10 + n % 10).sum::<u32>();
        (15..=16).contains(&number.len()) && number.starts_with(['3', '4', '5', '6']) && luhn() % 10 == 0
    })
}

/// Whether `value` is a URL that a program would dial.
pub fn is_url(value: &str) -> bool {
    // Parsers of URLs skip these characters.
    let start: String = value
        .trim_start_matches(|c: char| c <= ' ' || c.is_whitespace())
        .chars()
        .filter(|c| *c >= ' ')
        .take(300)
        .collect();
    let Some((scheme, rest)) = start.split_once(':') else { return false };
    let names_a_host = || {
        rest.strip_prefix("//")
            .and_then(|rest| rest.split('/').next())
            .is_some_and(|host| host.contains(['.', ':', '%']))
    };
    let is_scheme = scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-:".contains(c));
    ["http", "https", "ws", "wss", "ftp", "view-source"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
        && !rest.starts_with(' ')
        || (is_scheme && names_a_host())
}

pub(super) fn is_link(value: &str) -> bool {
    let has_scheme = |(scheme, rest): (&str, &str)| scheme.chars().all(is_letter) && !rest.is_empty();
    value.split_once("://").is_some_and(has_scheme) || is_bare_link(value)
}

fn is_bare_link(value: &str) -> bool {
    let (authority, rest) =
        value.split_at_checked(value.find(['/', '?', '#']).unwrap_or(value.len())).unwrap_or_default();
    let port = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = port.map_or(authority, |(host, _)| host).to_ascii_lowercase();
    let Some((name, ending)) = host.rsplit_once('.') else { return false };
    let is_name = !name.is_empty() && host.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '.');
    let has_more = rest.starts_with('/') || (rest.starts_with('?') && rest.contains('='));
    let has_path = has_more && !name.starts_with('.') && ending.len() > 1 && !WORDS.links.not_endings.has(ending);
    let is_address = has_path && host.parse::<std::net::Ipv4Addr>().is_ok();
    is_address
        || (is_name
            && ending.chars().all(char::is_alphabetic)
            && (host.starts_with("www.") || WORDS.links.endings.has(ending) || has_path))
}

fn mailbox(value: &str) -> Option<&str> {
    let value = value.strip_prefix("mailto:").unwrap_or(value);
    let (name, domain) = value.split_once('@')?;
    let is_plain =
        |part: &str, more: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || more.contains(c));
    (is_plain(name, "._+-'=") && is_plain(domain, ".-") && domain.contains('.')).then_some(value)
}

/// A telephone or account number, without its spacing.
pub(super) fn account(value: &str) -> Option<String> {
    let is_spelt = value.chars().all(|c| c.is_ascii_alphanumeric() || " -()+".contains(c));
    let number = Some(value).filter(|value| is_spelt && value.len() <= 48).map(compact)?;
    let is_number = number.len() >= 7 && number.bytes().all(|byte| byte.is_ascii_digit());
    // A leading minus makes another number, as in the ids of group chats.
    let sign = value.chars().next().filter(|sign| "+-".contains(*sign));
    (is_number || is_iban(&number)).then(|| sign.into_iter().chain(number.chars()).collect())
}

fn is_iban(number: &str) -> bool {
    let digits = number.bytes().filter(u8::is_ascii_digit).count();
    matches!(number.as_bytes(), [b'a'..=b'z', b'a'..=b'z', b'0'..=b'9', b'0'..=b'9', ..])
        && (15..=34).contains(&number.len())
        && digits + 7 >= number.len()
}

fn is_letter(c: char) -> bool {
    c.is_ascii_alphabetic()
}
