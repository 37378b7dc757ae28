//! Parses single values of settings.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use scabbard_core::Problem;
use scabbard_core::host::HostPattern;
use scabbard_sandbox::Kind;
use scabbard_sandbox::files::trace;

use super::flow::{STDIN, TASK};
use crate::place::too_wide;
use crate::user::User;

/// In MiB.
pub(super) const LARGEST_FILE: u64 = 4;

pub(super) fn parse_kind(text: &str) -> Result<Option<Kind>, Problem> {
    match text {
        "auto" => Ok(None),
        "namespaces" => Ok(Some(Kind::Namespaces)),
        "landlock" => Ok(Some(Kind::Landlock)),
        _ => Err(Problem::new(format!("`{text}` is not a kind of sandbox")).hint("use auto, namespaces or landlock")),
    }
}

/// How an untrusted input is named among a label's sources.
pub(super) fn input(text: &str, path: &Path, workspace: &Path) -> Result<String, Problem> {
    let missing =
        |_| Problem::new(format!("{} does not exist", path.display())).hint("give a file or folder, `task` or `stdin`");
    Ok(match text {
        "task" => TASK.into(),
        "stdin" => STDIN.into(),
        _ => match path.canonicalize().map_err(missing)? {
            real if real == workspace => "the workspace".into(),
            real => real.strip_prefix(workspace).unwrap_or(&real).display().to_string(),
        },
    })
}

pub(super) fn shareable(user: &User, path: PathBuf) -> Result<PathBuf, Problem> {
    let real = path.canonicalize().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            Problem::new(format!("{} does not exist", path.display())).hint("create it, or correct the path")
        }
        _ => Problem::io("find", &path, error).hint("check the path and its permissions"),
    })?;
    match too_wide(user, &real) {
        Some(what) => Err(Problem::new(format!("{} is {what}", real.display()))
            .hint("name the files or folders in it that the run needs")),
        None => Ok(path),
    }
}

/// As in `.gitignore`, a pattern with no slash in it counts at any depth.
pub(super) fn hide_pattern(text: &str, user: &User, base: &Path, workspace: &Path) -> Result<String, Problem> {
    let trimmed = text.trim_end_matches('/');
    if trimmed.is_empty() || trimmed.contains(['[', '{']) && !base.join(trimmed).exists() {
        return Err(Problem::new(format!("`{text}` is not a pattern that can be used"))
            .hint("use `*`, `?` and `**`, and one pattern for each alternative"));
    }
    let anywhere = !trimmed.contains('/') || trimmed.starts_with("**/");
    let path =
        if anywhere { workspace.join("**").join(trimmed) } else { trace(&user.resolve(trimmed.as_ref(), base)).end };
    Ok(path.to_string_lossy().into_owned())
}

/// Reads `NAME@HOST`.
pub(crate) fn parse_secret(text: &str) -> Result<(String, HostPattern), Problem> {
    // The text may be the secret itself, given by mistake, so it is not repeated.
    let shape = || {
        Problem::new("this is not NAME@HOST")
            .hint("name the variable that holds the secret: --secret GITHUB_TOKEN@api.github.com")
    };
    let (name, host) = text.split_once('@').ok_or_else(shape)?;
    let name = variable_name(name).ok().filter(|name| !scabbard_core::secret::is_token(name)).ok_or_else(shape)?;
    Ok((name, secret_host(host)?))
}

pub(super) fn secret_host(text: &str) -> Result<HostPattern, Problem> {
    let every = || Problem::new("a secret cannot go to every host").hint("name the host that it belongs to");
    Some(text.parse::<HostPattern>()?).filter(|hosts| !hosts.covers_every_name()).ok_or_else(every)
}

pub(super) fn variable_name(name: &str) -> Result<String, Problem> {
    let valid =
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && name.starts_with(|c: char| !c.is_ascii_digit());
    let invalid =
        || Problem::new(format!("`{name}` is not the name of a variable")).hint("use letters, digits and `_`");
    valid.then(|| name.into()).ok_or_else(invalid)
}

pub(super) fn resolution(text: &str) -> Result<(HostPattern, SocketAddr), Problem> {
    let shape =
        || Problem::new(format!("`{text}` is not HOST=ADDR:PORT")).hint("for example api.example.com=127.0.0.1:8443");
    let (host, address) = text.split_once('=').ok_or_else(shape)?;
    Ok((host.parse()?, address.parse().map_err(|_| shape())?))
}

pub(crate) fn size(text: &str, least: u64) -> Result<u64, Problem> {
    let hint = "for example 500MiB or 2GB";
    match text.parse::<ByteSize>() {
        Ok(size) if size.as_u64() >= least => Ok(size.as_u64()),
        Ok(_) => Err(Problem::new(format!("`{text}` is less than {}", ByteSize(least))).hint(hint)),
        Err(_) => Err(Problem::new(format!("`{text}` is not a size")).hint(hint)),
    }
}
