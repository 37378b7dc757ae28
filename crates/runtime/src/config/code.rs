//! Where a tool server's code lies. One with more rights than the agent must not run code that the agent can change.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_sandbox::files::trace;

use super::{ServerSettings, Settings};
use crate::place::{Place, too_wide};
use crate::user::User;

const SCRIPTS: [&str; 11] = ["py", "js", "mjs", "cjs", "ts", "mts", "sh", "rb", "php", "jar", "wasm"];
/// The flags with which a launcher is told where a project's code is.
const PROJECT_FLAGS: [&str; 2] = ["--directory", "--project"];
const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];
/// The programs that fetch a server's package, and so may read from the user's registries.
pub(super) const LAUNCHERS: [&str; 9] = ["npx", "npm", "pnpm", "yarn", "bunx", "deno", "uvx", "uv", "pipx"];
const SUBCOMMANDS: [&str; 6] = ["run", "dlx", "exec", "tool", "start", "x"];
/// What launchers take from the folder that they start in.
const NODE_FILES: [&str; 4] = ["package.json", ".npmrc", "node_modules", "deno.json"];
const PYTHON_FILES: [&str; 3] = ["pyproject.toml", "uv.toml", ".venv"];

impl ServerSettings {
    /// Chooses where the server starts, shows it its code, and keeps that from the agent.
    pub(super) fn place_code(
        &mut self,
        folder: Option<PathBuf>,
        is_chosen: bool,
        base: &Path,
        user: &User,
        place: &Place,
    ) -> Result<(), Problem> {
        let (start, is_launcher) = (folder.as_deref().unwrap_or(base), self.fetches_packages());
        let Settings { read, write, listing, secrets, pass, set, fixed, .. } = &mut self.sandbox;
        let is_outside = |path: &PathBuf| !trace(path).end.starts_with(&place.workspace);
        let has_more = listing.patterns().next().is_some()
            || !(listing.forward.is_empty() && secrets.is_empty() && pass.is_empty() && set.is_empty())
            || read.iter().chain(&*write).any(is_outside);
        let code = code_of(&self.command, start, user);
        if has_more && has_module(&self.command, start) && place.workspace.starts_with(trace(start).end) {
            return Err(Problem::new(format!("the server {} would import files that the agent can write", self.name))
                .hint("name its script in place of -m, or give it a `folder` of its own"));
        }
        let names_a_file = |word: &str| !word.is_empty() && Path::new(word).is_relative() && start.join(word).exists();
        // Launchers and interpreters take code and settings from the folder that they start in.
        let stays_away =
            has_more && !is_chosen && (code.is_empty() || !self.command.iter().any(|word| names_a_file(word)));
        let mut follows_flag = false;
        for word in self.command.iter_mut().skip(1).filter(|_| stays_away && folder.is_some()) {
            let is_path = word.contains(['/', '.']) || !(follows_flag || SUBCOMMANDS.contains(&word.as_str()));
            follows_flag = word.starts_with('-');
            if is_path && names_a_file(word) {
                *word = start.join(&word).components().collect::<PathBuf>().to_string_lossy().into_owned();
            }
        }
        let is_shell = self.command.iter().any(|word| word == "-c") && !code.is_empty();
        let is_needed = is_shell || has_module(&self.command, start);
        self.folder = folder.clone().filter(|_| !stays_away || is_needed).map(|folder| trace(&folder).end);
        read.extend(self.folder.clone().filter(|folder| is_outside(folder) && too_wide(user, folder).is_none()));
        if let Some(folder) = self.folder.as_ref().filter(|folder| has_more && !is_outside(folder)) {
            let is_python = self.command.first().is_some_and(|program| package_of(program).starts_with("uv"));
            let files = if is_python { &PYTHON_FILES[..] } else { &NODE_FILES };
            fixed.extend(files.iter().filter(|_| is_launcher).map(|file| folder.join(file)));
            set.extend(code.is_empty().then(|| ("PYTHONSAFEPATH".into(), "1".into())));
        }
        for path in code {
            for word in self.command.iter_mut().filter(|word| {
                user.resolve(word.as_ref(), start) == path && (folder.is_none() || word.starts_with('~'))
            }) {
                *word = path.to_string_lossy().into_owned();
            }
            let own = folder_of_code(&path, &place.workspace)
                .filter(|own| too_wide(user, own).is_none() && !place.workspace.starts_with(own));
            let is_written = |own: &&Path| write.iter().any(|written| trace(written).end.starts_with(own));
            // A program is shown with its installation, as any run's is.
            let is_program = self.command.first().is_some_and(|program| user.resolve(program.as_ref(), start) == path);
            if !path.starts_with(&place.workspace)
                && !is_program
                && !path.starts_with("/usr")
                && own.is_none_or(|own| !is_written(&own))
            {
                read.push(own.unwrap_or(&path).into());
            }
            let own = own.filter(|own| has_more && !is_written(own));
            if has_more && own.is_none() && path.starts_with(&place.workspace) {
                // The files beside it are the agent's to write.
                set.push(("PYTHONSAFEPATH".into(), "1".into()));
                fixed.extend(
                    Some(place.workspace.join("node_modules"))
                        .filter(|_| path.extension().is_some_and(|ending| ending != "py")),
                );
            }
            fixed.extend(own.map(Into::into).into_iter().chain(Some(path.clone()).filter(|path| path.is_file())));
        }
        read.retain(|path| {
            write.iter().all(|written| !trace(path).end.starts_with(trace(written).end) || path.is_file())
        });
        Ok(())
    }
}

/// The program, the script and the project that a command names, as far as they exist.
pub(super) fn code_of(command: &[String], folder: &Path, user: &User) -> Vec<PathBuf> {
    let is_script =
        |word: &&str| Path::new(word).extension().is_some_and(|ending| SCRIPTS.iter().any(|own| ending == *own));
    let (program, words) = (command.first().map_or("", String::as_str), command.iter().map(String::as_str));
    let of_shell = after(command, &["-c"]).into_iter().flat_map(|line| line.split([' ', '\t', '\n', ';', '"', '\'']));
    let is_interpreter = ["python", "node"].iter().any(|own| package_of(program).starts_with(own));
    let named = [
        Some(program).filter(|program| program.contains('/')),
        words.clone().chain(of_shell).find(|word| is_script(word) && user.resolve(word.as_ref(), folder).exists()),
        words.clone().nth(1).filter(|_| is_interpreter),
        after(command, &PROJECT_FLAGS),
    ];
    let named = named.into_iter().flatten().map(|word| user.resolve(word.as_ref(), folder));
    let mut paths: Vec<_> =
        named.chain(has_module(command, folder).then(|| folder.into())).filter(|path| path.exists()).collect();
    paths.dedup();
    paths
}

/// Whether the command runs a Python module that lies in `folder`.
fn has_module(command: &[String], folder: &Path) -> bool {
    let package = after(command, &["-m"]).and_then(|module| module.split('.').next());
    package.is_some_and(|name| folder.join(name).is_dir() || folder.join(format!("{name}.py")).exists())
}

fn after<'a>(command: &'a [String], flags: &[&str]) -> Option<&'a str> {
    command.iter().map(String::as_str).skip_while(|word| !flags.contains(word)).nth(1)
}

/// The package or the environment that `path` is a part of.
fn folder_of_code<'a>(path: &'a Path, workspace: &Path) -> Option<&'a Path> {
    let own = if path.is_dir() { path } else { path.parent()? };
    let is_package =
        |folder: &&Path| PROJECT_FILES.iter().any(|file| folder.join(file).exists()) && !workspace.starts_with(folder);
    let above = own.parent().filter(|_| ["bin", ".bin", "dist", "build"].iter().any(|name| own.ends_with(name)));
    let is_environment = |folder: &&Path| folder.join("pyvenv.cfg").exists() || folder.ends_with("node_modules");
    Some(own.ancestors().take(3).find(is_package).or(above.filter(is_environment)).unwrap_or(own))
}

/// The last part of a path or a package, without its version.
pub(super) fn package_of(word: &str) -> &str {
    word.rsplit('/').next().and_then(|name| name.split(['@', '=']).next()).unwrap_or(word)
}
