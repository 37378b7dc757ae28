use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn call(arguments: &str) -> String {
    format!(r#"{{"method":"tools/call","params":{{"name":"t","arguments":{arguments}}},"jsonrpc":"2.0","id":"a,}}"}}"#)
}

fn through(text: &str) -> String {
    String::from_utf8(Message::parse(text.as_bytes()).unwrap().encode()).unwrap()
}

#[test]
fn numbers_and_unknown_fields_pass_as_they_were_written() {
    let arguments = r#"{"big":123456789012345678901234567890,"price":1.10,"x-new":{"a":[null]}}"#;
    assert!(through(&call(arguments)).contains(arguments));
    assert!(!through(&call("{\r\n}")).contains(['\r', '\n']));
}

#[test]
fn half_a_character_is_replaced_and_a_whole_one_is_not() {
    assert!(through(&call(r#"{"t":"\ud83d\ude00 \\ud83d \ud83d"}"#)).contains(r#""\ud83d\ude00 \\ud83d \ufffd""#));
}

#[test]
fn what_could_be_read_in_two_ways_is_refused_under_its_id() {
    let twice =
        [r#"{"to":1,"to":2}"#, r#"{"a":[{"to":1,"t\u006f":2}]}"#, r#"{},"Arguments":{}"#, r#"{},"name":"u""#, "NaN"];
    for arguments in twice {
        let malformed = Message::parse(call(arguments).as_bytes()).unwrap_err();
        assert_eq!((malformed.id, malformed.has_method), (Id::parse(r#""a,}""#), true), "{arguments}");
    }
}

#[test]
fn nesting_is_refused_just_past_the_limit() {
    let nested = |depth: usize| call(&format!("{}{}", "[".repeat(depth - 2), "]".repeat(depth - 2)));
    assert!(Message::parse(nested(json::DEEPEST).as_bytes()).is_ok());
    for depth in [json::DEEPEST + 1, 100_000] {
        assert!(Message::parse(nested(depth).as_bytes()).unwrap_err().why.contains("128"));
    }
}

#[test]
fn a_byte_order_mark_does_not_hide_the_first_event() {
    let event = "\u{feff}data: {\"jsonrpc\":\"2.0\",\"method\":\"m\"}\n\n";
    let mut events = Events::default();
    assert_eq!([event, event].map(|text| events.feed(text.as_bytes()).len()), [1, 0]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn events_are_the_same_however_the_stream_is_cut(size in 1_usize..40, end in "\n|\r|\r\n") {
        let lines = [": hello", "id: 7", "data:", "", "event: message", "data: {\"jsonrpc\":\"2.0\",", "data:\"method\":\"m\"}", "", ""];
        let (mut events, stream) = (Events::default(), lines.join(&end));
        let found: Vec<_> = stream.as_bytes().chunks(size).flat_map(|bytes| events.feed(bytes)).collect();
        let found: Vec<_> = found.into_iter().map(|data| data.parse().unwrap().encode()).collect();
        prop_assert_eq!(found, [br#"{"jsonrpc":"2.0","method":"m"}"#]);
        prop_assert_eq!(events.last_id.as_deref(), Some("7"));
    }

    #[test]
    fn a_damaged_message_is_refused_or_goes_on_as_it_was_read(place in 0_usize..100, junk in r#"["\\{}\[\],:a-c0-9é]{0,3}"#) {
        let mut text = call(r#"{"a":["b",{"c":1}]}"#);
        text.insert_str(place.min(text.len()), &junk);
        if let Ok(message) = Message::parse(text.as_bytes()) {
            prop_assert_eq!(Message::parse(&message.encode()).unwrap().encode(), message.encode());
        }
    }
}
