//! A model's reply, whichever API it came by.

pub(crate) struct Reply {
    /// Or why there is none to use.
    pub text: Result<String, &'static str>,
    pub usage: Usage,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub input: Option<u64>,
    pub output: Option<u64>,
}

pub(crate) const CUT_SHORT: &str = "was cut short";
pub(crate) const REFUSED: &str = "refused to answer";
pub(crate) const UNFINISHED: &str = "did not finish its answer";
pub(crate) const MALFORMED: &str = "sent something that is no reply of its API";

/// A count of tokens that the ledger's encoding holds exactly.
pub(crate) fn count(body: &serde_json::Value, name: &str) -> Option<u64> {
    body.get("usage")?.get(name)?.as_u64().filter(|count| u32::try_from(*count).is_ok())
}
