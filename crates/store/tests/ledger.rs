//! Any change to a stored event is found, and an older ledger opens whole.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use scabbard_core::digest;
use scabbard_core::event::Event;
use scabbard_core::policy::Decision;
use scabbard_store::{Chain, Mention, Reader, State, Verification};

const EVENTS: i64 = 6;

fn ledger() -> (tempfile::TempDir, State, rusqlite::Connection) {
    let folder = tempfile::tempdir().unwrap();
    let state = State::open(folder.path()).unwrap();
    let event = |number| Event {
        action: "net.read".into(),
        resource: format!("GET a.test/{number}"),
        decision: Some(Decision::Allow),
        port: Some(443),
        ..Event::default()
    };
    Chain::begin(&state, event(1)).unwrap().finish((2..=EVENTS).map(event)).unwrap();
    assert_eq!(Verification::of(&state, None).unwrap().findings, []);
    let db = rusqlite::Connection::open(folder.path().join("ledger.db")).unwrap();
    (folder, state, db)
}

#[test]
fn a_ledger_of_the_first_version_gains_its_index_and_still_verifies() {
    let (_folder, state, db) = ledger();
    db.execute_batch("DROP TABLE mentions; DROP INDEX runs_of_workspace; PRAGMA user_version = 1").unwrap();
    let found = Reader::open(&state).unwrap().first_mentions(Mention::Url(&"a.test".parse().unwrap(), "/4"), false);
    assert_eq!(Vec::from_iter(found.unwrap().iter().map(|event| event.seq)), [4]);
    let verified = Verification::of(&state, None).unwrap();
    assert_eq!((verified.findings, verified.events), (Vec::new(), EVENTS as u64));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::with_cases(40) })]

    #[test]
    fn an_edit_is_named_even_if_its_hash_is_mended(seq in 1..=EVENTS, digit in 0..9_u8, mend in any::<bool>()) {
        let (_folder, state, db) = ledger();
        let body: String = db.query_row("SELECT body FROM events WHERE seq = ?", [seq], |row| row.get(0)).unwrap();
        let edited = body.replace("a.test", &format!("{digit}.test"));
        let hash = digest(if mend { &edited } else { &body }.as_bytes());
        db.execute("UPDATE events SET body = ?, hash = ? WHERE seq = ?", rusqlite::params![edited, hash, seq]).unwrap();
        let findings = Verification::of(&state, None).unwrap().findings;
        prop_assert_eq!(findings.len(), 1);
        let is_named = findings[0].event.as_ref().unwrap().ends_with(&format!("-{seq}"));
        prop_assert!(findings[0].kind == "edited" && is_named, "{:?}", findings);
    }
}
