//! Shell patterns. A group such as `!(a|b)` is taken for `*`, which errs toward matching.

pub(crate) fn is_special(c: char) -> bool {
    matches!(c, '*' | '?' | '[' | '(')
}

/// Returns only to the latest star on a mismatch, so the cost stays within pattern length times text length.
pub(crate) fn matches(mut pattern: &str, text: &str) -> bool {
    let mut text = text.chars();
    let mut retry = None;
    loop {
        if let Some(after) = after_star(pattern) {
            pattern = after;
            retry = Some((after, text.clone()));
            continue;
        }
        match text.next() {
            None if pattern.is_empty() => return true,
            Some(c) if let Some(after) = after_one(pattern, c) => pattern = after,
            _ => {
                let Some((after, rest)) = &mut retry else { return false };
                if rest.next().is_none() {
                    return false;
                }
                (pattern, text) = (after, rest.clone());
            }
        }
    }
}

/// As the shell matches a file name: a leading dot must be spelt out.
pub(crate) fn matches_name(pattern: &str, name: &str) -> bool {
    let may_be_hidden = pattern.starts_with('.') || pattern.contains("(.") || pattern.contains("|.");
    pattern == name || ((may_be_hidden || !name.starts_with('.')) && matches(pattern, name))
}

/// Whether it matches names whatever they are, as `*` does.
pub(crate) fn matches_all(pattern: &str) -> bool {
    !pattern.contains("@(") && ["src", "Zq9.x_7"].iter().all(|name| matches(pattern, name))
}

fn after_star(pattern: &str) -> Option<&str> {
    let group = pattern.strip_prefix(['!', '@', '?', '+', '*']).and_then(|rest| rest.strip_prefix('('));
    group.and_then(|group| after(group, ")")).or_else(|| pattern.strip_prefix('*'))
}

/// What follows `end`, which is looked for only nearby so that a step's cost is bounded.
fn after<'a>(text: &'a str, end: &str) -> Option<&'a str> {
    let at = text.get(..text.floor_char_boundary(128))?.find(end)?;
    text.get(at + end.len()..)
}

fn after_one(pattern: &str, c: char) -> Option<&str> {
    let mut rest = pattern.chars();
    let fits = match rest.next()? {
        '?' => true,
        '\\' => rest.next() == Some(c),
        '[' if let Some((fits, after)) = class(rest.as_str(), c) => return fits.then_some(after),
        wanted => wanted == c,
    };
    fits.then_some(rest.as_str())
}

fn class(text: &str, c: char) -> Option<(bool, &str)> {
    let members = text.strip_prefix(['!', '^']).unwrap_or(text);
    if members.starts_with("[:") {
        return Some((true, after(after(members, ":]")?, "]")?));
    }
    let rest = after(members.strip_prefix(']').unwrap_or(members), "]")?;
    let mut chars = members.get(..members.len() - rest.len() - 1)?.chars();
    let mut is_member = false;
    while let Some(low) = chars.next() {
        let high = if chars.as_str().len() > 1 && chars.as_str().starts_with('-') { chars.nth(1)? } else { low };
        is_member |= (low..=high).contains(&c);
    }
    Some((is_member == (members.len() == text.len()), rest))
}
