//! The tables `files`, `network` and `environment`, which a server has too.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::value::{Scalar, Text, Values, list, pairs};
use crate::config::key::Key;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Files {
    read: Vec<Text>,
    write: Vec<Text>,
    hide: Vec<Text>,
    pub labels: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Network {
    allow: Vec<Text>,
    trust: Vec<Text>,
    allow_private: Vec<Text>,
    forward: Vec<Spanned<Scalar>>,
    publish: Vec<Spanned<Scalar>>,
    resolve: BTreeMap<String, Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Environment {
    pass: Vec<Text>,
    set: BTreeMap<String, Spanned<Scalar>>,
}

impl Files {
    pub(super) fn values(&self) -> Values {
        [list(Key::Read, &self.read), list(Key::Write, &self.write), list(Key::Hide, &self.hide)].concat()
    }
}

impl Network {
    pub(super) fn values(&self) -> Values {
        let all = [
            list(Key::Allow, &self.allow),
            list(Key::Trust, &self.trust),
            list(Key::AllowPrivate, &self.allow_private),
            list(Key::Forward, &self.forward),
            list(Key::Publish, &self.publish),
            pairs(Key::Resolve, &self.resolve),
        ];
        all.concat()
    }
}

impl Environment {
    pub(super) fn values(&self) -> Values {
        [list(Key::Env, &self.pass), pairs(Key::Env, &self.set)].concat()
    }
}
