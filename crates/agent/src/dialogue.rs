//! An exchange with a model that is told of the tools, and the forms that its replies take.

use scabbard_core::Problem;
use scabbard_model::{Message, Question, Schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::Stopped;
use crate::session::{ATTEMPTS, MOST_TOKENS, Session};

const MOST_QUESTIONS: usize = 5;
pub(crate) const MOST_MOVES: usize = 50;

pub(crate) struct Dialogue<'a> {
    session: &'a Session<'a>,
    /// As the ledger says it.
    purpose: &'static str,
    messages: Vec<Message>,
}

pub(crate) struct Call {
    pub tool: usize,
    pub arguments: Map<String, Value>,
}

pub(crate) enum Move {
    Call(Call),
    /// A request to the quarantined model, and the schema of its answer.
    Read(String, Value),
    Ask(String),
    Answer(String),
}

/// The arguments are JSON in a string, for no API enforces a schema that depends on another member.
#[derive(Deserialize)]
struct NamedCall {
    tool: String,
    arguments: String,
}

#[derive(Deserialize)]
struct Calls<More> {
    question: String,
    calls: Vec<NamedCall>,
    #[serde(flatten)]
    more: More,
}

#[derive(Deserialize)]
struct NamedMove {
    r#move: String,
    #[serde(flatten)]
    call: NamedCall,
    text: String,
    returns: Option<String>,
}

impl<'a> Dialogue<'a> {
    pub(crate) fn new(session: &'a Session<'a>, purpose: &'static str, instructions: &str, task: &str) -> Self {
        let tools = Vec::from_iter(session.tools.iter().map(|tool| tool.describe())).join("\n\n");
        let system = format!("{instructions}\nThe tools:\n\n{tools}");
        Self { session, purpose, messages: vec![Message::System(system), Message::User(task.into())] }
    }

    pub(crate) fn tell(&mut self, text: impl Into<String>) {
        match self.messages.last_mut() {
            Some(Message::User(last)) => *last += &format!("\n\n{}", text.into()),
            _ => self.messages.push(Message::User(text.into())),
        }
    }

    pub(crate) async fn text(&mut self) -> Result<String, Stopped> {
        let (session, question) = (self.session, self.question());
        let text = session.model()?.text(&question, &|event| session.record(event)).await.map_err(Stopped::Model)?;
        self.messages.push(Message::Assistant(text.clone()));
        Ok(text)
    }

    /// Asks for up to `most` calls, and the members in `more`, until `check` takes them. The model may ask the user
    /// first, whose answers are added to `said`.
    pub(crate) async fn calls<More: DeserializeOwned, T>(
        &mut self,
        (most, more): (usize, Vec<(&str, Value)>),
        said: &mut String,
        check: impl Fn(Vec<Call>, More) -> Result<T, String>,
    ) -> Result<T, Stopped> {
        let call = Schema::object([("tool", self.tool_names()), ("arguments", json!({"type": "string"}))]);
        let members = [("question", json!({"type": "string"})), ("calls", json!({"type": "array", "items": call}))];
        let (shape, session) = (Schema::object(members.into_iter().chain(more)), self.session);
        let read = |Calls { question, calls, more }| match calls.len() {
            0 if !question.trim().is_empty() => Ok(Err(question)),
            count if (1..=most).contains(&count) => {
                check(calls.iter().map(|call| call.read(session)).collect::<Result<_, _>>()?, more).map(Ok)
            }
            _ => Err(format!("give 1 to {most} calls, or a question")),
        };
        for _ in 0..=MOST_QUESTIONS {
            let question = match self.insist(&shape, read).await? {
                Ok(done) => return Ok(done),
                Err(question) => question,
            };
            let answer = session.ask(&question, false).await?;
            *said += &format!("\n\nQuestion: {question}\nThe user's answer: {answer}");
            self.tell(answer);
        }
        Err(Stopped::Failed(Problem::new("the model keeps asking questions").hint("say more in the task")))
    }

    /// Without `has_reader`, it is no [`Move::Read`].
    pub(crate) async fn next_move(&mut self, has_reader: bool) -> Result<Move, Stopped> {
        let (text, choice) = (json!({"type": "string"}), |names: &[&str]| json!({"type": "string", "enum": names}));
        let moves = choice(if has_reader { &["call", "read", "ask", "answer"] } else { &["call", "ask", "answer"] });
        let returns = has_reader.then(|| ("returns", choice(&["string", "number", "integer", "boolean", "list"])));
        let members = [("move", moves), ("tool", self.tool_names()), ("arguments", text.clone()), ("text", text)];
        let session = self.session;
        let read = |named: NamedMove| match (named.r#move.as_str(), named.returns.as_deref()) {
            ("call", _) => named.call.read(session).map(Move::Call),
            ("read", Some("list")) => Ok(Move::Read(named.text, json!({"type": "array", "items": {"type": "string"}}))),
            ("read", kind) => Ok(Move::Read(named.text, json!({"type": kind}))),
            ("ask", _) => Ok(Move::Ask(named.text)),
            _ => Ok(Move::Answer(named.text)),
        };
        self.insist(&Schema::object(members.into_iter().chain(returns)), read).await
    }

    async fn insist<Raw: DeserializeOwned, T>(
        &mut self,
        shape: &Value,
        read: impl Fn(Raw) -> Result<T, String>,
    ) -> Result<T, Stopped> {
        let (session, schema) = (self.session, Schema::new("reply", shape.clone()).map_err(Stopped::Failed)?);
        let mut fault = String::new();
        for _ in 0..ATTEMPTS {
            let reply =
                session.model()?.fitting::<Value>(&self.question(), &schema, &|event| session.record(event)).await;
            let reply = reply.map_err(Stopped::Model)?;
            self.messages.extend(reply.iter().map(|reply| Message::Assistant(reply.to_string())));
            match reply.and_then(|reply| serde_json::from_value(reply).ok()).map(&read) {
                Some(Ok(done)) => return Ok(done),
                Some(Err(why)) => fault = why,
                None => fault = "it is not JSON of the given schema".into(),
            }
            self.tell(format!("Your reply cannot be used: {fault}. Give JSON that fits {shape}"));
        }
        let problem = Problem::new(format!("the model gave no usable reply in {ATTEMPTS} tries: {fault}"));
        Err(Stopped::Model(problem.hint("try again, or choose a more capable model")))
    }

    fn question(&self) -> Question<'_> {
        Question { purpose: self.purpose, messages: &self.messages, most_tokens: MOST_TOKENS }
    }

    fn tool_names(&self) -> Value {
        json!({"type": "string", "enum": Vec::from_iter(self.session.tools.iter().map(|tool| tool.name()).chain([""]))})
    }
}

impl NamedCall {
    fn read(&self, session: &Session) -> Result<Call, String> {
        let tool = session.tools.iter().position(|tool| tool.name() == self.tool).ok_or("a call needs a tool")?;
        match scabbard_core::json::parse(Some(self.arguments.trim()).filter(|text| !text.is_empty()).unwrap_or("{}")) {
            Some(Value::Object(arguments)) => Ok(Call { tool, arguments }),
            _ => Err("`arguments` must hold a JSON object".into()),
        }
    }
}

impl Call {
    /// With arguments that fit the tool's schema.
    pub(crate) fn fit(self, session: &Session) -> Result<Self, String> {
        let tool = session.tools.get(self.tool).ok_or("there is no such tool")?;
        Ok(Self { arguments: tool.fit(self.arguments)?, ..self })
    }
}

pub(crate) fn out_of_moves() -> Stopped {
    Stopped::Failed(Problem::new(format!("the task is past the limit of {MOST_MOVES} moves")).hint("split it up"))
}
