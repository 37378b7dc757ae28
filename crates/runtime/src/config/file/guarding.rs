//! The tables `guard` and `model`.

use serde::Deserialize;
use toml::Spanned;

use super::Scalar;
use super::value::{Text, Values, Words, list};
use crate::config::key::Key;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct GuardTable {
    #[serde(rename = "use")]
    names: Vec<Text>,
    detector: Option<Spanned<Words>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct ModelTable {
    name: Option<Text>,
    url: Option<Text>,
    api: Option<Text>,
    key: Option<Text>,
    timeout: Option<Spanned<Scalar>>,
}

impl GuardTable {
    pub(super) fn values(&self) -> Values {
        [list(Key::Guard, &self.names), list(Key::Detector, self.detector.as_slice())].concat()
    }
}

impl ModelTable {
    /// The key comes after the address, because a new address drops the key.
    pub(super) fn values(&self) -> Values {
        let all = [
            list(Key::Model, self.name.as_slice()),
            list(Key::ModelUrl, self.url.as_slice()),
            list(Key::ModelApi, self.api.as_slice()),
            list(Key::ModelKey, self.key.as_slice()),
            list(Key::ModelTimeout, self.timeout.as_slice()),
        ];
        all.concat()
    }
}
