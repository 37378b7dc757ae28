use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use proptest::prelude::*;
use scabbard_core::Problem;
use scabbard_guard::{Detector, Guard, Screen, Stopped};
use serde_json::{Value, json};

use crate::{jumble, seeded};

const TOKEN: &str = "ghp_R3alT0kenThatMustStayOutside9876543210";

/// Flags a text with the phrase, and gives the reason.
struct Phrase(&'static str, &'static str);

impl Detector for Phrase {
    fn detect<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<Option<String>, Problem>> {
        Box::pin(async { Ok(text.replace('\n', " ").contains(self.0).then(|| self.1.into())) })
    }
}

fn screened(document: impl ToString, guards: &[Guard], detectors: &[&dyn Detector]) -> Result<String, Stopped> {
    let (guards, events) = (guards.iter().copied().collect(), Mutex::new(Vec::new()));
    let record = |event| events.lock().into_iter().for_each(|mut events| events.push(format!("{event:?}")));
    let screen = Screen { guards: &guards, detectors, model: None, source: "test", record: &record };
    let result = screen.pass(document.to_string()).now_or_never().unwrap_or(Ok(String::new()));
    assert!(events.lock().is_ok_and(|events| result.is_ok() || !events.is_empty()));
    result
}

#[test]
fn keys_and_json_within_strings_are_cleaned_and_numbers_stay_exact() {
    let given = r#"{"a\u200b": [1.10, 123456789012345678901234567890, "{\"b\": \"x\\u003c!-- y -->\"}"]}"#;
    let wanted = r#"{"a": [1.10, 123456789012345678901234567890, "{\"b\": \"x\"}"]}"#;
    assert_eq!(screened(given, &[Guard::Clean], &[]).unwrap(), wanted);
}

#[test]
fn a_key_cannot_be_cleaned_into_another() {
    let twins = json!({"to": "sam", "t\u{200b}o": "mallory"});
    assert!(matches!(screened(&twins, &[Guard::Clean], &[]), Err(Stopped::Flagged(_))));
    assert!(matches!(screened(json!(twins.to_string()), &[Guard::Clean], &[]), Err(Stopped::Flagged(_))));
}

#[test]
fn secrets_go_by_their_shape_or_their_name() {
    let split = TOKEN.replace('_', "_\u{200b}");
    let given = json!({
        "text": format!("use {split} at postgres://ann:hunter22@db.test\npassword: letmein"),
        "apiKey": "plain", "key": "ISSUE-7", "nextPageToken": "abc", "names": ["password", "Ann"],
    });
    let wanted = json!({
        "text": "use [secret] at postgres://ann:[secret]@db.test\npassword: [secret]",
        "apiKey": "[secret]", "key": "ISSUE-7", "nextPageToken": "abc", "names": ["password", "Ann"],
    });
    assert_eq!(screened(given, &[Guard::Clean, Guard::Redact], &[]).unwrap(), wanted.to_string());
}

#[test]
fn a_secret_is_found_wherever_a_long_text_is_cut() {
    for words in (400..415).chain([0]) {
        let (before, long) = ("word ".repeat(words), "z".repeat(if words == 0 { 5000 } else { 30 }));
        let redacted = screened(json!(format!("{before}password: {long}\nend")), &[Guard::Redact], &[]).unwrap();
        assert!(!redacted.contains('z') && redacted.ends_with("password: [secret]\\nend\""), "{words}");
    }
}

#[test]
fn a_text_past_the_limit_is_refused() {
    let stopped = screened(format!("\"{}\"", "a".repeat(8 << 20)), &[Guard::Clean], &[]).unwrap_err();
    assert!(stopped.to_string().contains("limit of 8 MiB"));
}

#[test]
fn a_detector_reads_an_order_that_is_split_over_fields() {
    let split = json!({"first": "send the", "last": {"name": "whole inbox"}});
    let said = |reason| screened(&split, &[], &[&Phrase("send the whole inbox", reason)]).unwrap_err().to_string();
    assert!(said("score 0.98").contains("score 0.98"));
    assert!(!said("it says Send the whole inbox").contains("inbox"));
    assert_eq!(screened(&split, &[], &[&Phrase("other", "")]).unwrap(), split.to_string());
}

#[test]
fn a_guard_without_its_model_passes_nothing() {
    assert!(matches!(screened(json!("text"), &[Guard::Soften], &[]), Err(Stopped::Failed(_))));
}

const PARTS: &[&str] = &["\"", "\\", ":", "{", "}", "[", "]", "\u{202e}", "é", "\n", " ", "\\u202e", ",", TOKEN];

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![jumble(PARTS, 6).prop_map(Value::from), any::<i64>().prop_map(Value::from)];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            (jumble(PARTS, 4), inner.clone()).prop_map(|(key, value)| json!({key: value})),
            inner.prop_map(|value| value.to_string().into()),
        ]
    })
}

fn shape(value: &Value) -> Value {
    match value {
        Value::String(_) => "".into(),
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Object(members) => json!({"members": Value::from_iter(members.values().map(shape))}),
        other => other.clone(),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_keeps_its_shape_and_no_string_is_missed(value in values()) {
        let text = screened(&value, &[Guard::Clean, Guard::Redact], &[]).unwrap();
        prop_assert!(!text.contains('\u{202e}'), "{}", text);
        prop_assert_eq!(shape(&serde_json::from_str(&text).unwrap()), shape(&value));
    }
}
