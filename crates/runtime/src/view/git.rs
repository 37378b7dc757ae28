//! The user's git configuration, and the credentials that git needs for HTTPS.

use std::path::{Path, PathBuf};

use scabbard_core::gitconfig::{self, Entry};
use scabbard_core::host::{HostPattern, WebUrl};
use scabbard_core::secret::Swap;
use scabbard_core::text::shell_word;
use scabbard_sandbox::workspace::Repository;

use super::View;
use crate::secrets::Secrets;
use crate::user::read_text;

const CONFIGS: [&str; 3] =
    ["/etc/gitconfig", "${XDG_CONFIG_HOME:-~/.config}/git/config", "${GIT_CONFIG_GLOBAL:-~/.gitconfig}"];

impl View<'_> {
    /// `logins` are brokered secrets, as hosts and placeholders. `rewrite` is a URL's beginning to use in place of
    /// another. Returns the user's configuration files.
    pub(crate) fn add_git(
        &mut self,
        logins: &[(HostPattern, String)],
        rewrite: Option<(String, String)>,
    ) -> Vec<PathBuf> {
        let configs: Vec<_> = CONFIGS.iter().filter_map(|pattern| self.user.expand(pattern)).collect();
        let files: Vec<_> =
            configs.iter().flat_map(|config| Repository::with_includes(config, &self.user.home)).collect();
        let entries = || files.iter().flat_map(|(_, entries)| entries);
        let mut added = Vec::new();
        let mut add = |section: &str, subsection: Option<String>, name: &str, value: String| {
            added.push(Entry { section: section.into(), subsection, name: name.into(), value: Some(value) });
        };
        for section in ["commit", "tag"] {
            if entries().any(|entry| entry.is(section, "gpgsign") && entry.value.as_deref() != Some("false")) {
                add(section, None, "gpgsign", "false".into());
                self.notices
                    .push(format!("{section}s made inside are not signed, because the signing key stays outside"));
            }
        }
        if entries().any(|entry| entry.is("http", "proxy")) {
            add("http", None, "proxy", String::new());
        }
        for (hosts, placeholder) in logins {
            // The empty value drops the user's own helpers, which have nothing to give inside.
            add("credential", Some(format!("https://{hosts}")), "helper", String::new());
            let helper =
                format!("!f() {{ echo username=x-access-token; echo password={}; }}; f", shell_word(placeholder));
            add("credential", Some(format!("https://{hosts}")), "helper", helper);
        }
        if let Some((new, old)) = rewrite {
            add("url", Some(new), "insteadof", old);
        }
        let added = format!("\n{}", gitconfig::render(&added));
        for (file, _) in &files {
            let is_last = configs.last() == Some(file);
            match self.copy(file, |text| if is_last { text + &added } else { text }) {
                Some((real, swaps)) => broker_git_tokens(&mut self.secrets, &real, &swaps),
                None if is_last && !logins.is_empty() => self.put(file, added.clone()),
                None => {}
            }
        }
        let named = |names: [&'static str; 2], section: &'static str| {
            let values = entries().filter(move |entry| names.iter().any(|name| entry.is(section, name)));
            values.filter_map(|entry| self.user.expand(entry.value.as_deref()?))
        };
        let texts: Vec<_> =
            named(["excludesfile", "attributesfile"], "core").chain(named(["template"; 2], "commit")).collect();
        let folders: Vec<_> = named(["hookspath"; 2], "core").chain(named(["templatedir"; 2], "init")).collect();
        texts.iter().for_each(|path| drop(self.copy(path, |text| text)));
        folders.iter().for_each(|path| drop(self.show(path)));
        let own = named(["excludesfile"; 2], "core").next_back();
        self.git_ignores = own.or_else(|| self.user.expand("${XDG_CONFIG_HOME:-~/.config}/git/ignore"));
        configs
    }

    /// Has git ignore these paths of work trees, so that `git add -A` commits no placeholders.
    pub(crate) fn ignore_in_git<'p>(&mut self, paths: impl Iterator<Item = &'p Path>) {
        let escape = |c: char| (!c.is_alphanumeric() && c != '/').then_some('\\').into_iter().chain([c]);
        let names = paths.filter_map(|path| path.to_str().filter(|path| !path.contains(char::is_control)));
        let lines: String =
            names.map(|path| format!("\n/{}", path.chars().flat_map(escape).collect::<String>())).collect();
        if let Some(file) = self.git_ignores.clone().filter(|file| !lines.is_empty() && self.safe_way(file).is_some()) {
            self.put(&file, read_text(&file, 16).unwrap_or_default() + &lines + "\n");
        }
    }
}

/// Brokers each token in a git configuration to the host that it stands beside.
pub(crate) fn broker_git_tokens(secrets: &mut Secrets, config: &str, swaps: &[Swap]) {
    for entry in gitconfig::parse(config).unwrap_or_default() {
        let texts = || entry.subsection.iter().chain(&entry.value);
        for swap in swaps.iter().filter(|swap| texts().any(|text| text.contains(&swap.real))) {
            let in_url = texts().filter(|text| text.contains(&swap.real)).find_map(|text| WebUrl::parse(text));
            if let Some(url) = in_url.clone().or_else(|| WebUrl::parse(entry.subsection.as_deref()?)) {
                secrets.add_for(swap, &url, in_url.is_some());
            }
        }
    }
}
