//! The package registries that the user's own settings name, and the credentials that they hold for them.

use scabbard_core::glob::name_matches;
use scabbard_core::host::{HostPattern, WebUrl};
use scabbard_core::secret::{SecretKind, Swap};
use scabbard_core::settings::{Format, select};
use scabbard_core::text::without_bom;
use serde::Deserialize;

use super::{DATA, View};
use crate::secrets::login_name;
use crate::user::read_text;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Data {
    files: Vec<String>,
    variables: Vec<String>,
    keys: Vec<String>,
    dropped: Vec<String>,
}

/// A line of an INI, TOML or YAML file, with the setting that it belongs to.
struct Line<'a> {
    text: &'a str,
    /// In lower case.
    key: String,
}

impl View<'_> {
    pub(crate) fn add_registries(&mut self) -> Vec<HostPattern> {
        let mut registries = Vec::new();
        let swaps = self.pass(&DATA.registries.variables);
        for (name, value) in &self.user.variables {
            if DATA.registries.variables.iter().any(|pattern| name_matches(pattern, name)) {
                registries.extend(self.take_urls(&value.to_string_lossy(), &swaps));
            }
        }
        for path in self.paths(&DATA.registries.files) {
            // The workspace's settings are never believed, even where a link makes them the user's.
            if !path.exists() || self.safe_way(&path).is_none() {
                continue;
            }
            let kept = |text: String| {
                lines(&text).filter(|line| !line.is(&DATA.registries.dropped)).map(|line| line.text).collect()
            };
            let Some((real, swaps)) = self.copy(&path, kept) else { continue };
            let named = lines(&real).filter(|line| line.is(&DATA.registries.keys) && !line.key.starts_with("//"));
            let mut found: Vec<_> = named
                .flat_map(|line| self.take_urls(line.text.split(" #").next().unwrap_or_default(), &swaps))
                .collect();
            for line in lines(&real).filter(|line| line.key.starts_with("//")) {
                found.extend(self.take_npm_login(line.text, &swaps, &found));
            }
            registries.extend(found);
        }
        self.add_cargo_tokens();
        self.add_netrc(&registries);
        registries.into_iter().map(|url| url.endpoint.into()).collect()
    }

    /// The URLs in `text`. A password in one is brokered to it.
    fn take_urls(&mut self, text: &str, swaps: &[Swap]) -> Vec<WebUrl> {
        let words = text.split(|c: char| c.is_whitespace() || "\"',|".contains(c));
        let starts = words.filter_map(|word| word.get(word.find("https://").or(word.find("http://"))?..));
        let urls: Vec<_> = starts.filter_map(|word| Some((word, WebUrl::parse(word)?))).collect();
        for (word, url) in &urls {
            swaps
                .iter()
                .filter(|swap| word.contains(&swap.real))
                .for_each(|swap| self.secrets.add_for(swap, url, true));
        }
        urls.into_iter().map(|(_, url)| url).collect()
    }

    /// `//host/path/:_authToken=TOKEN`, where the token may be `${VARIABLE}`.
    fn take_npm_login(&mut self, line: &str, swaps: &[Swap], known: &[WebUrl]) -> Option<WebUrl> {
        let (key, value) = line.trim().split_once('=')?;
        let address = key.rsplit_once(':')?.0;
        let [secure, plain] = ["https:", "http:"].map(|scheme| WebUrl::parse(&format!("{scheme}{address}")));
        let url =
            plain.filter(|plain| known.iter().any(|url| !url.tls && url.endpoint == plain.endpoint)).or(secure)?;
        swaps.iter().filter(|swap| value.contains(&swap.real)).for_each(|swap| self.secrets.add_for(swap, &url, false));
        if let Some(name) = value.trim().trim_matches('"').strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            let placeholder = self.user.text(name).map(|real| self.broker_for(real, &url));
            self.environment.extend(placeholder.map(|placeholder| (name.into(), placeholder.into())));
        }
        Some(url)
    }

    /// The tokens of the registries that Cargo's settings name. The one for publishing to the default stays outside.
    fn add_cargo_tokens(&mut self) -> Option<()> {
        let home = self.user.expand("${CARGO_HOME:-~/.cargo}")?;
        let read = |name| Format::Toml.parse(&read_text(&self.safe_way(&home.join(name))?.end, 4).ok()?).ok();
        let (credentials, config) = (read("credentials.toml")?, read("config.toml")?);
        let mut text = String::new();
        for (path, token) in select(&credentials, "registries/*/token") {
            let name = path.get(1)?;
            let index = config.get("registries").and_then(|all| WebUrl::parse(all.get(name)?.get("index")?.as_str()?));
            if let Some((url, token)) = index.zip(token.as_str()) {
                text += &format!("[registries.{name:?}]\ntoken = {:?}\n", self.broker_for(token, &url));
            }
        }
        self.put(&home.join("credentials.toml"), text);
        Some(())
    }

    /// The part of `~/.netrc` that is for registries.
    fn add_netrc(&mut self, registries: &[WebUrl]) -> Option<()> {
        let path = self.user.home.join(".netrc");
        let real = read_text(&path, 4).ok().filter(|_| !registries.is_empty())?;
        let words: Vec<_> = real.split_whitespace().collect();
        let mut text = String::new();
        for entry in words.split(|word| *word == "machine" || *word == "default") {
            let field = |name| entry.windows(2).find(|pair| pair.first() == Some(&name)).and_then(|pair| pair.get(1));
            let url = registries
                .iter()
                .find(|url| entry.first().is_some_and(|host| url.endpoint.host.bare().eq_ignore_ascii_case(host)));
            if let Some((url, (login, password))) = url.zip(field("login").zip(field("password"))) {
                let login = self.secrets.mask(login, SecretKind::Template).0;
                text += &format!(
                    "machine {} login {login} password {}\n",
                    url.endpoint.host.bare(),
                    self.broker_for(password, url)
                );
            }
        }
        self.put(&path, text);
        Some(())
    }

    fn broker_for(&mut self, real: &str, url: &WebUrl) -> String {
        self.secrets.add(
            &login_name(url),
            real,
            vec![url.endpoint.clone().into()],
            scabbard_egress::Place::Usual,
            !url.tls,
        )
    }
}

impl Line<'_> {
    fn is(&self, patterns: &[String]) -> bool {
        patterns.iter().any(|pattern| name_matches(pattern, &self.key))
    }
}

/// A line that starts no setting goes on with the one before, as the items of a list do. Comments belong to none.
fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let mut current = String::new();
    without_bom(text).split_inclusive('\n').map(move |text| {
        let trimmed = text.trim();
        if trimmed.starts_with(['#', ';']) {
            return Line { text, key: String::new() };
        }
        let first = trimmed.split(['=', ' ', '\t']).next().unwrap_or_default().trim_matches(['"', '\'']);
        let in_table = text.starts_with([' ', '\t'])
            && first.ends_with(':')
            && (current == "proxy_servers" || current.contains("channel"));
        if !first.is_empty() && !first.contains("://") && !first.starts_with(['-', ']', '{']) && !in_table {
            current = first.trim_end_matches(':').to_ascii_lowercase();
        }
        Line { text, key: current.clone() }
    })
}
