//! Mutated messages, and streams of them.

use scabbard_fuzz::{Target, chunks};
use tokio::io::BufReader;

use super::*;

fn outcome(gathered: Gathered) -> Option<Result<String, String>> {
    let text = |message: Message| String::from_utf8(message.encode()).unwrap();
    gathered.sift(&[]).map(|message| message.map(text).map_err(|malformed| format!("{malformed:?}")))
}

#[test]
fn messages() {
    Target::new("mcp-messages", 5000).run(|bytes| {
        let Ok(message) = Message::parse(bytes) else { return false };
        let line = message.encode();
        assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
        assert_eq!(Message::parse(&line).unwrap().encode(), line);

        // What a peer reads is what was decided on, and what was sent.
        let passed = match serde_json::from_slice::<Value>(&line) {
            // This reader stops one level short of the gateway.
            Err(error) if error.to_string().starts_with("recursion limit") => return true,
            other => other.unwrap(),
        };
        if let Message::Request(_, request) | Message::Notification(request) = &message {
            assert_eq!(passed["method"], request.method);
            for key in DECIDING {
                let mut alike = passed["params"].as_object().into_iter().flatten();
                let found = alike.rfind(|(name, _)| json::fold(name) == key).map(|(_, value)| value);
                assert_eq!(found, request.params.read::<Value>(key).as_ref());
            }
            for (name, text) in headers::standard(request) {
                let given = [(name.clone(), headers::encode(&text))].into_iter().collect();
                assert_eq!(headers::mismatch(&vec![(name, text)], &given), None);
            }
        }
        if let Ok(sent) = serde_json::from_slice::<Value>(bytes) {
            for key in ["id", "method", "params", "result", "error"] {
                let is_stray =
                    key == "params" && (sent["method"].is_null() || sent[key].is_null() || sent[key] == json!({}));
                assert!(is_stray || sent[key] == passed[key], "{key}");
            }
        }
        true
    });
}

#[test]
fn lines() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    Target::new("mcp-lines", 2000).run(|bytes| {
        let read = async |size| {
            let (mut from, mut all) = (BufReader::with_capacity(size, bytes), Vec::new());
            while let Some(line) = read_line(&mut from).await.unwrap() {
                all.extend(outcome(line));
            }
            all
        };
        let whole = runtime.block_on(read(bytes.len() + 1));
        assert_eq!(whole, runtime.block_on(read(1 + bytes.len() % 13)));
        let valid = bytes.split(|byte| *byte == b'\n').filter_map(|line| Message::parse(line).ok());
        let mut found = whole.iter().flatten();
        assert!(
            valid.into_iter().all(|message| found.any(|line| line.as_bytes() == message.encode())),
            "a message is lost"
        );
        whole.iter().any(Result::is_ok)
    });
}

#[test]
fn events() {
    Target::new("mcp-events", 2000).run(|bytes| {
        let read = |pieces: &mut dyn Iterator<Item = &[u8]>| {
            let mut events = Events::default();
            let all = Vec::from_iter(pieces.flat_map(|piece| events.feed(piece)).filter_map(outcome));
            (all, events.last_id, events.retry_ms)
        };
        let whole = read(&mut [bytes].into_iter());
        assert_eq!(whole, read(&mut chunks(bytes)));
        if let Ok(text) = str::from_utf8(bytes) {
            let unspaced = |message: Message| String::from_utf8(message.encode()).unwrap().replace(' ', "");
            let found = Events::default().feed(bytes).into_iter().flat_map(Gathered::parse);
            let expected = data_by_the_standard(text).into_iter().flat_map(|data| Message::parse(data.as_bytes()));
            assert_eq!(Vec::from_iter(found.map(unspaced)), Vec::from_iter(expected.map(unspaced)));
        }
        whole.0.iter().any(Result::is_ok)
    });
}

/// The data of each event, as HTML's "Interpreting an event stream" has it, but with the blank after the colon.
fn data_by_the_standard(text: &str) -> Vec<String> {
    let text = scabbard_core::text::without_bom(text).replace("\r\n", "\n").replace('\r', "\n");
    let (mut all, mut data) = (Vec::new(), String::new());
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        match line.split_once(':').unwrap_or((line, "")) {
            _ if line.is_empty() => all.push(std::mem::take(&mut data)),
            ("data", value) => data.extend([value, "\n"]),
            _ => {}
        }
    }
    all
}
