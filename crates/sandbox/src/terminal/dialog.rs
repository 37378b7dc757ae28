//! One question as it is shown, and what the keys do to it.

use std::time::{Duration, Instant};

use scabbard_core::text::printable;
use scabbard_monitor::{Answer, Ask, Span};
use unicode_width::UnicodeWidthChar;

use super::keys::Input;

/// No key counts until the keyboard has been still for this long, so one that was meant for the agent cannot answer.
const STILL: Duration = Duration::from_millis(500);
const MARGIN: usize = 9;
/// Text from the sandbox gets this many lines ahead of the reason. All of it follows below.
const LINES_AHEAD: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Choice {
    Answer(Answer),
    NoToAll,
}

pub(super) struct Dialog {
    pub ask: Ask,
    /// How many more asks are waiting.
    pub others: usize,
    chosen: Option<u8>,
    scrolled: usize,
    still_since: Instant,
    /// The lines of the text, and the width that they were made for.
    text: (Vec<String>, usize),
}

impl Dialog {
    pub(super) fn new(ask: Ask, now: Instant) -> Self {
        Self { ask, others: 0, chosen: None, scrolled: 0, still_since: now, text: Default::default() }
    }

    pub(super) fn press(&mut self, input: &Input, now: Instant) -> Option<Choice> {
        let choices = self.choices();
        let mut numbers = choices.iter().map(|(number, ..)| *number);
        match input {
            Input::Reply(_) => {}
            Input::PageUp => self.scrolled = self.scrolled.saturating_sub(10),
            Input::PageDown => self.scrolled += 10,
            Input::Digit(digit) if self.is_ready(now) && numbers.any(|number| number == *digit) => {
                self.chosen = Some(*digit)
            }
            Input::Down if self.is_ready(now) => self.chosen = numbers.find(|n| Some(*n) > self.chosen).or(self.chosen),
            Input::Up if self.is_ready(now) => {
                self.chosen = numbers.rfind(|n| self.chosen.is_none_or(|chosen| *n < chosen)).or(self.chosen);
            }
            Input::Interrupt if self.is_ready(now) => return Some(Choice::Answer(Answer::No)),
            Input::Enter if self.chosen.is_some() => {
                return choices.iter().find(|(number, ..)| Some(*number) == self.chosen).map(|(_, choice, _)| *choice);
            }
            _ => (self.chosen, self.still_since) = (None, now),
        }
        None
    }

    /// The whole screen, a line each.
    pub(super) fn draw(&mut self, (rows, columns): (u16, u16), now: Instant) -> Vec<String> {
        let columns = usize::from(columns);
        if self.text.1 != columns {
            self.text = (self.text(columns), columns);
        }
        let mut foot = vec![String::new()];
        foot.extend(self.choices().iter().map(|(number, _, words)| match self.chosen == Some(*number) {
            true => format!(" \x1b[7m❯ {number}  {words} \x1b[0m"),
            false => format!("   {number}  {words}"),
        }));
        let help = if self.is_ready(now) { "Choose with a number or the arrows, then press Enter." } else { "…" };
        foot.extend([String::new(), format!(" {help}")]);
        let (text, room) = (&self.text.0, usize::from(rows).saturating_sub(foot.len() + 2).max(1));
        self.scrolled = self.scrolled.min(text.len().saturating_sub(room));
        let (above, below) = (self.scrolled, text.len().saturating_sub(self.scrolled + room));
        if let Some(first) = foot.first_mut().filter(|_| above + below > 0) {
            *first = format!(" \x1b[1m{above} lines above and {below} below: Page Up and Page Down show them\x1b[0m");
        }
        let waiting = if self.others > 0 { format!(", and {} more waiting", self.others) } else { String::new() };
        let title = format!(" Scabbard asks you (ask {}{waiting})", self.ask.id);
        let head = [format!("\x1b[1;7m{title:columns$.columns$}\x1b[0m"), String::new()];
        head.into_iter().chain(text.iter().skip(self.scrolled).take(room).cloned()).chain(foot).collect()
    }

    fn is_ready(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.still_since) >= STILL
    }

    /// A choice keeps its number when others are left out.
    fn choices(&self) -> Vec<(u8, Choice, String)> {
        let spans = (1..).zip([Span::Once, Span::Run, Span::Always]).filter(|(_, span)| self.ask.spans.contains(span));
        let spans = spans.filter(|_| self.ask.approvers.is_empty());
        let yes = |(number, span): (u8, Span)| {
            (number, Choice::Answer(Answer::Yes(Some(span))), format!("Yes, {}", span.words()))
        };
        let mut choices: Vec<_> = spans.map(yes).collect();
        let no = if self.ask.is_offer() { "No, and do not offer it again" } else { "No" };
        choices.push((4, Choice::Answer(Answer::No), no.into()));
        choices.push((5, Choice::Answer(Answer::Stop), "No, and stop the run".into()));
        choices.extend((self.others > 0).then(|| (6, Choice::NoToAll, "No to all that are waiting".into())));
        choices
    }

    fn text(&self, columns: usize) -> Vec<String> {
        let (mut lines, mut rest) = (Vec::new(), Vec::new());
        for (label, text) in self.ask.rows() {
            let mut wrapped = wrap(&text, columns.saturating_sub(MARGIN + 2).max(8));
            if wrapped.len() > LINES_AHEAD && label != "details" {
                rest.extend(labelled(label, &wrapped));
                wrapped.truncate(LINES_AHEAD);
                wrapped.push("… (all of it is below)".into());
            }
            lines.extend(labelled(label, &wrapped));
        }
        [lines, rest].concat()
    }
}

/// Only Scabbard's own words ever stand in the margin.
fn labelled(label: &str, lines: &[String]) -> impl Iterator<Item = String> {
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    labels.zip(lines).map(|(label, line)| format!(" \x1b[1m{label:MARGIN$}\x1b[0m{line}"))
}

/// Every character takes up room, and none is obeyed.
fn wrap(text: &str, columns: usize) -> Vec<String> {
    let visible =
        |c: char| if c.width().is_some_and(|width| width > 0) { c.to_string() } else { c.escape_unicode().to_string() };
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
    for word in printable(text).chars().map(visible).collect::<String>().split_inclusive(' ') {
        let size: usize = word.trim_end().chars().filter_map(UnicodeWidthChar::width).sum();
        for (place, c) in word.chars().enumerate() {
            let width = c.width().unwrap_or(1);
            if used + width > columns || (place == 0 && used + size > columns && size <= columns / 2) {
                (_, used) = (lines.push(std::mem::take(&mut line)), 0);
            }
            line.push(c);
            used += width;
        }
    }
    lines.into_iter().chain([line]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dialog(resource: &str, now: Instant) -> Dialog {
        let (id, run, time, action, details, rules, sources, covers) = Default::default();
        let (resource, reasons, spans) = (resource.into(), vec!["the reason".into()], vec![Span::Once]);
        Dialog::new(
            Ask {
                id,
                run,
                time,
                action,
                resource,
                details,
                rules,
                reasons,
                sources,
                covers,
                spans,
                approvers: Vec::new(),
                arguments: Vec::new(),
            },
            now,
        )
    }

    #[test]
    fn someone_who_goes_on_typing_answers_nothing() {
        let start = Instant::now();
        let mut dialog = dialog("GET a.test/", start);
        let at = |step: u32| start + STILL / 2 * step;
        let keys = [Input::Digit(1), Input::Enter, Input::Down, Input::Enter];
        assert!((1..40).zip(keys.iter().cycle()).all(|(step, key)| dialog.press(key, at(step)).is_none()));
        assert_eq!(dialog.press(&Input::Enter, at(50)), None, "there is no default");
        assert_eq!(dialog.press(&Input::Digit(3), at(60)).or(dialog.press(&Input::Enter, at(60))), None, "not offered");
        assert_eq!(dialog.press(&Input::Digit(1), at(70)), None);
        assert_eq!(dialog.press(&Input::Enter, at(70)), Some(Choice::Answer(Answer::Yes(Some(Span::Once)))));
    }

    #[test]
    fn long_or_hostile_text_hides_neither_the_reason_nor_the_choices() {
        let now = Instant::now();
        let lines = dialog(&format!("GET a.test/\x1b[2J\u{202e}\u{301}{}", "界".repeat(5000)), now).draw((24, 60), now);
        let screen = lines.join("\n");
        assert_eq!(lines.len(), 24);
        assert!(screen.contains(r"a.test/\u{1b}[2J\u{202e}\u{301}界") && screen.contains("the reason"), "{screen}");
        assert!(screen.contains("Yes, once") && screen.contains("Page Down"), "{screen}");
    }
}
