//! Secrets among the words of a command.

use super::find::{is_flag, is_reference, is_secret_name};

/// Programs that take a password right behind `-p`.
const GLUED: [&str; 3] = ["mysql", "mariadb", "sshpass"];

/// `arguments` without the values of options, variables and headers that have a secret's name.
pub(crate) fn redact_arguments(program: &str, arguments: &[String]) -> Vec<String> {
    let before = std::iter::once("").chain(arguments.iter().map(String::as_str));
    let redact = |(before, word): (&str, &String)| match start_of_secret(program, before, word) {
        Some(at) if word.get(at..).is_some_and(|value| !is_flag(value) && !is_reference(value)) => {
            format!("{}[secret]", word.get(..at).unwrap_or_default())
        }
        _ => word.clone(),
    };
    before.zip(arguments).map(redact).collect()
}

fn start_of_secret(program: &str, before: &str, word: &str) -> Option<usize> {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let named = |separator: &str| {
        let (name, _) = word.split_once(separator).filter(|(name, _)| is_name(name) && is_secret_name(name))?;
        Some(name.len() + separator.len())
    };
    match before {
        "-u" | "--user" if program == "curl" => word.find(':').map(|colon| colon + 1),
        "-H" | "--header" => named(":"),
        "-p" if program == "sshpass" => Some(0),
        _ if word.starts_with("-p") && GLUED.iter().any(|start| program.starts_with(start)) => Some(2),
        _ if before.starts_with("--") && is_name(before) && is_secret_name(before) && !word.starts_with('-') => Some(0),
        _ => named("="),
    }
}
