//! How often anyone may ask. Each server counts by itself.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Instant;

use http::StatusCode;
use scabbard_core::Problem;
use tokio::sync::MutexGuard;

use super::reply::{Failure, Reply};
use crate::caller::{Caller, Kind};
use crate::lock;

/// Requests in a second, and in a burst.
const PERSON: (f64, f64) = (30.0, 300.0);
const MACHINE: (f64, f64) = (100.0, 1000.0);
/// Sign-ins and wrong credentials from one address.
const STRANGER: (f64, f64) = (2.0, 60.0);
const LOG: (f64, f64) = (0.2, 5.0);
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Limits {
    /// By the hash of a credential that was good.
    known: Mutex<HashMap<String, Bucket>>,
    strangers: Mutex<HashMap<IpAddr, Bucket>>,
    log: Mutex<Option<Bucket>>,
    turn: tokio::sync::Mutex<()>,
}

struct Bucket {
    rate: (f64, f64),
    left: f64,
    time: Instant,
}

impl Limits {
    /// Call this before the credential is looked up. Those that are new to this server take turns, so that wrong ones
    /// neither flood the database nor shut out a good one from the same address.
    pub(crate) async fn spend(&self, credential: &str) -> Reply<Option<MutexGuard<'_, ()>>> {
        let spent = lock(&self.known).get_mut(credential).map(|bucket| bucket.take());
        match spent {
            Some(spent) => spent.map(|()| None),
            None => Ok(Some(self.turn.lock().await)),
        }
    }

    pub(crate) fn spend_as_stranger(&self, peer: IpAddr) -> Reply<()> {
        entry(&mut lock(&self.strangers), peer, STRANGER).take()
    }

    pub(crate) fn learn(&self, credential: String, caller: &Caller) {
        entry(&mut lock(&self.known), credential, if caller.kind == Kind::Machine { MACHINE } else { PERSON });
    }

    /// A database that is away fails every request alike.
    pub(crate) fn may_log(&self) -> bool {
        lock(&self.log).get_or_insert_with(|| Bucket::full(LOG)).take().is_ok()
    }
}

impl Bucket {
    fn full(rate: (f64, f64)) -> Self {
        Self { rate, left: rate.1, time: Instant::now() }
    }

    fn take(&mut self) -> Reply<()> {
        self.left = (self.left + self.time.elapsed().as_secs_f64() * self.rate.0).min(self.rate.1);
        self.time = Instant::now();
        if self.left < 1.0 {
            let problem =
                Problem::new(format!("there are more requests than the limit of {} in a second", self.rate.0));
            return Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, problem.hint("wait a moment")));
        }
        self.left -= 1.0;
        Ok(())
    }
}

fn entry<K: Hash + Eq>(all: &mut HashMap<K, Bucket>, key: K, rate: (f64, f64)) -> &mut Bucket {
    if all.len() >= MOST_REMEMBERED {
        all.clear();
    }
    all.entry(key).or_insert_with(|| Bucket::full(rate))
}
