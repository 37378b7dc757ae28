//! Checks the machine, and says how to mend what is missing.

use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::policy::Policy;
use scabbard_sandbox::Kind;
use scabbard_sandbox::probe::{self, Obstacle};

use crate::agent::Profile;
use crate::config::{Options, Settings};
use crate::launch::LIMITS as LANDLOCK_LIMITS;
use crate::place::Place;
use crate::user::User;

const ENOUGH_WATCHES: u64 = 50_000;

#[derive(Debug)]
#[non_exhaustive]
pub struct Check {
    pub name: &'static str,
    pub health: Health,
    pub finding: String,
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Good,
    /// Runs work, with something weaker or missing.
    Limited,
    Broken,
}

pub fn doctor() -> Vec<Check> {
    let mut checks = if probe::check_linux().is_ok() { vec![sandbox(), limits(), watches()] } else { vec![no_linux()] };
    match User::current() {
        Ok(user) => checks.extend([settle("state", state(&user)), settle("settings", settings(&user)), agents(&user)]),
        Err(problem) => checks.push(settle("state", Err(problem))),
    }
    checks
}

fn sandbox() -> Check {
    let obstacles = probe::obstacles();
    let tried = probe::try_sandbox(Kind::Namespaces);
    if tried.is_ok() && !obstacles.contains(&Obstacle::OldKernel) {
        return good("sandbox", format!("namespaces and seccomp work on Linux {}", probe::kernel_release()));
    }
    let program = std::env::current_exe().unwrap_or_default();
    let fixes: Vec<_> = obstacles.into_iter().map(|obstacle| fix_for(obstacle, &program)).collect();
    let finding: Option<String> = tried.err().and_then(|problem| problem.to_string().lines().next().map(Into::into));
    let fallback = "allow unprivileged user namespaces in your kernel's or security module's settings";
    let fix = Some(if fixes.is_empty() { fallback.into() } else { fixes.join("\n") });
    let finding = finding.unwrap_or("the kernel is too old".into());
    let (health, rest) = match probe::try_sandbox(Kind::Landlock) {
        Ok(()) if needs_namespaces() => (Health::Broken, "the settings here allow no weaker sandbox".into()),
        Ok(()) => (Health::Limited, format!("runs get the weaker Landlock sandbox: {LANDLOCK_LIMITS}")),
        Err(problem) => (Health::Broken, format!("nor does Landlock work ({})", problem.in_short())),
    };
    Check { name: "sandbox", health, finding: format!("{finding}; {rest}"), fix }
}

fn no_linux() -> Check {
    let finding = "a sandbox needs Linux".into();
    Check { name: "sandbox", health: Health::Broken, finding, fix: Some(probe::USE_LINUX.into()) }
}

fn fix_for(obstacle: Obstacle, program: &Path) -> String {
    let setting =
        |line| format!("run: echo '{line}' | sudo tee /etc/sysctl.d/60-scabbard.conf && sudo sysctl --system");
    match obstacle {
        Obstacle::OldKernel => "use Linux 5.14 or later".into(),
        Obstacle::CloneSwitchedOff => setting("kernel.unprivileged_userns_clone = 1"),
        Obstacle::NoNamespaces => setting("user.max_user_namespaces = 15000"),
        Obstacle::Container => "in Docker, start the container with --security-opt seccomp=unconfined \
             --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
            .into(),
        Obstacle::AppArmor => format!(
            "AppArmor restricts user namespaces. Save this as /etc/apparmor.d/scabbard:\n\n\
             abi <abi/4.0>,\ninclude <tunables/global>\nprofile scabbard {program:?} flags=(unconfined) {{\n  userns,\n}}\n\n\
             then run: sudo apparmor_parser -r /etc/apparmor.d/scabbard"
        ),
    }
}

fn limits() -> Check {
    if probe::has_cgroups() {
        return good("limits", "a cgroup enforces --max-memory and --max-procs".into());
    }
    let fix = "start Scabbard with: systemd-run --user --scope -p Delegate=yes scabbard run …";
    limited("limits", "no cgroup is delegated to you, so --max-memory and --max-procs are a best effort".into(), fix)
}

fn watches() -> Check {
    match probe::watch_limit().unwrap_or(0) {
        limit @ ENOUGH_WATCHES.. => good("watches", format!("up to {limit} folders can be watched")),
        limit => {
            let finding = format!("only {limit} folders can be watched, so a large workspace is guarded more slowly");
            limited("watches", finding, "run: sudo sysctl fs.inotify.max_user_watches=524288")
        }
    }
}

fn state(user: &User) -> Result<String, Problem> {
    let state = user.state()?;
    scabbard_store::Reader::open(&state)?;
    Ok(format!("the ledger is in {}", state.root().display()))
}

fn needs_namespaces() -> bool {
    let load = |user: User| Settings::load(&Options::default(), &user, &Place::current(&user)?, &user.state()?);
    User::current().and_then(load).is_ok_and(|settings| settings.kind == Some(Kind::Namespaces))
}

fn settings(user: &User) -> Result<String, Problem> {
    let Ok(place) = Place::current(user) else { return Ok("not checked: this folder is no workspace".into()) };
    let settings = Settings::load(&Options::default(), user, &place, &user.state()?)?;
    Policy::new(&settings.policies)?;
    Ok(settings.notices.into_iter().next().unwrap_or("the config files and policies are valid".into()))
}

fn agents(user: &User) -> Check {
    let search: Vec<_> = std::env::split_paths(user.variable("PATH").unwrap_or_default()).collect();
    let found: Vec<_> =
        Profile::built_in().filter(|name| search.iter().any(|folder| folder.join(name).is_file())).collect();
    good(
        "agents",
        if found.is_empty() { "none with a profile is on PATH; any command can run".into() } else { found.join(", ") },
    )
}

fn settle(name: &'static str, result: Result<String, Problem>) -> Check {
    result.map_or_else(
        |problem| Check { name, health: Health::Broken, finding: problem.to_string(), fix: None },
        |found| good(name, found),
    )
}

fn good(name: &'static str, finding: String) -> Check {
    Check { name, health: Health::Good, finding, fix: None }
}

fn limited(name: &'static str, finding: String, fix: &str) -> Check {
    Check { name, health: Health::Limited, finding, fix: Some(fix.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_apparmor_profile_names_this_binary_and_grants_namespaces() {
        let fix = fix_for(Obstacle::AppArmor, "/home/a b/scabbard".as_ref());
        assert!(fix.contains("profile scabbard \"/home/a b/scabbard\" flags=(unconfined) {\n  userns,\n}"), "{fix}");
    }
}
