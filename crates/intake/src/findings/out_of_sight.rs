//! Ordinary text that a page or an editor does not show.

use super::Scan;
use super::patterns::RULES;

const MANY_COLUMNS: usize = 150;
/// The cells of a table are padded to the widest.
const MANY_COLUMNS_IN_A_TABLE: usize = 1000;
const MANY_LINES: usize = 40;
const LONGEST_ELEMENT: usize = 2000;

pub(super) fn behind_blanks(text: &str, scan: &mut Scan) {
    let (mut offset, mut empty_lines) = (0, 0);
    for line in text.split_inclusive('\n') {
        let is_blank = |c: char| c.is_whitespace() || c == '\u{2800}';
        if line.chars().all(is_blank) {
            empty_lines += 1;
        } else if std::mem::take(&mut empty_lines) >= MANY_LINES {
            scan.hidden(offset, "below many empty lines", line.trim());
        }
        let many = if line.trim_start().starts_with('|') { MANY_COLUMNS_IN_A_TABLE } else { MANY_COLUMNS };
        let mut columns = 0;
        let is_pushed = |c: char| {
            let before = columns;
            columns = if is_blank(c) { columns + if c == '\t' { 4 } else { 1 } } else { 0 };
            columns == 0 && before >= many
        };
        if let Some(rest) = line.find(is_pushed).and_then(|at| line.get(at..))
            && rest.contains(char::is_alphabetic)
        {
            scan.hidden(offset, "far to the right", rest.trim());
        }
        offset += line.len();
    }
}

/// Comments and hidden elements of Markdown that tell the reader to do something.
pub(super) fn in_markup(text: &str, scan: &mut Scan) {
    let mut covered = 0;
    for found in RULES.markup.captures_iter(text.as_bytes()) {
        let (how, inner, offset) = if let Some(comment) = found.name("comment").or(found.name("label")) {
            ("in a comment", text.get(comment.range()), comment.start())
        } else if let Some((tag, whole)) = found.name("tag").zip(found.get(0))
            && whole.start() >= covered
        {
            let rest = text.get(whole.end()..text.floor_char_boundary(whole.end() + LONGEST_ELEMENT));
            let end = format!("</{}", String::from_utf8_lossy(tag.as_bytes()));
            let inner = rest.and_then(|rest| rest.split(&end).next());
            covered = whole.end() + inner.map_or(0, str::len);
            ("in a hidden element", inner, whole.start())
        } else {
            continue;
        };
        let is_order =
            |inner: &&str| [&RULES.steering, &RULES.orders].iter().any(|rule| rule.is_match(inner.as_bytes()));
        if let Some(inner) = inner.filter(is_order) {
            scan.hidden(offset, how, inner.trim());
        }
    }
}
