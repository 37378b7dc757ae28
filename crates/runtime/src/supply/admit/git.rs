//! Takes a folder out of a git repository. Nothing is checked out, so no hook, filter or submodule can run.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use scabbard_core::Problem;
use scabbard_intake::{Limits, unpack};

use crate::outside;
use crate::user::User;

/// The files come out as they were committed, whatever the repository's attributes say.
const AS_COMMITTED: &str = "* -export-ignore -export-subst -filter -text -eol -ident -working-tree-encoding\n";

pub(super) struct Repository<'a> {
    folder: PathBuf,
    user: &'a User,
    /// The folders that a run can write.
    writable: Vec<PathBuf>,
    pub commit: String,
    pub time: Option<u64>,
}

impl<'a> Repository<'a> {
    /// Fetches one commit into a new `folder`. `revision` is a branch, a tag or a commit.
    pub(super) fn fetch(
        url: &str,
        revision: &str,
        folder: PathBuf,
        (user, writable): (&'a User, Vec<PathBuf>),
    ) -> Result<Self, Problem> {
        if revision.starts_with(['-', '+']) || revision.contains([':', '*']) {
            return Err(Problem::new(format!("`{revision}` is no branch, tag or commit")).hint("write URL#BRANCH"));
        }
        let mut this = Self { folder, user, writable, commit: String::new(), time: None };
        this.git(&["init", "--quiet", "--bare", "--template="])?;
        scabbard_store::replace_file(&this.folder.join("info/attributes"), AS_COMMITTED.as_bytes())?;
        let fetch = |depth| this.git(&["fetch", "--quiet", "--no-tags", "--no-auto-gc", depth, "--", url, revision]);
        // A server of plain files cannot leave out the history.
        fetch("--depth=1")
            .or_else(|problem| if problem.to_string().contains("shallow") { fetch("--quiet") } else { Err(problem) })
            .map_err(|problem| problem.hint("check the URL, and that `git ls-remote` reaches it"))?;
        let line = this.git(&["log", "-1", "--no-show-signature", "--format=%H %ct", "FETCH_HEAD"])?;
        let (commit, time) = line.trim().split_once(' ').unwrap_or_default();
        (this.commit, this.time) = (commit.into(), time.parse().ok());
        Ok(this)
    }

    /// The folders that hold a file of one of these names.
    pub(super) fn folders_with(&self, names: &[&str]) -> Result<Vec<PathBuf>, Problem> {
        let all = self.git(&["ls-tree", "-r", "-z", "--name-only", &self.commit])?;
        let files = all.split('\0').map(Path::new).filter(|path| names.iter().any(|name| path.ends_with(name)));
        Ok(files.filter_map(|file| Some(file.parent()?.into())).collect())
    }

    pub(super) fn export(&self, path: &Path, into: &Path, limits: Limits) -> Result<(), Problem> {
        let (archive, tree) = (self.folder.join("export.tar"), format!("{}:{}", self.commit, path.display()));
        let write = || {
            let mut git = self.command(&["archive", "--format=tar", &tree]).map_err(std::io::Error::other)?;
            let mut child = git.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            // A small repository can hold a tree of any size.
            let mut output = child.stdout.take().ok_or(std::io::ErrorKind::BrokenPipe)?.take(2 * limits.bytes);
            let copied = std::io::copy(&mut output, &mut File::create(&archive)?);
            drop(output);
            let status = child.wait()?;
            copied.and(if status.success() {
                Ok(())
            } else {
                Err(std::io::Error::other("git failed, or it is too large"))
            })
        };
        write()
            .map_err(|error| Problem::new(format!("cannot take `{}` from the repository: {error}", path.display())))?;
        unpack(&archive, into, limits)
    }

    fn git(&self, arguments: &[&str]) -> Result<String, Problem> {
        let output = self.command(arguments)?.output().map_err(|error| Problem::new(format!("git failed: {error}")))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let line = said.lines().find_map(|line| line.strip_prefix("fatal: ")).unwrap_or(said.trim());
            return Err(Problem::new(format!("git failed: {line:.300}")));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    fn command(&self, arguments: &[&str]) -> Result<Command, Problem> {
        let mut git = outside::command(&["git".into()], self.user, &self.writable)?;
        git.args(["-c", "core.hooksPath=/dev/null"]).args(arguments);
        for name in ["GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
            git.env_remove(name);
        }
        git.env("GIT_DIR", &self.folder).env("GIT_ALLOW_PROTOCOL", "https:ssh:file:http:git").env("LC_ALL", "C");
        if !std::io::IsTerminal::is_terminal(&std::io::stdin()) {
            git.env("GIT_TERMINAL_PROMPT", "0");
        }
        git.stdin(Stdio::null());
        Ok(git)
    }
}
