//! `completions` and `man`, which are made from the command line's own description.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use scabbard_runtime::Problem;

use crate::arguments::Cli;
use crate::printer;

pub(crate) fn completions(shell: Shell) -> u8 {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "scabbard", &mut script);
    printer::output(&String::from_utf8_lossy(&script));
    0
}

pub(crate) fn man(folder: &Path) -> Result<u8, Problem> {
    let write = || std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    write()
        .map_err(|error| Problem::io("write", folder, error).hint("name a folder such as ~/.local/share/man/man1"))?;
    printer::notice(&format!("wrote scabbard.1, and a page for each command, to {}", folder.display()));
    Ok(0)
}
