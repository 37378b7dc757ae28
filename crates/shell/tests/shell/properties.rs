use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::disk::{asks, has, read};
use crate::tables::destructive;

/// `LINE` takes the command as it is, and `QUOTED` as one word.
const NESTS: [&str; 18] = [
    "true && {\nLINE\n}",
    "ls; (\nLINE\n) | cat",
    "if test -f a; then\nLINE\nfi",
    "for n in 1 2; do (\nLINE\n) done",
    "case $a in b) ;; *)\nLINE\n;; esac",
    "echo \"$(\nLINE\n)\"",
    "v=${u:-$(\nLINE\n)}",
    "cat <(\nLINE\n)",
    "{\nLINE\n} &",
    "bash -c QUOTED",
    "sudo -E env A=1 sh -ec QUOTED",
    "timeout 5 nice zsh -lc QUOTED",
    "eval QUOTED",
    "echo QUOTED | bash",
    "bash <<< QUOTED",
    "flock /tmp/lock -c QUOTED",
    "echo a | xargs sh -c QUOTED",
    "trap QUOTED EXIT",
];
const PIECES: &str = "$ ( ) (( )) { } ${ $( ` ' \" \\ $' << <<- <<< < > >& | & && ; ;; # ~ * ? [ ] [[ ]] = , .. / - -- ! é \
    \u{100005} a 1 EOF if then fi for in do done case esac while function rm -rf cd find -exec xargs sh -c eval git psql \
    printf %s curl env -S read shift local";

fn quoted(text: &str, style: usize) -> String {
    let escaped = |special: &str| {
        text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect::<String>()
    };
    match style {
        0 => format!("'{}'", text.replace('\'', r"'\''")),
        1 => format!("\"{}\"", escaped("\\\"$`")),
        _ => format!("$'{}'", escaped("\\'").replace('\n', "\\n")),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_danger_survives_any_nesting(
        (danger, line) in select(destructive()),
        nests in prop::collection::vec((select(&NESTS[..]), 0..3usize), 1..4),
    ) {
        let line = nests.into_iter().fold(line, |line, (nest, style)| match nest.contains("LINE") {
            true => nest.replace("LINE", &line),
            false => nest.replace("QUOTED", &quoted(&line, style)),
        });
        prop_assert!(has(&line, danger), "{line}");
    }

    #[test]
    fn a_mention_never_asks((_, line) in select(destructive()), style in 0..3usize) {
        for program in ["echo", "git commit -m", "grep -r"] {
            let line = format!("{program} {}", quoted(&line, style));
            prop_assert!(!asks(&line), "{line}");
        }
    }

    #[test]
    fn no_text_panics(
        text in any::<String>(),
        pieces in prop::collection::vec((select(PIECES.split(' ').collect::<Vec<_>>()), select(&["", " ", " ", "\n"][..])), 0..12),
    ) {
        read(&text);
        read(&pieces.into_iter().flat_map(|(piece, gap)| [piece, gap]).collect::<String>());
    }

    #[test]
    fn no_damaged_command_panics((_, line) in select(destructive()), at in 0..60usize, piece in select(PIECES.split(' ').collect::<Vec<_>>())) {
        let (before, after) = line.split_at(line.floor_char_boundary(at));
        read(before);
        read(&format!("{before}{piece}{after}"));
    }
}
