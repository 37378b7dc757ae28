//! Mutated command lines.

use std::process::{Command, Stdio};

use scabbard_fuzz::Target;

use crate::disk::read;
use crate::tables::table;

/// Has bash print the name of each program that a line calls. It can find none, may write no file, keeps only harmless
/// builtins, and is held to a little time and memory.
const DRY_RUN: &str = r#"
exec 9>&1 >/dev/null 2>&1
command_not_found_handle() { echo "$1" >&9; }
ulimit -t 2 -v 500000 -c 0 || exit
readonly FUNCNEST=3 PATH=/dev/null
set -r
enable -n . alias bg bind builtin cd command compgen complete disown exec fc fg hash history jobs kill mapfile popd pushd \
  read readarray set shopt source suspend trap ulimit umask unset wait eval enable || exit
echo ready >&9
"#;

/// The tables are only ever read, never run.
#[test]
fn command_lines() {
    let tables = [include_str!("../data/everyday.txt"), include_str!("../data/destructive.txt")];
    let seeds = tables.into_iter().chain([include_str!("../data/unresolved.txt")]).flat_map(table);
    Target::new("shell-lines", 2000).seeds(seeds.map(|(_, line)| line)).run_text(|line| {
        let commands = read(line);
        for command in &commands {
            assert!(command.dangers.iter().all(|danger| scabbard_shell::DANGERS.contains(danger)));
            assert!(command.writes.iter().chain(&command.reads).all(|path| path.is_absolute()));
            assert!(!command.is_whole || command.unresolved.is_none());
        }
        let is_resolved = commands.iter().all(|command| command.unresolved.is_none());
        // A here-document would take in whatever follows.
        if is_resolved && !line.replace("\\\n", "").contains("<<") {
            let longer = read(&format!("{line}\n\nlast-one"));
            assert!(
                longer.iter().any(|it| it.program == "last-one" || it.unresolved.is_some()),
                "the next line is lost"
            );
        }
        !matches!(&commands[..], [only] if only.program.is_empty() && only.unresolved.is_some())
    });
}

/// The programs in these seeds are `m1` to `m9`, which do not exist.
#[test]
fn what_bash_would_run_is_found() {
    Target::new("shell-against-bash", 600).longest(300).run_text(|line| {
        let commands = read(line);
        let may_be_endless =
            ["while", "until", "for((", "coproc"].iter().any(|it| line.replace([' ', '\t'], "").contains(it));
        if may_be_endless || line.contains('/') || commands.iter().any(|command| command.unresolved.is_some()) {
            return false;
        }
        let mut bash = Command::new("bash");
        bash.args(["--norc", "-c", &format!("{DRY_RUN}{line}")]).env_clear().current_dir(std::env::temp_dir());
        let called = String::from_utf8_lossy(&bash.stdin(Stdio::null()).output().unwrap().stdout).into_owned();
        let called = called.strip_prefix("ready\n").unwrap().split('\n');
        let called = Vec::from_iter(called.filter(|name| matches!(name.as_bytes(), [b'm', b'1'..=b'9'])));
        for name in &called {
            assert!(commands.iter().any(|command| command.program == *name), "bash runs {name}");
        }
        !called.is_empty()
    });
}
