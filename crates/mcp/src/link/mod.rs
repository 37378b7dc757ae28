//! One connection to a server: it numbers the requests, and sorts what comes back to them.

mod http;
mod pipes;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::mpsc;

use self::http::Remote;
use crate::wire::headers::Mirrored;
use crate::wire::{self, Answer, Gathered, Id, Message, Object, Request};
use crate::{Task, Way, detach, lock};

const PROGRESS_TOKEN: &str = "progressToken";
/// A request whose client takes nothing for this long is given up, so that it holds up no other.
const TAKE_WITHIN: Duration = Duration::from_secs(30);
const MOST_ASKED: usize = 64;
const LONGEST_WORD: usize = 12;

pub(crate) struct Link {
    transport: Transport,
    secrets: Vec<String>,
    pending: Mutex<BTreeMap<u64, Pending>>,
    next: AtomicU64,
    /// For what belongs to no request.
    unrelated: mpsc::Sender<Event>,
    /// The work on the server's own requests.
    asked: Mutex<HashMap<Id, Task>>,
    /// Why it ended.
    ended: OnceLock<String>,
    pub is_new: AtomicBool,
    tasks: Mutex<Vec<Task>>,
}

enum Transport {
    Pipes { lines: mpsc::UnboundedSender<Vec<u8>>, _life: Box<dyn Send + Sync> },
    Http(Arc<Remote>),
}

struct Pending {
    events: mpsc::Sender<Event>,
    /// The token as the server has it, and as the client gave it.
    progress: Option<(Id, Box<RawValue>)>,
    /// A client waits for it, and can be told and asked things.
    is_relayed: bool,
    /// Its client is away to get an answer, and takes nothing meanwhile.
    is_parked: bool,
}

pub(crate) enum Event {
    Notification(Request),
    Request(Id, Request),
    Answer(Answer),
    /// There will be no answer. The words are the gateway's own.
    Failure(Failure),
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub why: String,
    /// The server turned the request away unread, so it can be made again.
    pub is_unread: bool,
}

/// A request that is under way. Dropping it cancels the request.
pub(crate) struct Exchange {
    pub link: Arc<Link>,
    id: u64,
    events: mpsc::Receiver<Event>,
    /// What had come when it was parked.
    backlog: VecDeque<Event>,
    /// A handshake is never cancelled.
    is_cancellable: bool,
    post: Option<Task>,
}

impl Link {
    pub(crate) fn open(way: Way, mut secrets: Vec<String>, unrelated: mpsc::Sender<Event>) -> Arc<Self> {
        // A password such as `postgres` is in honest names and text too.
        secrets.retain(|secret| secret.len() > LONGEST_WORD || !secret.bytes().all(|byte| byte.is_ascii_lowercase()));
        Arc::new_cyclic(|this| {
            let (transport, tasks) = match way {
                Way::Process { input, output, life } => {
                    let (lines, tasks) = pipes::start(this.clone(), input, output);
                    (Transport::Pipes { lines, _life: life }, tasks)
                }
                Way::Remote { url, headers, web, login } => {
                    (Transport::Http(Remote::new(this.clone(), url, headers, web, login).into()), Vec::new())
                }
            };
            let (pending, asked, ended, is_new) = Default::default();
            Self { transport, secrets, pending, next: 1.into(), unrelated, asked, ended, is_new, tasks: tasks.into() }
        })
    }

    pub(crate) fn request(self: &Arc<Self>, mut request: Request, headers: Mirrored, is_relayed: bool) -> Exchange {
        let (id, (sender, events)) = (self.next.fetch_add(1, Ordering::Relaxed), mpsc::channel(32));
        let mut pending = lock(&self.pending);
        let progress = request.params.meta().get(PROGRESS_TOKEN).and_then(|given| {
            let token = Id::parse(given.get())?;
            // Clients that share a session may choose the same one.
            let is_taken = pending.values().any(|other| other.progress.as_ref().is_some_and(|(own, _)| *own == token));
            let token = if is_taken { Id::parse(&format!("\"scabbard-{id}\""))? } else { token };
            request.params.edit_meta(|meta| meta.set(PROGRESS_TOKEN, &token.raw()));
            Some((token, given.to_owned()))
        });
        if self.ended.get().is_none() {
            pending.insert(id, Pending { events: sender, progress, is_relayed, is_parked: false });
        }
        drop(pending);
        let is_cancellable = !["initialize", "server/discover"].contains(&request.method.as_str());
        let message = Message::Request(id.into(), request);
        let post = match &self.transport {
            Transport::Pipes { lines, .. } => lines.send(message.encode()).ok().and(None),
            Transport::Http(remote) => Some(Task::spawn(Arc::clone(remote).request(id, message, headers))),
        };
        Exchange { link: Arc::clone(self), id, events, backlog: VecDeque::new(), is_cancellable, post }
    }

    /// Sends a notification or a response, on which nothing waits.
    pub(crate) fn send(&self, message: &Message) {
        match &self.transport {
            Transport::Pipes { lines, .. } => drop(lines.send(message.encode())),
            Transport::Http(remote) => detach(Arc::clone(remote).tell(message.clone())),
        }
    }

    /// Completes the handshake of the old era.
    pub(crate) async fn initialized(&self, version: String) {
        let done = Message::Notification(Request::new("notifications/initialized", Object::default()));
        let Transport::Http(remote) = &self.transport else { return self.send(&done) };
        let _ = remote.version.set(version);
        Arc::clone(remote).tell(done).await;
        lock(&self.tasks).push(Task::spawn(Arc::clone(remote).listen()));
    }

    /// Answers the server's request `id` with what `work` comes to, unless the server cancels it.
    pub(crate) fn answer_with(self: &Arc<Self>, id: Id, work: impl Future<Output = Answer> + Send + 'static) {
        let (link, mut asked) = (Arc::downgrade(self), lock(&self.asked));
        if asked.len() >= MOST_ASKED {
            return self
                .send(&Message::Response(Some(id), Err(wire::error(wire::INTERNAL_ERROR, "too many requests"))));
        }
        let respond = |id: Id| async move {
            let answer = work.await;
            let Some(link) = link.upgrade() else { return };
            link.send(&Message::Response(Some(id.clone()), answer));
            lock(&link.asked).remove(&id);
        };
        asked.insert(id.clone(), Task::spawn(respond(id)));
    }

    /// Whether the server waits for the client.
    pub(crate) fn is_asking(&self) -> bool {
        !lock(&self.asked).is_empty()
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.transport, Transport::Http(_))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.get().is_some()
    }

    pub(crate) fn end(&self, why: &str) {
        let _ = self.ended.set(why.into());
        lock(&self.pending).clear();
    }

    /// Takes in what the server said. `within` is the request on whose stream it came.
    async fn receive(&self, bytes: Gathered, secrets: &[String], within: Option<u64>) {
        let Some(message) = bytes.sift(&[secrets, &self.secrets].concat()) else { return };
        let message = match message {
            Ok(message) => message,
            Err(bad) if bad.has_method => {
                return bad
                    .id
                    .iter()
                    .for_each(|id| self.send(&Message::Response(Some(id.clone()), Err(bad.error("the request")))));
            }
            Err(bad) => {
                let why = format!("gave an answer that cannot be used: {}", bad.why);
                return self.fail(self.answered(bad.id, within), why, false).await;
            }
        };
        let (id, event) = match message {
            // Some servers answer notifications.
            Message::Response(None, answer) if within.is_none() && !is_about_bad_input(&answer) => return,
            Message::Response(id, answer) => {
                return self.finish(self.answered(id, within), Event::Answer(answer)).await;
            }
            Message::Request(id, request) if request.method == "ping" => {
                return self.send(&Message::Response(Some(id), Ok(Object::default())));
            }
            Message::Request(id, request) => (self.relayed(within), Event::Request(id, request)),
            Message::Notification(mut note) => match note.method.as_str() {
                _ if let Some(id) = note.cancelled() => return drop(lock(&self.asked).remove(&id)),
                "notifications/progress" => {
                    let Some(id) = self.in_progress(&mut note.params) else { return };
                    (Some(id), Event::Notification(note))
                }
                "notifications/message" => (self.relayed(within), Event::Notification(note)),
                _ => (None, Event::Notification(note)),
            },
        };
        let related = id.and_then(|id| lock(&self.pending).get(&id).map(|own| (id, own.events.clone(), own.is_parked)));
        match related {
            Some((.., true)) if matches!(event, Event::Notification(_)) => {}
            Some((id, events, _)) => {
                if events.send_timeout(event, TAKE_WITHIN).await.is_err() {
                    lock(&self.pending).remove(&id);
                }
            }
            None => drop(self.unrelated.send_timeout(event, TAKE_WITHIN).await),
        }
    }

    async fn fail(&self, id: Option<u64>, why: String, is_unread: bool) {
        self.finish(id, Event::Failure(Failure { why, is_unread })).await;
    }

    async fn finish(&self, id: Option<u64>, last: Event) {
        let pending = id.and_then(|id| lock(&self.pending).remove(&id));
        if let Some(pending) = pending {
            let _ = pending.events.send_timeout(last, TAKE_WITHIN).await;
        }
    }

    /// The request that an answer is to. One without an id can only be to the only one.
    fn answered(&self, id: Option<Id>, within: Option<u64>) -> Option<u64> {
        let only = || Some(lock(&self.pending)).filter(|all| all.len() == 1)?.keys().next().copied();
        id.map_or_else(|| within.or_else(only), |id| id.number().or(within))
    }

    fn is_pending(&self, id: u64) -> bool {
        lock(&self.pending).contains_key(&id)
    }

    /// Pipes do not say which request a message is about. It is most likely the latest.
    fn relayed(&self, within: Option<u64>) -> Option<u64> {
        let pending = lock(&self.pending);
        let mut relayed = pending.iter().filter(|(_, pending)| pending.is_relayed).map(|(id, _)| *id);
        relayed.rfind(|id| within.is_none_or(|within| within == *id))
    }

    /// Finds the request that a progress notification is about, and gives it the client's token again.
    fn in_progress(&self, params: &mut Object) -> Option<u64> {
        let (token, pending) = (Id::parse(params.get(PROGRESS_TOKEN)?.get())?, lock(&self.pending));
        let mut tokens = pending.iter().filter_map(|(id, pending)| Some((id, pending.progress.as_ref()?)));
        let (id, (_, given)) = tokens.find(|(_, (own, _))| *own == token)?;
        params.set(PROGRESS_TOKEN, given);
        Some(*id)
    }
}

impl Exchange {
    pub(crate) fn set_parked(&mut self, is_parked: bool) {
        lock(&self.link.pending).entry(self.id).and_modify(|pending| pending.is_parked = is_parked);
        self.backlog.extend(std::iter::from_fn(|| self.events.try_recv().ok()));
    }

    /// Whether all that the server asks is sure to be about this request.
    pub(crate) fn is_alone(&self) -> bool {
        self.post.is_some() || lock(&self.link.pending).iter().all(|(id, other)| *id == self.id || !other.is_relayed)
    }

    pub(crate) async fn next(&mut self) -> Event {
        if let Some(event) = self.backlog.pop_front() {
            return event;
        }
        self.events.recv().await.unwrap_or_else(|| {
            let why = self.link.ended.get().map_or("said more than the client took".into(), Clone::clone);
            Event::Failure(Failure { why, is_unread: false })
        })
    }

    /// The answer to a request that is not relayed.
    pub(crate) async fn answer(&mut self) -> Result<Answer, Failure> {
        loop {
            match self.next().await {
                Event::Answer(answer) => return Ok(answer),
                Event::Failure(failure) => return Err(failure),
                Event::Notification(_) | Event::Request(..) => {}
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let is_open = lock(&self.link.pending).remove(&self.id).is_some();
        // In the new era, closing the request's stream is what cancels it.
        let is_implied = self.post.is_some() && self.link.is_new.load(Ordering::Relaxed);
        if is_open && self.is_cancellable && !is_implied {
            self.link.send(&Request::cancelling(&self.id.into()));
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Transport::Http(remote) = &self.transport {
            detach(Arc::clone(remote).close());
        }
    }
}

fn is_about_bad_input(answer: &Answer) -> bool {
    let code = answer.as_ref().err().and_then(|error| error.read("code"));
    matches!(code, Some(wire::PARSE_ERROR | wire::INVALID_REQUEST))
}
