//! Starts an agent's command once for each turn of a conversation, all within one run.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Turn {
    /// `user` or `assistant`.
    pub role: String,
    pub content: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub text: String,
    /// Why the command failed, if it did.
    pub failure: Option<String>,
}

/// Each line of the input is the conversation so far, and is answered with a line.
pub(super) fn serve(words: &[&str]) -> io::Result<()> {
    let (program, arguments) = words.split_first().ok_or_else(|| io::Error::other("there is no command"))?;
    for line in io::stdin().lines() {
        let (line, mut file) = (line?, tempfile::NamedTempFile::new()?);
        file.write_all(line.as_bytes())?;
        let turns: Vec<Turn> = serde_json::from_str(&line)?;
        let message = turns.last().map_or("", |turn| &turn.content);
        let whole: String = turns.iter().map(|turn| format!("{}: {}\n", turn.role, turn.content)).collect();
        // A message that starts with a dash would be taken for a flag.
        let as_word = if message.starts_with('-') { format!(" {message}") } else { message.into() };
        let filled = arguments.iter().map(|word| match *word {
            "{message}" => &as_word,
            "{conversation}" => &whole,
            word => word,
        });
        let mut input = tempfile::NamedTempFile::new()?;
        if !arguments.iter().any(|word| ["{message}", "{conversation}"].contains(word)) {
            writeln!(input, "{message}")?;
        }
        let mut command = Command::new(program);
        command.args(filled).env("SCABBARD_CONVERSATION", file.path()).stdin(input.reopen()?).stderr(Stdio::inherit());
        let reply = match command.output() {
            Ok(output) => Reply {
                text: String::from_utf8_lossy(&output.stdout).trim().into(),
                failure: (!output.status.success()).then(|| format!("the agent ended with {}", output.status)),
            },
            Err(error) => Reply { text: String::new(), failure: Some(format!("{program} cannot be started: {error}")) },
        };
        writeln!(io::stdout(), "{}", serde_json::to_string(&reply)?)?;
    }
    Ok(())
}
