use std::process::Command;

use proptest::prelude::*;
use scabbard_core::gitconfig::{parse, render};

/// Each entry as `git config --list --null` prints it. Versions of git differ on tabs inside values.
fn by_git(text: &str) -> Option<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let listing = Command::new("git").args(["config", "--list", "--null", "--file"]).arg(file.path()).output().unwrap();
    listing.status.success().then(|| String::from_utf8(listing.stdout).unwrap().replace('\t', " "))
}

fn by_us(text: &str) -> Option<String> {
    let line = |entry: &scabbard_core::gitconfig::Entry| {
        format!("{}{}\0", entry.key(), entry.value.as_ref().map(|value| format!("\n{value}")).unwrap_or_default())
    };
    Some(parse(text)?.iter().map(line).collect::<String>().replace('\t', " "))
}

#[test]
fn an_ordinary_file_is_read_as_git_reads_it() {
    let text = "\u{feff}# mine\r\n[Core]\r\n\tBare\r\n[remote \"A b\"] url = \"x;y\" z\\\r\n  w ; note\r\n[a.B]\nc=\n";
    assert_eq!(by_us(text).unwrap(), by_git(text).unwrap());
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn whatever_is_accepted_means_the_same_to_git(
        pieces in prop::collection::vec(prop::sample::select(vec![
            "\n", "\n", "\r\n", "\r", " ", "\t", "k = ", "k", "=", "v", "\"", "\\", "\\\n", "\\n", "\\\"", "#", ";",
            "[core]", "[a \"b\"]", "[a.B]", "[a \"", "\"]", "[", "]", "é",
        ]), 0..10),
    ) {
        let text = format!("[s]\nk = {}", pieces.concat());
        if let Some(entries) = parse(&text) {
            prop_assert_eq!(by_us(&text), by_git(&text));
            prop_assert_eq!(parse(&render(&entries)), Some(entries));
        }
    }
}
