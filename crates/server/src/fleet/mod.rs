//! An organisation's server. All that it knows is in the database, so any number of servers can share one.

pub(crate) mod alerts;
mod chains;
mod compare;
pub(crate) mod credentials;
mod duties;
pub(crate) mod export;
mod ingest;
pub(crate) mod machines;
mod membership;
mod outside;
pub(crate) mod packs;
pub(crate) mod relay;
mod retention;
pub(crate) mod runs;
pub(crate) mod settings;
pub(crate) mod skills;
mod verify;

use std::time::{Duration, Instant};

use scabbard_core::Problem;
use scabbard_core::event::{Event, RUN_START};
use scabbard_core::policy::Role;
use scabbard_store::Key;
use serde_json::json;
use tokio::sync::Mutex;

pub(crate) use self::chains::ADMIN;
use self::credentials::Wish;
use self::outside::Outside;
use self::settings::Settings;
use crate::Server;
use crate::caller::{Caller, Kind};
use crate::db::{Db, Tenant, Tx, cells};
use crate::http::{Failure, Reply};

/// Who acts with the database at hand.
const OPERATOR: &str = "the server's operator";
const FIRST_TOKEN_LASTS: &str = "7d";

pub(crate) struct Fleet {
    db: Db,
    secret: String,
    pub outside: Outside,
    /// When the database last answered a check.
    healthy: Mutex<Option<Instant>>,
}

/// A transaction of administrative acts. It holds the tenant's lock, and can only be committed with their record.
pub(crate) struct Deed {
    pub tx: Tx,
    pub key: Key,
    pub by: String,
}

impl Fleet {
    pub(crate) async fn open(server: &Server) -> Result<Self, Problem> {
        let outside = Outside::new(&server.allow_private)?;
        let this = Self {
            db: Db::open(server.database.as_deref()).await?,
            secret: server.secret.clone().unwrap_or_default(),
            outside,
            healthy: Mutex::default(),
        };
        for tenant in this.tenants().await?.iter().take(1) {
            this.deed(tenant, OPERATOR).await?;
        }
        Ok(this)
    }

    /// Anyone may ask, so a good answer holds for a moment.
    pub(crate) async fn check_health(&self) -> Reply<()> {
        let mut healthy = self.healthy.lock().await;
        if healthy.is_none_or(|time| time.elapsed() > Duration::from_secs(1)) {
            *healthy = self.tenants().await.map(|_| Some(Instant::now()))?;
        }
        Ok(())
    }

    pub(crate) async fn tenants(&self) -> Reply<Vec<Tenant>> {
        let rows =
            self.db.read(&Tenant::parse("-")?).await?.rows("SELECT name FROM names ORDER BY name", cells![]).await?;
        Ok(rows.iter().map(|row| Tenant::parse(row.text(0))).collect::<Result<_, _>>()?)
    }

    /// Returns the token of its first admin, unless there is such a tenant.
    pub(crate) async fn add_tenant(&self, tenant: &Tenant) -> Reply<Option<String>> {
        let mut tx = self.db.write(tenant).await?;
        if tx.row("INSERT INTO names VALUES ($1) ON CONFLICT DO NOTHING RETURNING name", cells![]).await?.is_none() {
            return Ok(None);
        }
        let seed = crate::random_hex::<32>()?;
        let key = self.key_of(&seed);
        tx.run(
            "INSERT INTO tenants VALUES ($1, $2, $3, $4, 0, '{}')",
            cells![&seed, &key.public(), json!(Settings::default())],
        )
        .await?;
        let mut deed = Deed { tx, key, by: OPERATOR.into() };
        let first = Event {
            action: RUN_START.into(),
            resource: "administrative acts".into(),
            upkeep: true,
            ..Event::default()
        };
        chains::record(&mut deed, Event { user: Some(OPERATOR.into()), ..first }).await?;
        packs::amend(&mut deed, "the first pack", |_| Ok(())).await?;
        let issued = credentials::issue(&mut deed.tx, Wish::token("admin", &[Role::Admin], FIRST_TOKEN_LASTS)?).await?;
        deed.commit("tenant.add", &format!("{}, with the token {} for admin", tenant.name(), issued.id)).await?;
        Ok(Some(issued.token))
    }

    pub(crate) async fn operator_token(
        &self,
        tenant: &Tenant,
        name: &str,
        roles: &[Role],
        lifetime: &str,
    ) -> Reply<String> {
        Ok(credentials::grant(self.deed(tenant, OPERATOR).await?, Wish::token(name, roles, lifetime)?).await?.token)
    }

    pub(crate) async fn read(&self, caller: &Caller) -> Reply<Tx> {
        self.db.read(&caller.tenant).await
    }

    pub(crate) async fn act(&self, caller: &Caller) -> Reply<Deed> {
        self.deed(&caller.tenant, &actor(caller)).await
    }

    /// Ingest locks a machine and then its tenant, so whatever needs both must do the same.
    pub(crate) async fn act_on(&self, caller: &Caller, machine: &str) -> Reply<Deed> {
        let mut tx = self.db.write(&caller.tenant).await?;
        tx.run("UPDATE machines SET pack = pack WHERE tenant = $1 AND id = $2", cells![machine]).await?;
        self.deed_in(tx, &actor(caller)).await
    }

    async fn deed(&self, tenant: &Tenant, by: &str) -> Reply<Deed> {
        self.deed_in(self.db.write(tenant).await?, by).await
    }

    async fn deed_in(&self, mut tx: Tx, by: &str) -> Reply<Deed> {
        let tenant = tx.tenant.clone();
        let row =
            tx.row("UPDATE tenants SET arrivals = arrivals WHERE tenant = $1 RETURNING seed, key", cells![]).await?;
        let unknown =
            || Problem::new(format!("there is no tenant {}", tenant.name())).hint("`scabbard serve tenant` adds one");
        let row = row.ok_or_else(|| Failure::missing(unknown()))?;
        let key = self.key_of(row.text(0));
        if key.public() != row.text(1) {
            return Err(Failure::unavailable(
                "SCABBARD_SERVER_SECRET is not what it was when this database was made; set it as it was",
            ));
        }
        Ok(Deed { tx, key, by: by.into() })
    }

    fn key_of(&self, seed: &str) -> Key {
        Key::derive(format!("{seed} {}", self.secret).as_bytes())
    }
}

impl Deed {
    /// Puts the act in the tenant's own chain.
    pub(crate) async fn commit(self, action: &str, resource: &str) -> Reply<()> {
        self.commit_as(Event { action: action.into(), resource: format!("{resource:.2000}"), ..Event::default() }).await
    }

    async fn commit_as(mut self, event: Event) -> Reply<()> {
        let event = Event { approver: Some(self.by.clone()), ..event };
        chains::record(&mut self, event).await?;
        self.tx.commit().await
    }
}

fn actor(caller: &Caller) -> String {
    if caller.kind == Kind::Machine { format!("the machine {}", caller.name) } else { caller.name.clone() }
}
