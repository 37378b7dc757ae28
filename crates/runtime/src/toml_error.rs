//! Puts what the TOML parser says into the words of someone who wrote the file.

use scabbard_core::Problem;

pub fn explain(error: &toml::de::Error) -> Problem {
    let message = error.message().replace("unknown field", "unknown key").replace("missing field", "missing key");
    match message.split_once(", expected ") {
        Some((what, expected)) if what.starts_with("unknown key") => Problem::new(what).hint(format!("use {expected}")),
        Some((what, "a sequence")) => {
            Problem::new(format!("{what}, expected a list")).hint("put the value in brackets: [\"…\"]")
        }
        _ => Problem::new(message).hint("the file is TOML: text goes in quotes, and lists in brackets"),
    }
}
