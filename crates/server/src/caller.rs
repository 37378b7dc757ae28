//! Who makes a request.

use scabbard_core::policy::Role;
use serde::{Deserialize, Serialize};

use crate::db::Tenant;

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub tenant: Tenant,
    pub kind: Kind,
    /// Of the credential, or of the machine.
    pub id: String,
    pub name: String,
    pub roles: Vec<Role>,
    pub expires: i64,
    /// For a session, the hash of its proof. For a sign-in under way, what its end needs.
    pub extra: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    /// A person's or a program's, with roles.
    Token,
    /// A browser's cookie.
    Session,
    /// A browser that is at the identity provider.
    Login,
    /// Lets one machine join. Its name is that of the machine's owner.
    Enrolment,
    Machine,
}

/// A new session.
pub(crate) struct Session {
    pub cookie: String,
    /// A cookie goes to every port of its host, and with requests that other sites cause. So the page keeps this too,
    /// and shows it with each request to the API.
    pub proof: String,
}

impl Caller {
    pub(crate) fn has(&self, role: Role) -> bool {
        role.is_among(&self.roles)
    }
}

impl Kind {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
