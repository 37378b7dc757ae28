//! Commands that run outside the sandbox, with the user's full rights.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_sandbox::files::trace;

use crate::user::User;

/// Nothing in the `writable` folders, which a sandbox can change, has a say in what the command does.
pub(crate) fn command(command: &[String], user: &User, writable: &[PathBuf]) -> Result<Command, Problem> {
    let is_writable =
        |path: &Path| trace(path).steps.iter().any(|step| writable.iter().any(|root| step.starts_with(root)));
    let search = std::env::split_paths(user.variable("PATH").unwrap_or_default());
    let search: Vec<_> = search.filter(|folder| folder.is_absolute() && !is_writable(folder)).collect();
    let (name, arguments) = command
        .split_first()
        .ok_or_else(|| Problem::new("the command is empty").hint("give the program and its arguments"))?;
    let program = match name.contains('/') {
        true => Some(user.resolve(name.as_ref(), "/".as_ref())),
        false => search.iter().map(|folder| folder.join(name)).find(|program| program.is_file()),
    };
    let hint = "use a program that lies outside the workspace";
    let program = program.filter(|program| program.is_file());
    let program =
        program.ok_or_else(|| Problem::new(format!("cannot find `{name}` outside the workspace")).hint(hint))?;
    let mut used = arguments.iter().map(Path::new).filter(|path| path.is_absolute()).chain([program.as_path()]);
    if let Some(path) = used.find(|path| is_writable(path)) {
        return Err(Problem::new(format!("{} could be changed by a sandbox", path.display())).hint(hint));
    }
    let mut child = Command::new(&program);
    child.args(arguments).current_dir("/").env("PATH", std::env::join_paths(&search).unwrap_or_default());
    Ok(child)
}

/// Runs a command while a run is going, so it stays away from the terminal. Returns its output if it succeeds in time.
pub(crate) fn output(command: &mut Command, input: &str, within: Duration) -> io::Result<String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (stdin, stdout, input) = (child.stdin.take(), child.stdout.take(), input.to_owned());
    let (send, received) = mpsc::channel();
    let talk = move || {
        // It need not read its input.
        let _ = stdin.map(|mut stdin| stdin.write_all(input.as_bytes()));
        let _ = stdout.map(|stdout| send.send(io::read_to_string(stdout.take(1 << 20))));
    };
    let started = std::time::Instant::now();
    let text = std::thread::Builder::new()
        .spawn(talk)
        .and_then(|_| received.recv_timeout(within).or(Err(io::ErrorKind::TimedOut))?);
    while text.is_ok() && child.try_wait()?.is_none() && started.elapsed() < within {
        std::thread::sleep(Duration::from_millis(2));
    }
    let _ = child.kill();
    let (status, text) = (child.wait()?, text?);
    if status.success() { Ok(text) } else { Err(io::Error::other(format!("it ended with {status}"))) }
}
