//! Failures, retries and keys are tested on real connections, in `tests/test_model_client.py`.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use scabbard_model::{Api, Body, Message, Model, Question, Web};
use serde_json::{Value, json};

const KEY: &str = "a-key-of-some-length";

/// Says back the request and the key, in the form of both APIs.
struct Mirror;

impl Web for Mirror {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'_, io::Result<http::Response<Body>>> {
        let said = format!("[{}, \"{KEY}\"]", String::from_utf8_lossy(request.body()));
        let reply = json!({
            "choices": [{"finish_reason": "stop", "message": {"content": said}}],
            "content": [{"type": "text", "text": said}], "stop_reason": "end_turn",
        });
        Box::pin(async move {
            Ok(http::Response::new(Full::from(reply.to_string()).map_err(io::Error::other).boxed_unsync()))
        })
    }
}

#[tokio::test]
async fn turns_keep_their_roles_and_the_key_never_comes_back() {
    let messages = [Message::System("s".into()), Message::User("u".into()), Message::Assistant("a".into())];
    let question = Question { purpose: "test", messages: &messages, most_tokens: 9 };
    let turn = |role, content| json!({"role": role, "content": content});
    let (system, user, assistant) = (turn("system", "s"), turn("user", "u"), turn("assistant", "a"));
    for (api, wanted) in [
        (Api::OpenAi, json!({"model": "m", "max_tokens": 9, "temperature": 0, "messages": [system, user, assistant]})),
        (Api::Anthropic, json!({"model": "m", "max_tokens": 9, "system": "s", "messages": [user, assistant]})),
    ] {
        let model = Model::new("m", api, "model.test".parse().unwrap(), Arc::new(Mirror)).with_key(KEY).unwrap();
        let said: Value = serde_json::from_str(&model.text(&question, &drop).await.unwrap()).unwrap();
        assert_eq!(said, json!([wanted, "[secret]"]));
    }
}
