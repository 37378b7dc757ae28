//! Masks the secrets in a tree of settings.

use serde_json::Value;

use super::{Placeholders, SecretKind, Swap, find};
use crate::settings::{Change, changes};

/// In a program's state, a shorter value under a secret's name is a word, not a secret.
const SHORTEST: usize = 6;

impl Placeholders {
    /// The changes that mask `tree`, and the secrets that they remove. `known` secrets are swapped under any name.
    pub fn mask_tree(&self, tree: &Value, known: &[Swap]) -> (Vec<Change>, Vec<Swap>) {
        let (mut masked, mut swaps) = (tree.clone(), Vec::new());
        self.mask_value("", &mut masked, SecretKind::Config, known, &mut swaps);
        (changes(tree, &masked), swaps)
    }

    fn mask_value(&self, name: &str, value: &mut Value, kind: SecretKind, known: &[Swap], swaps: &mut Vec<Swap>) {
        // Hosted tool servers take their key as a part of the URL.
        let kind = if name.starts_with("mcp") { SecretKind::Strict } else { kind };
        match value {
            Value::Object(table) => {
                table.iter_mut().for_each(|(key, inner)| self.mask_value(key, inner, kind, known, swaps))
            }
            Value::Array(items) => {
                // In a command line, a flag names the word after it.
                let mut label = name.to_owned();
                for item in items {
                    let flag =
                        item.as_str().filter(|word| word.starts_with('-') && !word.contains('=')).map(String::from);
                    self.mask_value(if flag.is_some() { "" } else { &label }, item, kind, known, swaps);
                    label = flag.unwrap_or_else(|| name.into());
                }
            }
            Value::String(text) => {
                if let Some(swap) = known.iter().find(|swap| swap.real == text.trim()) {
                    text.clone_from(&swap.placeholder);
                } else if text.len() >= SHORTEST
                    && find::is_secret_name(name)
                    && !find::is_reference(find::without_scheme(text))
                {
                    let real = find::without_scheme(text);
                    let swap = Swap { real: real.into(), placeholder: self.of(real) };
                    *text = text.replace(&swap.real, &swap.placeholder);
                    swaps.push(swap);
                } else if text.len() >= SHORTEST {
                    let masked = self.mask("", text, kind, |_| false);
                    *text = masked.text;
                    swaps.extend(masked.swaps);
                }
            }
            _ => {}
        }
    }
}
