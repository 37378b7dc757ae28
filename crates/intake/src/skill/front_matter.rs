//! The front matter of a Markdown file, as people write it.

use scabbard_core::Problem;
use serde_json::Value;

use super::yaml;

const LARGEST: usize = 64 << 10;
/// Taking one of these for plain text would hide what it asks for.
const STRUCTURED: [&str; 3] = ["allowed-tools", "hooks", "metadata"];

/// The front matter, which is null if there is none, and the rest.
pub(super) fn split(text: &str) -> Result<(Value, &str), Problem> {
    if text.trim_start().strip_prefix("---\r").is_some_and(|rest| !rest.starts_with('\n')) {
        return Err(Problem::new("its lines end in a carriage return alone").hint("save it with LF or CRLF"));
    }
    let mut lines = text.trim_start().split_inclusive('\n');
    let Some(first) = lines.next().filter(|line| matches!(line.trim_end(), "---" | "---yaml")) else {
        return Ok((Value::Null, text));
    };
    let bad = |reason: &str| Problem::new(format!("cannot read its front matter: {reason}"));
    let inner: Vec<_> = lines.by_ref().take_while(|line| line.trim_end() != "---").collect();
    let length: usize = inner.iter().map(|line| line.len()).sum();
    let rest = text.trim_start().get(first.len() + length..).unwrap_or_default();
    let body = rest.strip_prefix("---").ok_or_else(|| bad("it has no end").hint("close it with a line of ---"))?;
    if length > LARGEST {
        return Err(bad("it is larger than the limit of 64 KiB").hint("move long text below it"));
    }
    // The empty line stands for the first, so that errors give the lines of the file.
    let front = yaml::parse(&format!("\n{}", inner.concat()))
        .or_else(|error| yaml::parse(&quote_loose_values(&inner)).map_err(|_| error))
        .map_err(|error| bad(&error).hint("write it as YAML, and put quotes around a value with punctuation"))?;
    if front.is_object() || front.is_null() {
        Ok((front, body))
    } else {
        Err(bad("it has no keys").hint("write lines such as `name: notes`"))
    }
}

/// Clients accept `description: Use when: asked`, which is not YAML.
fn quote_loose_values(lines: &[&str]) -> String {
    let blocks = lines.chunk_by(|_, next| next.starts_with(char::is_whitespace)).map(<[&str]>::concat);
    let mend = |block: &str| {
        let (key, value) = block.split_once(':')?;
        let is_word = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        let start = value.lines().next()?.trim_start();
        let is_text = !STRUCTURED.contains(&key) || key == "allowed-tools" && start.starts_with(char::is_alphabetic);
        let text = value.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        (is_word && is_text && yaml::parse(block).is_err()).then(|| format!("{key}: {}\n", Value::from(text.trim())))
    };
    blocks.map(|block| mend(&block).unwrap_or(block)).collect()
}
