-- SQLite and PostgreSQL both read this. No column is ever null. Times are seconds since the Unix epoch.

-- The one table that every tenant shares.
CREATE TABLE names (name TEXT PRIMARY KEY);

-- Whoever extends the numbering of arrivals or of packs locks this row first.
CREATE TABLE tenants (tenant TEXT PRIMARY KEY, seed TEXT NOT NULL, key TEXT NOT NULL, settings TEXT NOT NULL,
    arrivals BIGINT NOT NULL, counts TEXT NOT NULL);

-- Only the hash of a secret is kept. A session's parent is the token or the provider that it began with.
CREATE TABLE credentials (tenant TEXT NOT NULL, hash TEXT NOT NULL, id TEXT NOT NULL, kind TEXT NOT NULL,
    name TEXT NOT NULL, roles TEXT NOT NULL, extra TEXT NOT NULL, parent TEXT NOT NULL, expires BIGINT NOT NULL,
    PRIMARY KEY (tenant, hash));

-- `poll` names the latest request in which the machine waits for news.
CREATE TABLE machines (tenant TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, owner TEXT NOT NULL,
    key TEXT NOT NULL, joined BIGINT NOT NULL, seen BIGINT NOT NULL, pack BIGINT NOT NULL, status TEXT NOT NULL,
    is_busy BIGINT NOT NULL, is_removed BIGINT NOT NULL, poll TEXT NOT NULL, PRIMARY KEY (tenant, id));

-- `first`, `latest` and `turned` are copies of events. Events up to `pruned` are gone, and the head stays.
-- `is_dropped` says that the machine has pruned it, and `is_faulty` that no more of it is taken.
CREATE TABLE chains (tenant TEXT NOT NULL, run TEXT NOT NULL, machine TEXT NOT NULL, seq BIGINT NOT NULL,
    hash TEXT NOT NULL, head TEXT NOT NULL, first TEXT NOT NULL, latest TEXT NOT NULL, turned TEXT NOT NULL,
    started TEXT NOT NULL, words TEXT NOT NULL, is_upkeep BIGINT NOT NULL, is_ended BIGINT NOT NULL,
    pruned BIGINT NOT NULL, is_dropped BIGINT NOT NULL, is_faulty BIGINT NOT NULL, PRIMARY KEY (tenant, run));
CREATE INDEX chains_by_time ON chains (tenant, is_upkeep, started, run);
CREATE INDEX chains_by_machine ON chains (tenant, machine, run);

CREATE TABLE events (tenant TEXT NOT NULL, run TEXT NOT NULL, seq BIGINT NOT NULL, is_key BIGINT NOT NULL,
    body TEXT NOT NULL, PRIMARY KEY (tenant, run, seq));
CREATE INDEX key_events ON events (tenant, run, seq) WHERE is_key = 1;

-- The order in which events were committed, for exports and for retention.
CREATE TABLE arrivals (tenant TEXT NOT NULL, number BIGINT NOT NULL, time BIGINT NOT NULL, run TEXT NOT NULL,
    after BIGINT NOT NULL, upto BIGINT NOT NULL, is_end BIGINT NOT NULL, PRIMARY KEY (tenant, number));

CREATE TABLE packs (tenant TEXT NOT NULL, version BIGINT NOT NULL, time TEXT NOT NULL, author TEXT NOT NULL,
    change TEXT NOT NULL, body TEXT NOT NULL, signature TEXT NOT NULL, PRIMARY KEY (tenant, version));

-- One order has a row for each machine. `turn` keeps them in their order.
CREATE TABLE orders (tenant TEXT NOT NULL, id TEXT NOT NULL, machine TEXT NOT NULL, turn BIGINT NOT NULL,
    errand TEXT NOT NULL, expires BIGINT NOT NULL, reply TEXT NOT NULL, PRIMARY KEY (tenant, id, machine));
CREATE INDEX open_orders ON orders (tenant, machine) WHERE reply = '';

-- Until `taken`, a server is posting it to the webhook. That is for ever once it has.
CREATE TABLE alerts (tenant TEXT NOT NULL, id TEXT NOT NULL, time BIGINT NOT NULL, kind TEXT NOT NULL,
    machine TEXT NOT NULL, run TEXT NOT NULL, text TEXT NOT NULL, detail TEXT NOT NULL, closed_by TEXT NOT NULL,
    taken BIGINT NOT NULL, PRIMARY KEY (tenant, id));
