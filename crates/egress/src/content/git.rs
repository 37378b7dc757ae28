//! The commands at the start of a git push (gitprotocol-pack, "Reference Update Request"), and those of a fetch.

use scabbard_core::action::{Arguments, argument};

/// One part for each ref. It is empty for the probe that git sends before a large push, and `None` for anything that
/// is not plainly a list of commands, such as a signed push.
pub(super) fn push(mut body: &[u8]) -> Option<Vec<Arguments>> {
    let mut commands = section(&mut body)?;
    commands.retain(|line| !line.starts_with("shallow "));
    let abilities = commands.iter().filter_map(|line| line.split_once('\0')).flat_map(|(_, rest)| rest.split(' '));
    let has_options = abilities.into_iter().any(|ability| ability.trim() == "push-options");
    let options = if has_options { section(&mut body)? } else { Vec::new() };
    if commands.is_empty() && !body.is_empty() {
        return None;
    }
    let part = |line: &&str| {
        let mut words = line.split('\0').next()?.splitn(3, ' ');
        let (old, new, name) = (words.next()?, words.next()?, words.next()?);
        let is_id = |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_none = |id: &str| id.bytes().all(|byte| byte == b'0');
        let is_name = name.starts_with("refs/") && !name.contains("..") && !name.contains(char::is_whitespace);
        let change = match (is_none(old), is_none(new)) {
            (_, true) => "delete",
            (true, _) => "create",
            _ => "update",
        };
        let mut part = Arguments::from([(argument::REF.into(), name.into()), (argument::CHANGE.into(), change.into())]);
        part.extend((!options.is_empty()).then(|| (argument::OPTIONS.into(), options.join(" "))));
        (is_id(old) && is_id(new) && is_name).then_some(part)
    };
    commands.iter().map(part).collect()
}

/// Whether `body` is a request of a fetch, in any version of the protocol, or unless it `is_whole` the start of one.
pub(super) fn is_fetch(mut body: &[u8], is_whole: bool) -> bool {
    let starts = |word: &&str| body.get(4..).is_some_and(|line| line.starts_with(word.as_bytes()));
    if body != b"0000" && !["want ", "command="].iter().any(starts) {
        return false;
    }
    while let Some(digits) = body.split_off(..4) {
        let Some(length) = str::from_utf8(digits).ok().and_then(|digits| usize::from_str_radix(digits, 16).ok()) else {
            return false;
        };
        // The lengths below 4 are marks between sections.
        match body.split_off(..length.saturating_sub(4)) {
            Some(line) if line.len() <= 4096 && !line.trim_ascii_end().iter().any(u8::is_ascii_control) => {}
            line => return line.is_none() && !is_whole,
        }
    }
    body.is_empty() || !is_whole
}

/// The lines up to the next flush.
fn section<'a>(rest: &mut &'a [u8]) -> Option<Vec<&'a str>> {
    let mut lines = Vec::new();
    loop {
        let digits = rest.split_off(..4).filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))?;
        let length = usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        if length == 0 {
            return Some(lines);
        }
        let line = str::from_utf8(rest.split_off(..length.checked_sub(4)?)?).ok()?;
        lines.push(line.strip_suffix('\n').unwrap_or(line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &[&str]) -> Option<Vec<String>> {
        let packet = |line: &&str| match line.replace('Z', &"0".repeat(40)).replace('H', &"a1".repeat(20)) {
            flush if flush.is_empty() => "0000".to_owned(),
            line => format!("{:04x}{line}", line.len() + 4),
        };
        let parts = push(lines.iter().map(packet).collect::<String>().as_bytes())?;
        Some(parts.into_iter().map(|part| part.into_values().collect::<Vec<_>>().join(" ")).collect())
    }

    #[test]
    fn every_ref_of_a_push_is_a_part() {
        let parts = read(&["shallow H", "Z H refs/heads/a\0 atomic", "H H refs/heads/b\n", "H Z refs/tags/c", ""]);
        assert_eq!(parts.unwrap(), ["create refs/heads/a", "update refs/heads/b", "delete refs/tags/c"]);
        let parts = read(&["Z H refs/heads/a\0 push-options", "", "merge_request.create", ""]);
        assert_eq!(parts.unwrap(), ["create merge_request.create refs/heads/a"]);
        assert_eq!(read(&[""]), Some(Vec::new()));
    }

    #[test]
    fn what_is_not_a_list_of_commands_is_unreadable() {
        for lines in [&["push-cert\0 atomic", ""][..], &["Z H refs/heads/a"], &["Z H refs/x/../y", ""], &["", "x"]] {
            assert_eq!(read(lines), None, "{lines:?}");
        }
    }
}
