//! The project's remote on a forge.

use scabbard_core::host::{Endpoint, WebUrl};
use scabbard_core::plan::Step;
use scabbard_core::{Problem, gitconfig};
use scabbard_egress::Remote;
use scabbard_store::{State, replace_file};

use crate::place::Place;
use crate::user::{User, read_text};

/// In a project's state, the remote that a run with untrusted input chose.
const CHANGED: &str = "changed-remote";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub remote: Remote,
    /// If it is reached by SSH: the beginning of its URL, and the port.
    pub ssh: Option<(String, u16)>,
}

impl Origin {
    /// The remote `origin`, or else the first.
    pub(crate) fn of(place: &Place) -> Option<Self> {
        let entries = gitconfig::parse(&read_text(&place.repository.as_ref()?.common_dir.join("config"), 4).ok()?)?;
        let urls = entries.iter().filter(|entry| entry.section == "remote" && entry.name == "url");
        Self::parse(urls.min_by_key(|entry| entry.subsection.as_deref() != Some("origin"))?.value.as_deref()?)
    }

    fn parse(url: &str) -> Option<Self> {
        let (web, path, ssh) = if let Some(url) = WebUrl::parse(url) {
            (url.tls.then_some(url.endpoint)?, url.path, None)
        } else {
            let long = url.strip_prefix("ssh://").map(|rest| rest.split_once('/'));
            let (authority, path) =
                long.unwrap_or_else(|| url.split_once(':').filter(|(_, path)| !path.starts_with('/')))?;
            let Endpoint { host, port } = Endpoint::parse(authority.rsplit('@').next()?, 22).ok()?;
            // A name without a dot is an alias in the user's SSH settings.
            let name = Some(host.bare()).filter(|name| name.contains('.'))?.replace("ssh.github.com", "github.com");
            (Endpoint::parse(&name, 443).ok()?, path.into(), Some((url.strip_suffix(path)?.into(), port)))
        };
        let path = path.trim_matches('/');
        let repository = path.strip_suffix(".git").unwrap_or(path);
        let is_name = |part: &str| {
            !part.trim_matches('.').is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_forge = repository.contains('/')
            && repository.split('/').all(is_name)
            && web.host.address().is_none()
            && !web.host.is_loopback();
        is_forge.then(|| Self { remote: Remote { web, repository: repository.into() }, ssh })
    }

    /// Call this after a run with untrusted input. If the remote is no longer what it was `before`, `--grant pr` will
    /// not follow it until a person names it. Returns what they should know.
    pub(crate) fn note_change(before: Option<&Self>, place: &Place, state: &State) -> Result<Option<String>, Problem> {
        let Some(name) =
            Self::of(place).map(|now| now.name()).filter(|now| before.is_none_or(|old| old.name() != *now))
        else {
            return Ok(None);
        };
        replace_file(&state.project(&place.workspace).join(CHANGED), format!("v1 {name}\n").as_bytes())?;
        Ok(Some(format!("the project's remote now points at {name}; check that before you push")))
    }

    /// Refuses a remote that is not the one `named`, or else one that a run chose.
    pub(crate) fn confirm(&self, named: Option<&str>, place: &Place) -> Result<(), Problem> {
        let (name, note) = (self.name(), User::current()?.state()?.project(&place.workspace).join(CHANGED));
        let hint = format!("if that is right, use --grant pr={name}; if not, mend it with `git remote set-url`");
        match named {
            Some(named) if named.eq_ignore_ascii_case(&name) => {
                let _ = std::fs::remove_file(note);
                Ok(())
            }
            Some(_) => Err(Problem::new(format!("the project's remote is {name}")).hint(hint)),
            None if read_text(&note, 1).is_ok_and(|text| text.trim() == format!("v1 {name}")) => {
                Err(Problem::new(format!("the remote came to be {name} during a run with untrusted input")).hint(hint))
            }
            None => Ok(()),
        }
    }

    fn name(&self) -> String {
        format!("{}/{}", self.remote.web, self.remote.repository)
    }

    /// What `--grant pr` stands for.
    pub(crate) fn pull_request(&self) -> Result<Vec<Step>, Problem> {
        let Remote { web, repository } = &self.remote;
        let push = ["", ".git"]
            .map(|ending| format!("POST {web}/{repository}{ending}/git-receive-pack ref=refs/heads/* change=create"));
        let api = self.remote.api();
        let graphql = if api == *web { "/api/graphql" } else { "/graphql" };
        let mut open = vec![format!("POST {api}{graphql} mutation=createPullRequest repository={repository}")];
        open.extend(self.remote.api_roots().iter().map(|root| format!("POST {api}{root}/repos/{repository}/pulls")));
        let steps =
            [format!("{} count=1 as=push", push.join(" | ")), format!("{} count=1 as=pull-request", open.join(" | "))];
        steps.iter().map(|step| step.parse()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remotes_are_read_in_every_form_that_forges_give() {
        let read = |url| {
            Origin::parse(url).map(|Origin { remote, ssh }| format!("{}/{} {ssh:?}", remote.web, remote.repository))
        };
        assert_eq!(read("https://ada@git.test:8443/a/b/c.git/").unwrap(), "git.test:8443/a/b/c None");
        assert_eq!(read("git@github.com:a/b.git").unwrap(), r#"github.com/a/b Some(("git@github.com:", 22))"#);
        assert_eq!(
            read("ssh://git@git.test:2222/a/b").unwrap(),
            r#"git.test/a/b Some(("ssh://git@git.test:2222/", 2222))"#
        );
        for url in [
            "/srv/a/b.git",
            "work:a/b",
            "http://git.test/a/b",
            "https://git.test/a/*",
            "https://git.test/a/..",
            "file:///a/b",
        ] {
            assert_eq!(read(url), None, "{url}");
        }
    }
}
