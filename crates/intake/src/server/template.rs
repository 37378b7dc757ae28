//! Text of a package with gaps for the user's values.
//!
//! The settings that it becomes expand `${NAME}` from the user's environment, so the package must not be able to spell
//! that: not in one piece, and not across two.

use scabbard_core::text::is_hidden;

/// Each gap may copy a long value.
const MOST_GAPS: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Template(pub Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Piece {
    Text(Plain),
    Input(String),
    Home,
    /// Where the bundle lies.
    Folder,
}

/// Text that names no variable and hides nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Plain(String);

impl Plain {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Piece {
    pub(super) fn text(text: &str) -> Result<Self, String> {
        if text.contains("${") {
            Err(format!("`{text:.80}` names a variable that it does not declare"))
        } else if text.chars().any(is_hidden) {
            Err(format!("`{text:.80}` holds hidden characters"))
        } else {
            Ok(Self::Text(Plain(text.into())))
        }
    }
}

impl Template {
    pub(super) fn text(text: &str) -> Result<Self, String> {
        Ok(Self(vec![Piece::text(text)?]))
    }

    /// `gap` gets each name in braces and whether `$` comes before it, and gives what stands there, if it is a gap.
    pub(super) fn parse(
        text: &str,
        mut gap: impl FnMut(&str, bool) -> Result<Option<Vec<Piece>>, String>,
    ) -> Result<Self, String> {
        if text.matches('{').count() > MOST_GAPS {
            return Err(format!("`{text:.80}` has more than the limit of {MOST_GAPS} braces"));
        }
        let (mut pieces, mut parts) = (Vec::new(), text.split('{'));
        let mut plain = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let named = part.split_once('}');
            let filling = named.map(|(name, _)| gap(name, plain.ends_with('$'))).transpose()?.flatten();
            if let Some((filling, (_, rest))) = filling.zip(named) {
                pieces.push(Piece::text(plain.strip_suffix('$').unwrap_or(&plain))?);
                pieces.extend(filling);
                plain = rest.into();
            } else {
                plain.push('{');
                plain += part;
            }
        }
        pieces.push(Piece::text(&plain)?);
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.0.is_empty()));
        Ok(Self(pieces))
    }

    /// The input that is all of it.
    pub(super) fn only_input(&self) -> Option<&str> {
        match self.0.as_slice() {
            [Piece::Input(name)] => Some(name),
            _ => None,
        }
    }
}

/// Adds `next` unless the seam would make a variable, or unmake one.
pub(super) fn append(text: &mut String, next: &str) -> Result<(), String> {
    if text.ends_with('$') && (next.starts_with('{') || next.starts_with("${")) {
        return Err("its pieces join to name a variable that it does not declare".into());
    }
    *text += next;
    Ok(())
}
