//! How servers read the path of a URL.

use std::collections::BTreeSet;

/// Whether every server would read `path` as the parts that it shows.
pub fn is_plain_path(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    path.starts_with('/')
        && decoded.matches('/').count() == path.matches('/').count()
        && !decoded.contains(['\\', ';', '%', '?', '#'])
        && !decoded.contains(char::is_control)
        && !decoded.contains("//")
        && !decoded.split('/').any(|part| matches!(part, "." | ".."))
}

/// Each path that some server would take `path` for: as it is spelt, with dot segments and doubled slashes resolved,
/// and so without each part's `;` parameters too. A plain path has one.
pub fn readings(path: &str) -> BTreeSet<String> {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let resolved = |cut: &[char]| {
        let mut parts = Vec::new();
        for part in decoded.split(['/', '\\']).filter_map(|part| part.split(cut).next()) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                _ => parts.push(part),
            }
        }
        let end = if decoded.ends_with('/') && !parts.is_empty() { "/" } else { "" };
        format!("/{}{end}", parts.join("/"))
    };
    let others = (!path.is_empty() && !is_plain_path(path)).then(|| [resolved(&[]), resolved(&[';'])]);
    others.into_iter().flatten().chain([decoded.to_string()]).collect()
}
