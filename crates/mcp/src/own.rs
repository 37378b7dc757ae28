//! Scabbard's own tools. They are a server like any other, which runs within the supervisor.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::plan::Plan;
use scabbard_core::tool::Manifest;
use scabbard_monitor::Monitor;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::{mpsc, oneshot};

use crate::client::{OLD, own_info};
use crate::wire::{self, Answer, Id, Message, Object, Request, read_line};
use crate::{Reach, Server, Task, Way, lock};

pub const OWN_SERVER: &str = "scabbard";
const TOOLS: &str = include_str!("../data/own.json");
const LONGEST_QUESTION: usize = 1000;

/// Which of the tools are offered, and what they work with.
#[derive(Clone, Default)]
pub struct Own {
    /// Of [`Self::GROUPS`].
    pub groups: Vec<String>,
    pub memory: Option<Arc<dyn Memory>>,
    /// The client runs outside any sandbox, so an answer that it gives for the user is the user's.
    pub trusts_client: bool,
}

/// The project's store. Each use is decided and labelled by the one who implements this.
pub trait Memory: Send + Sync {
    fn remember(&self, run: &Arc<Monitor>, text: &str) -> Result<String, Problem>;
    fn recall(&self, run: &Arc<Monitor>, query: &str) -> Result<Value, Problem>;
}

#[derive(Clone)]
struct Tools {
    own: Own,
    monitor: Arc<Monitor>,
}

/// One connection to the tools.
struct Serving {
    tools: Tools,
    outbox: mpsc::Sender<Message>,
    /// The questions that the client has, by the id of the call that asks.
    asked: Mutex<HashMap<Id, oneshot::Sender<Answer>>>,
}

impl Own {
    pub const GROUPS: [&str; 3] = ["memory", "plan", "clarify"];

    pub(crate) fn server(&self, monitor: &Arc<Monitor>) -> Result<Option<Server>, Problem> {
        if self.groups.is_empty() {
            return Ok(None);
        }
        let declare = |(name, _)| {
            let side_effects = if name == "remember" { "write" } else { "none" };
            json!({"name": name, "side_effects": side_effects, "other_parameters": "content", "output": {"labels": []}})
        };
        let manifest = json!({"server": {"name": OWN_SERVER}, "tools": Vec::from_iter(self.tools().map(declare))});
        Ok(Some(Server {
            name: OWN_SERVER.into(),
            manifest: Manifest::parse(OWN_SERVER, &manifest.to_string())?,
            permissions: None,
            // A person may take any time to answer.
            patience: Duration::from_secs(365 * 86_400),
            pins: None,
            reach: Box::new(Tools { own: self.clone(), monitor: Arc::clone(monitor) }),
            root: Box::new(|path| path.into()),
            path: Box::new(|path| path.into()),
            succession: Default::default(),
        }))
    }

    fn tools(&self) -> impl Iterator<Item = (String, Object)> {
        let all: std::collections::BTreeMap<String, Object> = serde_json::from_str(TOOLS).unwrap_or_default();
        all.into_iter().filter(|(_, tool)| tool.read("group").is_some_and(|group| self.groups.contains(&group)))
    }
}

impl Reach for Tools {
    fn open(&self) -> BoxFuture<'_, Result<(Way, Vec<String>), Problem>> {
        let ((input, requests), (answers, output)) = (tokio::io::duplex(64 << 10), tokio::io::duplex(64 << 10));
        let life = Box::new(Task::spawn(self.clone().serve(requests, answers)));
        Box::pin(std::future::ready(Ok((
            Way::Process { input: Box::new(input), output: Box::new(output), life },
            Vec::new(),
        ))))
    }
}

impl Tools {
    async fn serve(self, requests: DuplexStream, mut answers: DuplexStream) {
        let (outbox, mut messages) = mpsc::channel::<Message>(8);
        let _write = Task::spawn(async move {
            while let Some(message) = messages.recv().await {
                answers.write_all(&[message.encode(), b"\n".into()].concat()).await?;
            }
            answers.flush().await
        });
        let serving = Arc::new(Serving { tools: self, outbox, asked: Mutex::default() });
        let (mut requests, mut running) = (BufReader::new(requests), HashMap::<Id, Task>::new());
        while let Ok(Some(line)) = read_line(&mut requests).await {
            running.retain(|_, task| !task.0.is_finished());
            match line.parse() {
                Ok(Message::Request(id, request)) => {
                    drop(running.insert(id.clone(), Task::spawn(Arc::clone(&serving).answer(id, request))))
                }
                Ok(Message::Notification(note)) => drop(note.cancelled().and_then(|id| running.remove(&id))),
                Ok(Message::Response(Some(id), answer)) => {
                    drop(lock(&serving.asked).remove(&id).map(|asking| asking.send(answer)))
                }
                _ => {}
            }
        }
    }
}

impl Serving {
    async fn answer(self: Arc<Self>, id: Id, Request { method, params }: Request) {
        let answer = match method.as_str() {
            "initialize" => {
                Ok(json!({"protocolVersion": OLD[0], "capabilities": {"tools": {}}, "serverInfo": own_info()}).into())
            }
            "tools/list" => {
                let listed = |(name, mut tool): (String, Object)| {
                    tool.remove(&["group"]);
                    tool.with("name", &name)
                };
                Ok(Object::default().with("tools", &Vec::from_iter(self.tools.own.tools().map(listed))))
            }
            "tools/call" => Ok(match self.call(&id, &params).await {
                Ok(text) => wire::text_result(&text, false),
                Err(why) => wire::text_result(&format!("scabbard: {}", why.trim_start_matches("scabbard: ")), true),
            }),
            _ => Err(wire::error(wire::NO_SUCH_METHOD, "there is no such method")),
        };
        let _ = self.outbox.send(Message::Response(Some(id), answer)).await;
    }

    async fn call(&self, id: &Id, params: &Object) -> Result<String, String> {
        let (Tools { own, monitor }, arguments) = (&self.tools, params.read::<Object>("arguments").unwrap_or_default());
        let text = |key: &str| arguments.read::<String>(key).ok_or(format!("this needs `{key}`, as text"));
        let memory = || own.memory.as_ref().ok_or("this run has no memory");
        let said = |problem: Problem| problem.to_string();
        match params.read("name") {
            Some("remember") => {
                memory()?.remember(monitor, &text("text")?).map(|id| format!("remembered as {id}")).map_err(said)
            }
            Some("recall") => {
                memory()?.recall(monitor, &text("query")?).map(|records| records.to_string()).map_err(said)
            }
            Some("propose_plan") => {
                let lines = arguments.read::<Vec<String>>("steps").ok_or("this needs `steps`, as a list of lines")?;
                let plan = Plan(lines.iter().map(|line| line.parse()).collect::<Result<_, _>>().map_err(said)?);
                let difference = monitor.propose_own(plan).await.map_err(|refusal| refusal.to_string())?;
                Ok(["the plan is accepted".into()].into_iter().chain(difference).collect::<Vec<_>>().join("\n"))
            }
            _ => {
                let question = Some(text("question")?).filter(|text| text.len() <= LONGEST_QUESTION);
                let question = question.ok_or(format!("a question may hold {LONGEST_QUESTION} bytes"))?;
                match self.elicit(id, &question).await {
                    Some(answer) => answer.inspect(|answer| monitor.hear(answer)),
                    None => monitor.question(&question).await,
                }
            }
        }
    }

    /// Asks through the client, if that can be believed and is able to.
    async fn elicit(&self, id: &Id, question: &str) -> Option<Result<String, String>> {
        let (sender, answer) = Some(oneshot::channel()).filter(|_| self.tools.own.trusts_client)?;
        lock(&self.asked).insert(id.clone(), sender);
        let schema = json!({"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]});
        let params = json!({"message": format!("The agent asks: {question}"), "requestedSchema": schema});
        self.outbox.send(Message::Request(id.clone(), Request::new("elicitation/create", params))).await.ok()?;
        let result = answer.await.ok()?.ok()?;
        let given = result.read::<Object>("content").filter(|_| result.read("action") == Some("accept"));
        Some(given.and_then(|content| content.read("answer")).ok_or("the user gave no answer".into()))
    }
}
