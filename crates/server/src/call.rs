//! What a route has to work with: the server that it is part of, and the request.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header;
use http::request::Parts;
use scabbard_core::{Problem, digest};
use serde::de::DeserializeOwned;

use crate::fleet::Fleet;
use crate::http::{Failure, Limits, Reply, Routes};
use crate::local::Local;

pub(crate) struct App {
    pub source: Source,
    pub routes: Routes,
    /// Its scheme, host and port.
    pub url: String,
    /// All that a browser or a machine may know it by.
    pub origins: Vec<String>,
    pub limits: Limits,
    pub notice: fn(&str),
}

pub(crate) enum Source {
    Local(Arc<Local>),
    Fleet(Arc<Fleet>),
}

/// A request that has passed the checks of its route.
pub(crate) struct Call<'a> {
    pub app: &'a App,
    pub head: Parts,
    pub body: Bytes,
    /// Those of the path, and then those of the query.
    pub values: HashMap<String, String>,
}

impl App {
    /// Cookies of one host are shared by its ports.
    pub(crate) fn cookie_name(&self, what: &str) -> String {
        let prefix = if self.is_secure() { "__Host-" } else { "" };
        format!("{prefix}scabbard-{what}-{:.6}", digest(self.url.as_bytes()))
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.url.starts_with("https:")
    }
}

impl Call<'_> {
    /// It is empty if it was not given.
    pub(crate) fn value(&self, name: &str) -> String {
        self.optional(name).unwrap_or_default()
    }

    pub(crate) fn optional(&self, name: &str) -> Option<String> {
        self.values.get(name).filter(|value| !value.is_empty()).cloned()
    }

    pub(crate) fn parsed<T: std::str::FromStr>(&self, name: &str) -> Reply<Option<T>> {
        let bad = |_| {
            Problem::new(format!("`{name}` cannot have that value")).hint("/api/v1/openapi.json has its type").into()
        };
        self.optional(name).map(|text| text.parse().map_err(bad)).transpose()
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Reply<T> {
        let body = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        let bad =
            |error| Problem::new(format!("cannot read the request: {error}")).hint("/api/v1/openapi.json has its form");
        Ok(serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(bad)?)
    }

    pub(crate) fn cookie(&self, what: &str) -> Option<&str> {
        cookie(&self.head, &self.app.cookie_name(what))
    }

    pub(crate) fn bearer(&self) -> &str {
        bearer(&self.head).unwrap_or_default()
    }

    pub(crate) fn fleet(&self) -> Reply<&Arc<Fleet>> {
        match &self.app.source {
            Source::Fleet(fleet) => Ok(fleet),
            Source::Local(_) => Err(Failure::missing(Problem::new("only an organisation's server has this"))),
        }
    }
}

pub(crate) fn bearer(head: &Parts) -> Option<&str> {
    let (scheme, token) = head.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub(crate) fn cookie<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    let pairs = head
        .headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|all| all.split(';'));
    pairs.filter_map(|pair| pair.trim().split_once('=')).find(|(own, _)| *own == name).map(|(_, value)| value)
}
