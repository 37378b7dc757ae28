//! One SQL for SQLite and PostgreSQL. Every statement runs in a transaction for one tenant, whose name is its `$1`.

mod bell;
mod postgres;
mod sqlite;

use std::sync::Arc;

use scabbard_core::Problem;

pub(crate) use self::bell::Bell;
use crate::http::{Failure, Reply};

/// The format's version is their number.
const UPGRADES: [&str; 1] = [include_str!("../../data/schema-1.sql")];

pub(crate) struct Db {
    engine: Engine,
    pub bell: Arc<Bell>,
}

enum Engine {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(Box<postgres::Pool>),
}

/// A name that is safe in a token, a URL and a statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Tenant(String);

/// It is rolled back if it is dropped.
pub(crate) struct Tx {
    pub tenant: Tenant,
    link: Link,
    bell: Arc<Bell>,
    topics: Vec<String>,
}

enum Link {
    Sqlite(sqlite::Tx),
    Postgres(Box<postgres::Tx>),
}

#[derive(Debug, Clone)]
pub(crate) enum Cell {
    Int(i64),
    Text(String),
}

pub(crate) struct Row(Vec<Cell>);

/// One chain's events: each one's number, whether it is a key event, and its text.
pub(crate) type Events<'a> = [(i64, bool, &'a str)];

/// The values of `$2` and on.
macro_rules! cells {
    ($($value:expr),* $(,)?) => { vec![$($crate::db::Cell::from($value)),*] };
}
pub(crate) use cells;

impl Db {
    pub(crate) async fn open(place: Option<&str>) -> Result<Self, Problem> {
        let engine = match place {
            Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                Engine::Postgres(postgres::Pool::open(url).await?.into())
            }
            Some(url) if url.contains("://") => {
                return Err(Problem::new("this is no URL of PostgreSQL's")
                    .hint("give postgres://USER@HOST/NAME, or the path of a SQLite file"));
            }
            Some(path) => Engine::Sqlite(sqlite::Pool::open(path.into())?),
            None => Engine::Sqlite(sqlite::Pool::open(scabbard_runtime::state()?.folder("server")?.join("server.db"))?),
        };
        Ok(Self { engine, bell: Arc::default() })
    }

    /// From now on, what other servers ring is heard here.
    pub(crate) fn listen(&self) {
        if let Engine::Postgres(pool) = &self.engine {
            pool.listen(Arc::clone(&self.bell));
        }
    }

    pub(crate) async fn read(&self, tenant: &Tenant) -> Reply<Tx> {
        self.begin(tenant, false).await
    }

    pub(crate) async fn write(&self, tenant: &Tenant) -> Reply<Tx> {
        self.begin(tenant, true).await
    }

    async fn begin(&self, tenant: &Tenant, writes: bool) -> Reply<Tx> {
        let link = match &self.engine {
            Engine::Sqlite(pool) => Link::Sqlite(pool.begin(writes).await?),
            Engine::Postgres(pool) => Link::Postgres(pool.begin(tenant).await?.into()),
        };
        Ok(Tx { tenant: tenant.clone(), link, bell: Arc::clone(&self.bell), topics: Vec::new() })
    }
}

impl Tx {
    pub(crate) async fn rows(&mut self, sql: &str, mut values: Vec<Cell>) -> Reply<Vec<Row>> {
        values.insert(0, self.tenant.name().into());
        match &mut self.link {
            Link::Sqlite(tx) => tx.rows(sql, &values),
            Link::Postgres(tx) => tx.rows(sql, &values).await,
        }
    }

    pub(crate) async fn row(&mut self, sql: &str, values: Vec<Cell>) -> Reply<Option<Row>> {
        Ok(self.rows(sql, values).await?.pop())
    }

    pub(crate) async fn run(&mut self, sql: &str, values: Vec<Cell>) -> Reply<()> {
        self.rows(sql, values).await.map(drop)
    }

    pub(crate) async fn count(&mut self, sql: &str, values: Vec<Cell>) -> Reply<i64> {
        Ok(self.row(sql, values).await?.map_or(0, |row| row.int(0)))
    }

    pub(crate) async fn add_events(&mut self, run: &str, events: &Events<'_>) -> Reply<()> {
        match &mut self.link {
            Link::Sqlite(tx) => tx.add_events(&self.tenant, run, events),
            Link::Postgres(tx) => tx.add_events(&self.tenant, run, events).await,
        }
    }

    /// Wakes those who wait for `topic`, on every server, once this is committed.
    pub(crate) fn ring(&mut self, topic: String) {
        self.topics.extend((!self.topics.contains(&topic)).then_some(topic));
    }

    /// When it returns, the work is on the disk.
    pub(crate) async fn commit(self) -> Reply<()> {
        match self.link {
            Link::Sqlite(tx) => tx.commit().map(|()| self.topics.iter().for_each(|topic| self.bell.ring(topic))),
            Link::Postgres(tx) => tx.commit(&self.topics).await,
        }
    }
}

impl Tenant {
    pub(crate) fn parse(name: &str) -> Result<Self, Problem> {
        let is_name =
            (1..=40).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let bad = || Problem::new("this is no name for a tenant").hint("use up to 40 small letters, digits and `-`");
        is_name.then(|| Self(name.into())).ok_or_else(bad)
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// `about` is a machine, an order, or nothing for all the machines.
    pub(crate) fn topic(&self, about: &str) -> String {
        format!("{}/{about}", self.0)
    }
}

impl Row {
    pub(crate) fn text(&self, place: usize) -> &str {
        match self.0.get(place) {
            Some(Cell::Text(text)) => text,
            _ => "",
        }
    }

    pub(crate) fn int(&self, place: usize) -> i64 {
        match self.0.get(place) {
            Some(Cell::Int(number)) => *number,
            _ => 0,
        }
    }

    pub(crate) fn json<T: serde::de::DeserializeOwned>(&self, place: usize) -> Reply<T> {
        serde_json::from_str(self.text(place))
            .map_err(|error| Failure::unavailable(format!("a row is damaged: {error}")))
    }
}

/// PostgreSQL's text cannot hold a zero byte. JSON never has one.
impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.replace('\0', "\u{fffd}"))
    }
}

impl From<&String> for Cell {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<serde_json::Value> for Cell {
    fn from(value: serde_json::Value) -> Self {
        Self::Text(value.to_string())
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Int(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<bool> for Cell {
    fn from(is_so: bool) -> Self {
        Self::Int(is_so.into())
    }
}

/// The upgrades that a database of `version` still needs.
fn upgrades(version: i64) -> Result<&'static [&'static str], Problem> {
    let rest = usize::try_from(version).ok().and_then(|version| UPGRADES.get(version..));
    rest.ok_or_else(|| Problem::new("a newer Scabbard wrote this database").hint("upgrade Scabbard"))
}
