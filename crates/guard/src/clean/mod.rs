//! Removes what a model would read and a person would not see, and what would pass for a turn of the conversation.

mod html;
mod invisible;
mod roles;
mod style;

const MOST_ROUNDS: usize = 8;

/// Removing one thing can join its neighbours into another. A text that keeps doing so was built to, and gives `None`.
pub fn clean(text: &str) -> Option<String> {
    let mut text = text.to_owned();
    for _ in 0..MOST_ROUNDS {
        let next = roles::defuse(&html::strip(&invisible::strip(&text)));
        if next == text {
            return Some(text);
        }
        text = next;
    }
    None
}
