//! Carries a permitted call to its server, and all that comes of it back. The run is labelled before any of that is
//! passed on.
//!
//! A server of the old era asks the client with a request of its own, and one of the new era with a result that the
//! client answers by calling again. Either is turned into the other here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use scabbard_core::label::Label;
use scabbard_monitor::{Outcome, Permit, Refusal};
use serde_json::json;
use serde_json::value::RawValue;

use super::calls::{Call, refused, turned_down};
use super::{Session, failed, no_such_method};
use crate::client::{Asker, needs_input};
use crate::link::{Event, Exchange, Failure};
use crate::screen::{self, Withheld};
use crate::wire::{self, Answer, Id, Message, Object, Request};
use crate::{lock, nonce};

const MOST_PARKED: usize = 64;
const PARKED_FOR: Duration = Duration::from_secs(3600);
const MOST_ROUNDS: u32 = 32;
const MOST_INPUTS: usize = 256;
const ANSWERS: &str = "inputResponses";
const STATE: &str = "requestState";
/// The one key of the `inputRequests` that stand for a request of the old era.
const ONLY_INPUT: &str = "input";

pub(super) struct Relay {
    call: Call,
    permit: Permit,
    exchange: Option<Exchange>,
    /// The server's request that the client has still to answer.
    waiting: Option<(Id, Request)>,
    rounds: u32,
}

/// A call that goes on when the client makes it again with its answers. It is decided and counted once.
pub(super) struct Parked {
    key: blake3::Hash,
    since: Instant,
    relay: Relay,
}

enum Stop {
    Refused(Box<Refusal>),
    Failed(String),
}

enum Step {
    Done(Answer),
    /// With this result, which asks the client for input.
    Park(Object),
}

impl Session {
    pub(super) fn resume(&self, asker: &Asker, call: &Call) -> Option<Relay> {
        let params = &call.request.params;
        let key = (asker.client.is_new() && params.get(ANSWERS).or(params.get(STATE)).is_some())
            .then(|| key(call, params))?;
        let mut relay = {
            let parked = &mut lock(&self.state).parked;
            parked.remove(parked.iter().position(|parked| parked.key == key)?)?.relay
        };
        relay.exchange.iter_mut().for_each(|exchange| exchange.set_parked(false));
        let answer = params.read::<Object>(ANSWERS).and_then(|answers| answers.read::<Object>(ONLY_INPUT));
        match (&relay.exchange, answer) {
            (Some(exchange), Some(answer)) => {
                exchange.link.send(&Message::Response(relay.waiting.take().map(|(id, _)| id), Ok(answer)))
            }
            (Some(_), None) => {}
            // The rest stays as it was decided on.
            (None, _) => {
                let (decided, more) = (&mut relay.call.request.params, [ANSWERS, STATE, "_meta"]);
                decided.remove(&more);
                params.members().filter(|(key, _)| more.contains(key)).for_each(|(key, it)| decided.set(key, it));
            }
        }
        Some(relay)
    }

    /// A request to the model carries the server's words, whatever its manifest says of results.
    pub(super) fn label_for(&self, server: &str, request: &Request) {
        if !["roots/list", "elicitation/create"].contains(&request.method.as_str()) {
            self.monitor.label(Label::Untrusted, &format!("a sampling request of the server {server}"));
        }
    }
}

impl Relay {
    pub(super) fn new(call: Call, permit: Permit) -> Self {
        Self { call, permit, exchange: None, waiting: None, rounds: 0 }
    }

    pub(super) async fn run(mut self, session: &Arc<Session>, asker: &Asker) -> Answer {
        match self.follow(session, asker).await {
            Ok(Step::Done(answer)) => self.deliver(session, answer).await,
            Ok(Step::Park(result)) => {
                self.exchange.iter_mut().for_each(|exchange| exchange.set_parked(true));
                let parked = Parked { key: key(&self.call, &result), since: Instant::now(), relay: self };
                let all = &mut lock(&session.state).parked;
                all.push_back(parked);
                while all.len() > MOST_PARKED || all.front().is_some_and(|oldest| oldest.since.elapsed() > PARKED_FOR) {
                    all.pop_front();
                }
                Ok(result)
            }
            Err(Stop::Refused(refusal)) => refused(&self.call.request.method, &refusal),
            Err(Stop::Failed(why)) => {
                self.permit.report(Outcome { failure: Some(why.clone()), ..Outcome::default() });
                Err(failed(why))
            }
        }
    }

    async fn follow(&mut self, session: &Arc<Session>, asker: &Asker) -> Result<Step, Stop> {
        loop {
            if let Some((_, request)) = &self.waiting {
                let inputs = Object::default().with(
                    ONLY_INPUT,
                    &Object::default().with("method", &request.method).with("params", &request.params),
                );
                let state = nonce().map_err(|problem| Stop::Failed(problem.to_string()))?;
                return Ok(Step::Park(
                    Object::from(json!({"resultType": "input_required", STATE: state})).with("inputRequests", &inputs),
                ));
            }
            match self.next(asker).await? {
                Event::Notification(note)
                    if note.method == "notifications/message" && !asker.client.wants_logged(&note) => {}
                Event::Notification(note) => {
                    self.label();
                    asker.tell(note).await;
                }
                Event::Request(id, request)
                    if let Some(lacked) = asker
                        .client
                        .lacks(&request)
                        .filter(|_| asker.client.is_new() && request.method != "roots/list")
                        && self.exchange.as_ref().is_some_and(Exchange::is_alone) =>
                {
                    self.pass_request(session, asker, id, request);
                    let error =
                        wire::error(wire::MISSING_CAPABILITY, &format!("the server needs {lacked} of the client"));
                    return Ok(Step::Done(Err(error.with("data", &json!({"requiredCapabilities": {lacked: {}}})))));
                }
                Event::Request(id, request) => self.pass_request(session, asker, id, request),
                Event::Answer(Ok(result)) if needs_input(&result) => {
                    self.exchange = None;
                    let inputs = self.inputs_of(session, &result);
                    if asker.client.is_new() {
                        return Ok(Step::Park(result));
                    }
                    if let Err(error) = self.fetch_inputs(session, asker, inputs, &result).await? {
                        return Ok(Step::Done(Err(error)));
                    }
                }
                Event::Answer(answer) => return Ok(Step::Done(answer)),
                Event::Failure(Failure { is_unread: true, .. }) if self.rounds == 1 => self.exchange = None,
                Event::Failure(failure) => return Err(Stop::Failed(self.call.upstream.says(&failure.why))),
            }
        }
    }

    /// Makes the request unless it is under way, and waits for the server's next word on it.
    async fn next(&mut self, asker: &Asker) -> Result<Event, Stop> {
        let Self { call, permit, .. } = self;
        let exchange = match &mut self.exchange {
            Some(exchange) => exchange,
            none => {
                self.rounds += 1;
                if self.rounds > MOST_ROUNDS {
                    return Err(Stop::Failed(call.upstream.says(&format!("asked for input {MOST_ROUNDS} times"))));
                }
                let connection = call.upstream.connect().await.map_err(Stop::Failed)?;
                // The run may have read more while the client was asked.
                if self.rounds > 1 && !permit.is_current() {
                    permit.renew().await.map_err(Stop::Refused)?;
                }
                let mut request = call.request.clone();
                asker.client.sign(&mut request.params, connection.is_new());
                connection.log_for(&asker.client);
                let send = async { connection.link.request(request, call.headers.clone(), true) };
                none.insert(permit.start(send).await.map_err(Stop::Refused)?)
            }
        };
        let patience = call.upstream.server.patience;
        loop {
            match permit.hold(tokio::time::timeout(patience, exchange.next())).await.map_err(Stop::Refused)? {
                Ok(event) => return Ok(event),
                Err(_) if exchange.link.is_asking() => {}
                Err(_) => break,
            }
        }
        self.exchange = None;
        self.call.upstream.end_if_hung(&asker.client).await;
        Err(Stop::Failed(self.call.upstream.says(&format!("has said nothing for {} s", patience.as_secs()))))
    }

    fn pass_request(&mut self, session: &Arc<Session>, asker: &Asker, id: Id, request: Request) {
        let Some(exchange) = &self.exchange else { return };
        if asker.client.lacks(&request).is_some() {
            return exchange.link.send(&Message::Response(Some(id), Err(no_such_method())));
        }
        if request.method != "roots/list" {
            self.label();
        }
        session.label_for(&self.call.upstream.server.name, &request);
        match asker.client.is_new() {
            true => self.waiting = Some((id, request)),
            false => exchange.link.answer_with(id, session.ask_client(Some(asker.reply.clone()), request)),
        }
    }

    fn inputs_of(&self, session: &Session, result: &Object) -> Vec<(String, Request)> {
        self.label();
        let inputs = result.read::<Object>("inputRequests").unwrap_or_default();
        let request = |(key, input): (&str, &RawValue)| {
            let input = serde_json::from_str::<Object>(input.get()).unwrap_or_default();
            let request = Request {
                method: input.read("method").unwrap_or_default(),
                params: input.read("params").unwrap_or_default(),
            };
            session.label_for(&self.call.upstream.server.name, &request);
            (key.to_owned(), request)
        };
        // A client of the new era gets those past the limit too, unread.
        if inputs.members().nth(MOST_INPUTS).is_some() {
            session.label_for(&self.call.upstream.server.name, &Request::new("", Object::default()));
        }
        inputs.members().take(MOST_INPUTS).map(request).collect()
    }

    /// Asks a client of the old era, and makes the request ready to be made again with its answers.
    async fn fetch_inputs(
        &mut self,
        session: &Arc<Session>,
        asker: &Asker,
        inputs: Vec<(String, Request)>,
        result: &Object,
    ) -> Result<Result<(), Object>, Stop> {
        if let Some(lacked) = inputs.iter().find_map(|(_, request)| asker.client.lacks(request)) {
            return Err(Stop::Failed(
                self.call.upstream.says(&format!("needs {lacked}, which the client does not offer")),
            ));
        }
        let (keys, asks): (Vec<_>, Vec<_>) = inputs
            .into_iter()
            .map(|(key, request)| (key, session.ask_client(Some(asker.reply.clone()), request)))
            .unzip();
        let answers = match self.permit.hold(try_join_all(asks)).await.map_err(Stop::Refused)? {
            Ok(answers) => {
                keys.iter().zip(answers).fold(Object::default(), |all, (key, answer)| all.with(key, &answer))
            }
            Err(error) => return Ok(Err(error)),
        };
        let params = &mut self.call.request.params;
        params.remove(&[ANSWERS, STATE]);
        result.get(STATE).into_iter().for_each(|state| params.set(STATE, state));
        Some(answers)
            .filter(|answers| !answers.is_empty())
            .into_iter()
            .for_each(|answers| params.set(ANSWERS, &answers));
        Ok(Ok(()))
    }

    fn label(&self) {
        self.permit.returned(&self.call.contract, [], false, false);
    }

    async fn deliver(self, session: &Session, answer: Answer) -> Answer {
        let (Ok(object) | Err(object)) = &answer;
        let (mut hash, mut size) = (blake3::Hasher::new(), 0);
        for (key, value) in object.members() {
            hash.update(key.as_bytes()).update(value.get().as_bytes());
            size += value.get().len() as u64;
        }
        let is_error = answer.is_err() || object.read("isError") == Some(true);
        let failure = is_error.then(|| "the server answered with an error".into());
        self.permit.report(Outcome {
            status: None,
            output_size: size,
            output_hash: Some(format!("blake3:{}", hash.finalize())),
            failure,
        });
        if answer.is_err() && object.read("code") == Some(wire::NO_SUCH_METHOD) {
            return Err(no_such_method());
        }
        let Content { texts, has_media, links } = Content::of(object);
        let structured = object.get("structuredContent").map(|value| value.get());
        self.permit.returned(
            &self.call.contract,
            texts.iter().map(String::as_str).chain(structured),
            is_error,
            has_media,
        );
        session.note_resources(&self.call.upstream, links);
        let is_untrusted = || has_media || self.call.contract.labels().has(Label::Untrusted);
        let Some(guards) = session.gateway.screen.as_deref().filter(|_| is_untrusted()) else { return answer };
        let (source, method) = (self.call.contract.name(), &self.call.request.method);
        match self.permit.hold(screen::answer(guards, &session.monitor, &source, answer)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(Withheld { problem, halts })) => {
                if halts {
                    (session.gateway.notice)(&format!("{source}: {}", problem.in_short()));
                    session.monitor.kill("a guardrail");
                }
                turned_down(method, &format!("scabbard: the call to {source} was made, but {problem}"))
            }
            Err(refusal) => refused(method, &refusal),
        }
    }
}

impl Drop for Relay {
    /// The question may have been for another call, which would wait for ever.
    fn drop(&mut self) {
        if let Some((exchange, (id, _))) = self.exchange.as_ref().zip(self.waiting.take()) {
            exchange.link.send(&Message::Response(Some(id), Err(failed("the client did not answer"))));
        }
    }
}

/// What a result holds.
#[derive(Default)]
struct Content {
    texts: Vec<String>,
    has_media: bool,
    links: Vec<String>,
}

impl Content {
    fn of(result: &Object) -> Self {
        let (mut this, mut blocks) =
            (Self { texts: Vec::from_iter(result.read("message")), ..Self::default() }, Vec::new());
        for key in ["content", "contents", "messages"].into_iter().filter(|key| result.get(key).is_some()) {
            let items = result.read::<Vec<Object>>(key).and_then(|items| match key {
                "messages" => items.iter().map(|message| message.read("content")).collect(),
                _ => Some(items),
            });
            // What cannot be read here may be an image to the client.
            this.has_media |= items.is_none();
            blocks.extend(items.into_iter().flatten());
        }
        for block in blocks {
            let block = block.read::<Object>("resource").unwrap_or(block);
            this.has_media |= block.get("data").or(block.get("blob")).is_some();
            this.texts.extend(block.read("text"));
            this.links.extend(block.read("uri"));
        }
        this
    }
}

/// The same for a call and for its repetition with the state that `holder` has.
fn key(call: &Call, holder: &Object) -> blake3::Hash {
    let read = |object: &Object, key| object.read::<serde_json::Value>(key).unwrap_or_default();
    let named = ["name", "uri", "arguments"].map(|key| read(&call.request.params, key));
    blake3::hash(
        json!([call.upstream.server.name, call.request.method, named, read(holder, STATE)]).to_string().as_bytes(),
    )
}
