//! Secrets among the words of a command.

use super::find::{is_flag, is_reference, is_secret_name};

/// Programs that take a password right behind `-p`.
const GLUED: [&str; 3] = ["mysql", "mariadb", "sshpass"];
/// Programs whose words hold headers and JSON.
const WEB: [&str; 5] = ["curl", "wget", "http", "https", "xh"];
/// Of lines that are one word of another, as with `bash -c` or `ssh`.
const DEEPEST: usize = 4;

/// `arguments` without the values of options, variables, fields and headers that have a secret's name.
pub(crate) fn redact_arguments(program: &str, arguments: &[String]) -> Vec<String> {
    redact(program, arguments, DEEPEST)
}

/// Any word may name the program that a wrapper runs.
fn redact(program: &str, words: &[String], depth: usize) -> Vec<String> {
    let (mut program, mut before) = (program, "");
    let mut redacted = Vec::with_capacity(words.len());
    for word in words {
        let parts = start_of_secret(program, before, word).and_then(|at| word.split_at_checked(at));
        let hidden = parts.filter(|(_, value)| !is_flag(value) && !is_reference(value));
        let hidden = hidden.map(|(start, _)| format!("{start}[secret]"));
        // The start of a line can hold another secret, of a kind that only its own words show.
        let word_or_less = hidden.unwrap_or_else(|| word.clone());
        redacted.push(redact_line(&word_or_less, depth).unwrap_or(word_or_less));
        let name = word.rsplit('/').next().unwrap_or_default();
        if WEB.contains(&name) || is_glued(name) || name == "ssh" {
            program = name;
        }
        before = word;
    }
    redacted
}

/// `None` if `line` is one word, or holds no secret.
fn redact_line(line: &str, depth: usize) -> Option<String> {
    let depth = depth.checked_sub(1).filter(|_| line.contains(char::is_whitespace))?;
    let unquoted = || line.split_whitespace().map(|word| word.replace(['"', '\''], "")).collect();
    let (words, is_whole) = shlex::split(line).map_or_else(|| (unquoted(), false), |words| (words, true));
    let mut redacted = redact("", &words, depth);
    let first = words.iter().zip(&redacted).position(|(word, other)| word != other)?;
    // Where the quotes do not close, it is not known where the secret ends.
    redacted.truncate(if is_whole { usize::MAX } else { first + 1 });
    Some(redacted.join(" "))
}

fn is_glued(program: &str) -> bool {
    GLUED.iter().any(|start| program.starts_with(start)) && program.bytes().all(is_in_name)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_".contains(&byte)
}

fn start_of_secret(program: &str, before: &str, word: &str) -> Option<usize> {
    let takes_a_secret = before.starts_with("--")
        && before.bytes().all(is_in_name)
        && is_secret_name(before)
        && !before.starts_with("--no-")
        && !before.ends_with("-stdin");
    match before {
        "-u" | "--user" if program == "curl" => word.find(':').map(|colon| colon + 1),
        "-p" if program == "sshpass" => Some(0),
        _ if word.starts_with("-p") && is_glued(program) => Some(2),
        _ if takes_a_secret && !word.starts_with('-') => Some(0),
        _ => word.match_indices(['=', ':']).find_map(|(at, separator)| {
            let start = word.get(..at)?.trim_end_matches('"');
            let name = start.rsplit(|c| !u8::try_from(c).is_ok_and(is_in_name)).next()?;
            ((separator == "=" || WEB.contains(&program)) && is_secret_name(name)).then_some(at + 1)
        }),
    }
}
