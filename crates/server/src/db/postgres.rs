//! The database in PostgreSQL. Row-level security shows a transaction only its tenant's rows, whatever it asks for.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use deadpool_postgres::{Manager, Object, Runtime};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use scabbard_core::Problem;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Bell, Cell, Events, Row, Tenant, UPGRADES, upgrades};
use crate::http::{Failure, Reply};

const MOST_CONNECTIONS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);
const CHANNEL: &str = "scabbard";
/// Row-level security does not hold for a superuser, who therefore takes this role in every transaction.
const PLAIN_ROLE: &str = "scabbard_plain";
/// Walls in every table of this format that has a tenant.
const WALLS: &str = "DO $$ DECLARE own name; BEGIN
    FOR own IN SELECT relname FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid WHERE attname = 'tenant'
        AND relkind = 'r' AND relnamespace = 'scabbard'::regnamespace AND NOT relrowsecurity LOOP
        EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', own);
        EXECUTE format('CREATE POLICY tenant ON %I USING (tenant = current_setting(''scabbard.tenant'', true))', own);
    END LOOP; END $$;";

pub(super) struct Pool {
    pool: deadpool_postgres::Pool,
    config: Config,
    tls: MakeRustlsConnect,
    takes_plain_role: bool,
}

/// The connection is taken only to be given back.
pub(super) struct Tx(Option<Object>);

impl Pool {
    pub(super) async fn open(url: &str) -> Result<Self, Problem> {
        let (config, tls) = configure(url)?;
        let manager = Manager::new(config.clone(), tls.clone());
        let pool = deadpool_postgres::Pool::builder(manager).max_size(MOST_CONNECTIONS).runtime(Runtime::Tokio1);
        let unusable = |failure| Problem::from(failure).hint("check the URL, and that its user owns the database");
        let pool = pool
            .wait_timeout(Some(PATIENCE))
            .create_timeout(Some(PATIENCE))
            .build()
            .map_err(|it| unusable(failed(it)))?;
        let client = pool.get().await.map_err(|error| unusable(failed(error)))?;
        let (version, takes_plain_role) = inspect(&client).await.map_err(|error| unusable(failed(error)))?;
        // Ids and times are compared byte by byte, as SQLite does.
        let steps = upgrades(version)?.concat().replace(" TEXT", " TEXT COLLATE \"C\"");
        let grants = format!(
            "DO $$ BEGIN CREATE ROLE {PLAIN_ROLE}; EXCEPTION WHEN duplicate_object THEN NULL; END $$; \
             GRANT USAGE ON SCHEMA scabbard TO {PLAIN_ROLE}; \
             GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA scabbard TO {PLAIN_ROLE};"
        );
        let (grants, version) = (if takes_plain_role { &grants } else { "" }, UPGRADES.len());
        let all = format!("{steps} {WALLS} {grants} DELETE FROM format; INSERT INTO format VALUES ({version}); COMMIT");
        client.batch_execute(&all).await.map_err(|error| unusable(failed(error)))?;
        Ok(Self { pool, config, tls, takes_plain_role })
    }

    pub(super) async fn begin(&self, tenant: &Tenant) -> Reply<Tx> {
        let tx = Tx(Some(self.pool.get().await.map_err(failed)?));
        let role = if self.takes_plain_role { format!("SET LOCAL ROLE {PLAIN_ROLE};") } else { String::new() };
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {role} SET LOCAL search_path = scabbard; SET LOCAL scabbard.tenant = '{}'",
            tenant.name()
        );
        tx.client()?.batch_execute(&begin).await.map_err(failed)?;
        Ok(tx)
    }

    pub(super) fn listen(&self, bell: Arc<Bell>) {
        let (config, tls) = (self.config.clone(), self.tls.clone());
        tokio::spawn(async move {
            loop {
                let _ = hear(&config, tls.clone(), &bell).await;
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        });
    }
}

impl Tx {
    pub(super) async fn rows(&mut self, sql: &str, values: &[Cell]) -> Reply<Vec<Row>> {
        let client = self.client()?;
        let statement = client.prepare_cached(sql).await.map_err(failed)?;
        let values =
            Vec::from_iter(values.iter().take(statement.params().len()).map(|cell| cell as &(dyn ToSql + Sync)));
        let cell = |row: &tokio_postgres::Row, place: usize, kind: &Type| match *kind {
            Type::INT8 => row.try_get::<_, Option<i64>>(place).map(|number| Cell::Int(number.unwrap_or(0))),
            _ => row.try_get::<_, Option<String>>(place).map(|text| Cell::Text(text.unwrap_or_default())),
        };
        let read = |row: &tokio_postgres::Row| {
            row.columns()
                .iter()
                .enumerate()
                .map(|(place, column)| cell(row, place, column.type_()))
                .collect::<Result<_, _>>()
                .map(Row)
        };
        client.query(&statement, &values).await.and_then(|rows| rows.iter().map(read).collect()).map_err(failed)
    }

    /// PostgreSQL allows no `COPY` into a table with row-level security.
    pub(super) async fn add_events(&mut self, tenant: &Tenant, run: &str, events: &Events<'_>) -> Reply<()> {
        let sql = "INSERT INTO events SELECT $1, $2, unnest($3::bigint[]), unnest($4::bigint[]), unnest($5::text[])";
        let (seqs, keys, bodies): (Vec<_>, Vec<_>, Vec<_>) =
            events.iter().map(|(seq, is_key, body)| (*seq, i64::from(*is_key), *body)).collect();
        let client = self.client()?;
        let statement = client.prepare_cached(sql).await.map_err(failed)?;
        client.execute(&statement, &[&tenant.name(), &run, &seqs, &keys, &bodies]).await.map(drop).map_err(failed)
    }

    pub(super) async fn commit(mut self, topics: &[String]) -> Reply<()> {
        for topic in topics {
            self.client()?
                .execute_typed("SELECT pg_notify($1, $2)", &[(&CHANNEL, Type::TEXT), (topic, Type::TEXT)])
                .await
                .map_err(failed)?;
        }
        self.client()?.batch_execute("COMMIT").await.map_err(failed)?;
        self.0 = None;
        Ok(())
    }

    fn client(&self) -> Reply<&Object> {
        self.0.as_ref().ok_or_else(|| Failure::unavailable("the transaction has ended"))
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        let Some((client, tasks)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok()) else { return };
        tasks.spawn(async move {
            if client.batch_execute("ROLLBACK").await.is_err() {
                drop(Object::take(client));
            }
        });
    }
}

impl ToSql for Cell {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Int(number) if *kind == Type::INT4 => i32::try_from(*number)?.to_sql(kind, out),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// Off this machine, TLS is required unless the URL says `sslmode=disable`. The server's certificate is always checked.
fn configure(url: &str) -> Result<(Config, MakeRustlsConnect), Problem> {
    let url = url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
    // The URL may hold a password, so it is not repeated.
    let mut config: Config =
        url.parse().map_err(|error| Problem::from(failed(error)).hint("give postgres://USER:PASSWORD@HOST/NAME"))?;
    let is_here =
        |host: &Host| !matches!(host, Host::Tcp(name) if !["localhost", "127.0.0.1", "::1"].contains(&name.as_str()));
    if config.get_ssl_mode() == SslMode::Prefer {
        config.ssl_mode(if config.get_hosts().iter().all(is_here) { SslMode::Disable } else { SslMode::Require });
    }
    config
        .application_name("scabbard")
        .connect_timeout(PATIENCE)
        .keepalives_idle(PATIENCE)
        .tcp_user_timeout(PATIENCE * 3);
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&scabbard_runtime::authorities()).flatten());
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| Problem::new(format!("cannot set up TLS: {error}")))?;
    Ok((config, MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth())))
}

/// Begins the upgrade, at which servers take turns. Returns the version, and whether the user passes every wall.
async fn inspect(client: &Client) -> Result<(i64, bool), tokio_postgres::Error> {
    let begin = "BEGIN; SELECT pg_advisory_xact_lock(hashtext('scabbard')); CREATE SCHEMA IF NOT EXISTS scabbard; \
                 SET LOCAL search_path = scabbard; CREATE TABLE IF NOT EXISTS format (version BIGINT NOT NULL)";
    client.batch_execute(begin).await?;
    let sql = "SELECT (SELECT coalesce(max(version), 0) FROM format), rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user";
    let row = client.query_one(sql, &[]).await?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}

async fn hear(config: &Config, tls: MakeRustlsConnect, bell: &Bell) -> Result<(), tokio_postgres::Error> {
    let (client, mut connection) = config.connect(tls).await?;
    let pass_on = async {
        while let Some(message) = std::future::poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(notification) = message? {
                bell.ring(notification.payload());
            }
        }
        Ok(())
    };
    // Whatever was rung before this was missed.
    let begin = async { client.batch_execute(&format!("LISTEN {CHANNEL}")).await.map(|()| bell.ring_all()) };
    tokio::try_join!(pass_on, begin).map(drop)
}

fn failed(error: impl Error) -> Failure {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    Failure::unavailable(format!(
        "the database failed: {}",
        causes.last().map_or(error.to_string(), ToString::to_string)
    ))
}
