//! The console and its API, over this machine's ledger or over an organisation's database.

mod api;
mod call;
mod caller;
mod db;
mod fleet;
mod front;
mod http;
mod listing;
mod local;
mod signin;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::host::WebUrl;
use scabbard_core::policy::Role;
use scabbard_egress::ConsolePort;

use crate::call::{App, Source};
use crate::db::Tenant;
use crate::fleet::Fleet;
use crate::front::Listener;
use crate::local::Local;

/// The tenant that a new database gets.
const FIRST_TENANT: &str = "default";

/// The server of an organisation.
#[derive(Debug, Clone, Default)]
pub struct Server {
    /// A PostgreSQL URL, or the path of a SQLite file. The default lies in the state folder.
    pub database: Option<String>,
    /// Mixed into each tenant's key, so that a copy of the database cannot sign.
    pub secret: Option<String>,
    /// The hosts that a tenant's identity provider or webhook may have at a private address.
    pub allow_private: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Address {
    pub listen: SocketAddr,
    /// As people and machines reach it.
    pub url: Option<String>,
    /// The certificate chain and its key, in PEM.
    pub tls: Option<(PathBuf, PathBuf)>,
}

/// Serves this machine's ledger on loopback. `ready` gets a maker of links, each of which signs in once.
pub fn console(
    port: u16,
    notice: fn(&str),
    ready: impl FnOnce(Box<dyn Fn() -> Result<String, Problem> + Send>),
) -> Result<(), Problem> {
    let local = Arc::new(Local::open()?);
    block_on(async {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, port).into(), None).await?;
        let port = listener.address.port();
        let _claim = ConsolePort::claim(port)
            .map_err(|error| Problem::new(format!("cannot keep sandboxes from port {port}: {error}")))?;
        let app = App::new(Source::Local(Arc::clone(&local)), &listener, None, notice)?;
        let url = app.url.clone();
        ready(Box::new(move || Ok(format!("{url}/signin?token={}", local.invite()?))));
        listener.serve(app.into()).await
    })
}

impl Server {
    /// `ready` gets the server's URL, and for a new database the token of its first admin.
    pub fn serve(
        &self,
        address: &Address,
        notice: fn(&str),
        ready: impl FnOnce(&str, Option<String>),
    ) -> Result<(), Problem> {
        let url = address.url.as_deref().map(check_url).transpose()?;
        if url.is_none() && !address.listen.ip().is_loopback() {
            let hint = "add --url https://NAME, with --tls-cert and --tls-key or behind a proxy that has them";
            return Err(Problem::new("a server that others can reach must know its URL").hint(hint));
        }
        block_on(async {
            let listener = Listener::bind(address.listen, address.tls.as_ref()).await?;
            let fleet = Arc::new(Fleet::open(self).await?);
            let first = fleet.tenants().await?.is_empty().then(|| Tenant::parse(FIRST_TENANT)).transpose()?;
            let token = match first {
                Some(tenant) => fleet.add_tenant(&tenant).await?,
                None => None,
            };
            fleet.begin_duties(notice);
            let app = App::new(Source::Fleet(fleet), &listener, url, notice)?;
            ready(&app.url, token);
            listener.serve(app.into()).await
        })
    }

    /// Returns the token of its first admin.
    pub fn add_tenant(&self, name: &str) -> Result<String, Problem> {
        let tenant = Tenant::parse(name)?;
        let token = block_on(async { Ok(Fleet::open(self).await?.add_tenant(&tenant).await?) })?;
        token.ok_or_else(|| {
            Problem::new(format!("there is a tenant {name} already")).hint("`scabbard serve token` lets you in")
        })
    }

    /// For whoever has the database, and so needs no other right.
    pub fn token(&self, tenant: &str, name: &str, roles: &[String], lifetime: &str) -> Result<String, Problem> {
        let (tenant, roles) =
            (Tenant::parse(tenant)?, roles.iter().map(|role| role.parse()).collect::<Result<Vec<Role>, _>>()?);
        block_on(async { Ok(Fleet::open(self).await?.operator_token(&tenant, name, &roles, lifetime).await?) })
    }
}

fn check_url(text: &str) -> Result<String, Problem> {
    let origin = url::Url::parse(text).ok().map(|url| url.origin().ascii_serialization());
    match WebUrl::parse(text).zip(origin) {
        Some((url, origin)) if url.path.is_empty() && (url.tls || url.endpoint.host.is_loopback()) => Ok(origin),
        _ => Err(Problem::new(format!("`{text}` cannot be the server's URL"))
            .hint("give https://NAME or https://NAME:PORT, with no path")),
    }
}

fn block_on<T>(work: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    let tasks = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let tasks = tasks.map_err(|error| Problem::new(format!("cannot start a thread: {error}")))?;
    let result = tasks.block_on(work);
    tasks.shutdown_background();
    result
}

/// Nothing that these locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// In seconds since the Unix epoch.
fn now() -> i64 {
    scabbard_runtime::organisation::seconds_now().cast_signed()
}

fn timestamp(seconds: i64) -> String {
    scabbard_store::timestamp(std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds.max(0).cast_unsigned()))
}

fn random_hex<const N: usize>() -> Result<String, Problem> {
    scabbard_store::random::<N>().map(hex::encode)
}
