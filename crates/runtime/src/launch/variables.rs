//! `${NAME}` in a server's command, variables and headers.

use std::collections::BTreeMap;

use scabbard_core::Problem;

use crate::secrets::is_secret;
use crate::user::User;

/// Where a server keeps what is to outlast it.
pub(crate) const DATA_FOLDER: &str = "/run/scabbard/data";

pub(crate) struct Variables<'a> {
    user: &'a User,
    /// These come before the user's variables.
    pub given: BTreeMap<String, String>,
    /// The values that were filled in and are secrets, by their names or their shapes.
    pub secrets: Vec<String>,
}

impl<'a> Variables<'a> {
    pub(crate) fn new(user: &'a User) -> Self {
        Self { user, given: [("data".into(), DATA_FOLDER.into())].into(), secrets: Vec::new() }
    }

    /// `text` with each `${NAME}` and `${NAME:-DEFAULT}` filled in. `$${` stands for `${`.
    pub(crate) fn fill(&mut self, text: &str) -> Result<String, Problem> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            let named = after.split_once('}').filter(|_| !before.ends_with('$'));
            let Some((inner, after)) = named else {
                (filled, rest) = (filled + before.strip_suffix('$').unwrap_or(before) + "${", after);
                continue;
            };
            let (name, default) = inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
            let unset = || {
                Problem::new(format!("its settings use ${{{name}}}, which is not set"))
                    .hint(format!("export {name} where the gateway or the run starts"))
            };
            let value =
                self.given.get(name).map(String::as_str).or(self.user.text(name)).or(default).ok_or_else(unset)?;
            self.secrets.extend(is_secret(name, value).then(|| value.into()));
            (filled, rest) = (filled + before + value, after);
        }
        Ok(filled + rest)
    }
}
