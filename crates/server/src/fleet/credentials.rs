//! Tokens, sessions and enrolments. Each names its tenant, so it is looked up behind that tenant's wall.

use scabbard_core::plan::parse_duration;
use scabbard_core::policy::Role;
use scabbard_core::text::is_hidden;
use scabbard_core::{Problem, digest};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Deed, Fleet};
use crate::caller::{Caller, Kind, Session};
use crate::db::{Tenant, Tx, cells};
use crate::http::{Failure, Reply};
use crate::{now, random_hex, timestamp};

const PREFIX: &str = "scabbard_";
/// In seconds.
const LONGEST_TOKEN: u64 = 366 * 86_400;
const SESSION_LASTS: i64 = 12 * 3600;
const LOGIN_LASTS: i64 = 600;
/// The parent of the sessions that began at the identity provider.
pub(crate) const PROVIDER: &str = "provider";

pub(crate) struct Wish {
    pub kind: Kind,
    /// A machine's is its own.
    pub id: Option<String>,
    pub name: String,
    pub roles: Vec<Role>,
    pub extra: String,
    pub parent: String,
    pub expires: i64,
}

#[derive(Serialize)]
pub(crate) struct Issued {
    pub id: String,
    pub token: String,
    expires: String,
}

impl Wish {
    pub(crate) fn token(name: &str, roles: &[Role], lifetime: &str) -> Result<Self, Problem> {
        if roles.is_empty() {
            return Err(Problem::new("a token needs a role").hint("the least is viewer"));
        }
        Ok(Self { roles: roles.into(), ..Self::lasting(Kind::Token, name, lifetime)? })
    }

    pub(crate) fn lasting(kind: Kind, name: &str, lifetime: &str) -> Result<Self, Problem> {
        let seconds = Some(parse_duration(lifetime)?.as_secs()).filter(|seconds| *seconds <= LONGEST_TOKEN);
        let seconds = seconds.ok_or_else(|| Problem::new("a token can last a year at most").hint("for example 30d"))?;
        Ok(Self::until(kind, check_name(name)?, now() + seconds.cast_signed()))
    }

    pub(super) fn until(kind: Kind, name: &str, expires: i64) -> Self {
        Self {
            kind,
            id: None,
            name: name.into(),
            roles: Vec::new(),
            extra: String::new(),
            parent: String::new(),
            expires,
        }
    }
}

impl Fleet {
    pub(crate) async fn recognise(&self, secret: &str) -> Reply<Option<Caller>> {
        let Some(tenant) = tenant_of(secret) else { return Ok(None) };
        let sql = "SELECT kind, id, name, roles, expires, extra FROM credentials WHERE tenant = $1 AND hash = $2 AND expires > $3";
        let Some(row) = self.db.read(&tenant).await?.row(sql, cells![&digest(secret.as_bytes()), now()]).await? else {
            return Ok(None);
        };
        let (kind, [id, name, extra]) =
            (serde_json::from_value(row.text(0).into()), [1, 2, 5].map(|place| row.text(place).into()));
        Ok(Some(Caller {
            tenant,
            kind: kind.map_err(Failure::unavailable)?,
            id,
            name,
            roles: row.json(3)?,
            expires: row.int(4),
            extra,
        }))
    }

    /// `person` is a token's holder, or someone for whom the provider vouches.
    pub(crate) async fn begin_session(&self, person: &Caller) -> Reply<Session> {
        let (mut deed, proof) = (self.act(person).await?, random_hex::<24>()?);
        let wish = Wish {
            roles: person.roles.clone(),
            extra: digest(proof.as_bytes()),
            parent: person.id.clone(),
            ..Wish::until(Kind::Session, &person.name, person.expires.min(now() + SESSION_LASTS))
        };
        let cookie = issue(&mut deed.tx, wish).await?.token;
        let how =
            if person.id == PROVIDER { "the identity provider".into() } else { format!("the token {}", person.id) };
        deed.commit("session.begin", &format!("by {how}, as {}", names(&person.roles))).await?;
        Ok(Session { cookie, proof })
    }

    /// Returns the cookie of a browser that goes to the provider.
    pub(crate) async fn begin_login(&self, tenant: &Tenant, extra: String) -> Reply<String> {
        let mut tx = self.db.write(tenant).await?;
        let issued = issue(&mut tx, Wish { extra, ..Wish::until(Kind::Login, "", now() + LOGIN_LASTS) }).await?;
        tx.commit().await.map(|()| issued.token)
    }

    /// Ends a session or a sign-in. Says whether it was still there.
    pub(crate) async fn end(&self, caller: &Caller) -> Reply<bool> {
        let mut tx = self.db.write(&caller.tenant).await?;
        let was_there = use_up(&mut tx, caller).await?;
        tx.commit().await.map(|()| was_there)
    }
}

pub(super) async fn use_up(tx: &mut Tx, caller: &Caller) -> Reply<bool> {
    Ok(tx
        .row("DELETE FROM credentials WHERE tenant = $1 AND id = $2 RETURNING id", cells![&caller.id])
        .await?
        .is_some())
}

pub(super) async fn issue(tx: &mut Tx, Wish { kind, id, name, roles, extra, parent, expires }: Wish) -> Reply<Issued> {
    let (id, token) =
        (id.map_or_else(random_hex::<8>, Ok)?, format!("{PREFIX}{}_{}", tx.tenant.name(), random_hex::<24>()?));
    let values = cells![&digest(token.as_bytes()), &id, &kind.name(), &name, json!(roles), &extra, &parent, expires];
    tx.run("INSERT INTO credentials VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)", values).await?;
    Ok(Issued { id, token, expires: timestamp(expires) })
}

/// As [`issue`], on the record.
pub(crate) async fn grant(mut deed: Deed, wish: Wish) -> Reply<Issued> {
    let what = format!(
        "for {} as {}",
        wish.name,
        if wish.roles.is_empty() { "a machine's owner".into() } else { names(&wish.roles) }
    );
    let issued = issue(&mut deed.tx, wish).await?;
    deed.commit("token.issue", &format!("{} {what}, until {}", issued.id, issued.expires)).await.map(|()| issued)
}

pub(crate) async fn list(tx: &mut Tx) -> Reply<Vec<Value>> {
    let sql = "SELECT id, kind, name, roles, expires FROM credentials WHERE tenant = $1 AND expires > $2 \
               AND kind IN ('token', 'enrolment', 'session') ORDER BY kind DESC, name, expires";
    let view = |row: &crate::db::Row| {
        Ok(
            json!({"id": row.text(0), "kind": row.text(1), "name": row.text(2), "roles": row.json::<Value>(3)?, "expires": timestamp(row.int(4))}),
        )
    };
    tx.rows(sql, cells![now()]).await?.iter().map(view).collect()
}

pub(crate) async fn withdraw(mut deed: Deed, id: &str) -> Reply<()> {
    let sql =
        "DELETE FROM credentials WHERE tenant = $1 AND kind <> 'machine' AND (id = $2 OR parent = $2) RETURNING name";
    let row =
        deed.tx.row(sql, cells![id]).await?.ok_or_else(|| Failure::missing(Problem::new("there is no such token")))?;
    deed.commit("token.withdraw", &format!("{id} of {}", row.text(0))).await
}

/// Names are compared, and shown to those who decide by them.
pub(crate) fn check_name(name: &str) -> Result<&str, Problem> {
    let name = Some(name.trim()).filter(|name| (1..=200).contains(&name.len()) && !name.chars().any(is_hidden));
    name.ok_or_else(|| {
        Problem::new("this is not a name").hint("give up to 200 visible characters, such as an email address")
    })
}

fn tenant_of(secret: &str) -> Option<Tenant> {
    Tenant::parse(secret.strip_prefix(PREFIX)?.split_once('_')?.0).ok()
}

fn names(roles: &[Role]) -> String {
    Vec::from_iter(roles.iter().map(|role| role.name())).join(", ")
}
