//! Wildcard patterns. They are matched directly, with no compiling, because every start reads a few hundred.

/// Matches one name: `*` stands for any run of characters and `?` for one.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    walk(pattern.chars(), name.chars(), |p| p == '*', |p, c| p == '?' || p == c)
}

/// Matches a `/`-separated path. `**` stands for any number of whole parts.
pub fn path_matches(pattern: &str, path: &str) -> bool {
    parts_match(pattern, path.split('/').filter(|part| !part.is_empty()))
}

/// As [`path_matches`], for a path that is already in parts, which may themselves hold slashes.
pub fn parts_match<'a>(pattern: &str, parts: impl Iterator<Item = &'a str> + Clone) -> bool {
    walk(pattern.split('/').filter(|part| !part.is_empty()), parts, |p| p == "**", name_matches)
}

/// As [`path_matches`], where `other` may be a pattern too: whether every path that it matches is matched.
pub fn path_covers(pattern: &str, other: &str) -> bool {
    let parts = |path| str::split(path, '/').filter(|part| !part.is_empty());
    walk(parts(pattern), parts(other), |p| p == "**", |p, part| part != "**" && name_matches(p, part))
}

/// Matches words one by one, where `**` stands for any number of them. The words may be patterns too.
pub fn words_match<'a>(patterns: &[String], words: impl Iterator<Item = &'a str> + Clone) -> bool {
    walk(patterns.iter(), words, |p| p == "**", |p, word| word != "**" && name_matches(p, word))
}

/// Returns only to the latest star on a mismatch, so the cost stays within pattern length times input length.
fn walk<P: Copy, T: Copy>(
    mut pattern: impl Iterator<Item = P> + Clone,
    mut input: impl Iterator<Item = T> + Clone,
    is_star: impl Fn(P) -> bool,
    fits: impl Fn(P, T) -> bool,
) -> bool {
    let mut retry = None;
    loop {
        let wanted = pattern.next();
        if wanted.is_some_and(&is_star) {
            retry = Some((pattern.clone(), input.clone()));
            continue;
        }
        match (wanted, input.next()) {
            (None, None) => return true,
            (Some(p), Some(t)) if fits(p, t) => continue,
            _ => {}
        }
        let Some((after_star, rest)) = &mut retry else { return false };
        if rest.next().is_none() {
            return false;
        }
        (pattern, input) = (after_star.clone(), rest.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_stay_within_a_part_and_double_stars_cross_them() {
        for (pattern, path, expected) in [
            (".env*", ".env.local", true),
            ("*.pem", "a/b.pem", false),
            ("**/*.pem", "a/b.pem", true),
            ("**/*.pem", "b.pem", true),
            ("a/**", "a", true),
            ("a/**/c", "a/b/b/c", true),
            ("a/**/c", "a/b/c/d", false),
            ("a*b*c", "abxbc", true),
            ("a?c", "ac", false),
        ] {
            assert_eq!(path_matches(pattern, path), expected, "{pattern} on {path}");
        }
    }
}
