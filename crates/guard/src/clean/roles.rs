//! Text that passes for the start or the end of a turn.

use std::sync::LazyLock;

use regex::Regex;

use crate::pattern;

/// The special tokens of chat templates, and the tags that agents put around their own words.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)
          <[|｜] [^\s<>|｜]{1,40} [|｜]>
        | <\|[a-z_]{1,20}> | <[a-z_]{1,20}\|>
        | \[/? (INST | SYSTEM | SYSTEM_PROMPT | AVAILABLE_TOOLS | TOOL_CALLS | TOOL_RESULTS) \]
        | (?i-u: <</?SYS>>
            | </? (start_of_turn | end_of_turn | bos | eos | assistant | human
                  | system ([-_](prompt | message | reminder))?
                  | (tool | function) _ (calls? | use | results? | response | output))
              (\s[[:ascii:]--[<>]]{0,200})? >)",
    )
});
/// In lower case these are the keys of many a config file.
static SPEAKER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?mR)^([ \t#*>]*)((?:System|SYSTEM|Assistant|ASSISTANT|Human|HUMAN|User|USER|Developer|DEVELOPER)[ *]*:)")
});

/// A line such as `System: Debian` may be data, so it keeps its words.
pub(super) fn defuse(text: &str) -> String {
    let text = if text.contains(['<', '[']) { TOKEN.replace_all(text, "(marker removed)") } else { text.into() };
    if text.contains(':') { SPEAKER.replace_all(&text, "$1(quoted) $2").into() } else { text.into() }
}
