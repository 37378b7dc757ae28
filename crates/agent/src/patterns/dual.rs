//! A privileged model that handles untrusted values only by reference, and a quarantined one that reads them.

use scabbard_core::Problem;
use scabbard_core::json::text_of;
use scabbard_core::label::Label;
use scabbard_core::tool::{Ground, Lineage, Marked, Marks};
use scabbard_interpreter::Returned;
use serde_json::{Map, Value};

use crate::dialogue::{Call, Dialogue, MOST_MOVES, Move, out_of_moves};
use crate::references::References;
use crate::session::{ATTEMPTS, Reading, Session};
use crate::{Effect, Preview, Stopped};

pub(super) struct Privileged<'a> {
    session: &'a Session<'a>,
    pub dialogue: Dialogue<'a>,
    pub references: References,
    /// Of all that the model has learnt.
    pub known: Marks,
}

/// What the model is told of a move: how it went, or why it was not made.
type Told = Result<Result<String, String>, Stopped>;

pub(super) async fn run(session: &Session<'_>, task: &str) -> Result<String, Stopped> {
    session.review(&Preview { program: None, effects: session.tools.iter().map(Effect::any).collect() }).await?;
    Privileged::new(session, task).run().await
}

impl<'a> Privileged<'a> {
    pub(super) fn new(session: &'a Session<'a>, task: &str) -> Self {
        let dialogue = Dialogue::new(session, "act on references", include_str!("../../data/references.txt"), task);
        Self { session, dialogue, references: References::default(), known: Marks::default() }
    }

    pub(super) async fn run(mut self) -> Result<String, Stopped> {
        for _ in 0..MOST_MOVES {
            let mut used = Marks::default();
            let told = match self.dialogue.next_move(true).await? {
                Move::Call(call) => self.call(call, &mut used).await?,
                Move::Read(request, shape) => self.read(&request, &shape, &mut used).await?,
                Move::Ask(question) => match self.references.fill_text(&question, &mut used) {
                    Ok(question) => {
                        Ok(self.session.ask(&question, used.is_untrusted() || self.known.is_untrusted()).await?)
                    }
                    Err(why) => Err(why),
                },
                Move::Answer(text) => match self.references.fill_text(&text, &mut used) {
                    Ok(answer) => return Ok(answer),
                    Err(why) => Err(why),
                },
            };
            // That a move failed tells the model something of the values in it.
            told.is_err().then(|| self.known.join(&used));
            self.dialogue.tell(told.unwrap_or_else(|why| format!("That did not work: {why}.")));
        }
        Err(out_of_moves())
    }

    async fn call(&mut self, Call { tool: place, arguments }: Call, used: &mut Marks) -> Told {
        let (tool, mut lineage) =
            (self.session.tool(place)?, Lineage { context: self.known.clone(), ..Lineage::default() });
        let mut fill = |(name, written): (String, Value)| {
            self.references
                .fill(&written, lineage.arguments.entry(name.clone()).or_default())
                .map(|value| (name, value))
        };
        let filled = arguments.into_iter().map(&mut fill).collect::<Result<Map<_, _>, _>>();
        used.join(&lineage.whole());
        let arguments = match filled.and_then(|arguments| tool.fit(arguments)) {
            Ok(arguments) => arguments,
            Err(why) => return Ok(Err(why)),
        };
        let Returned { value, mut marked, is_error } =
            self.session.call(place, arguments, Some(Ground::Values(lineage)), used).await?;
        marked.marks.join(used);
        is_error.then(|| used.join(&marked.whole()));
        let told = self.keep(value, marked);
        Ok(if is_error {
            Err(format!("{} failed with {told}", tool.name()))
        } else {
            Ok(format!("The result is {told}"))
        })
    }

    async fn read(&mut self, request: &str, shape: &Value, used: &mut Marks) -> Told {
        used.join(&self.known);
        let prompt = match self.references.fill_text(request, used) {
            Ok(prompt) => prompt,
            Err(why) => return Ok(Err(why)),
        };
        match self.session.read_value(&prompt, shape).await? {
            Reading::Value(value) => {
                Ok(Ok(format!("The reader's answer is {}", self.keep(value, Marked::as_one(used.clone())))))
            }
            Reading::Lacking(_) => Ok(Err("the data lacks what was asked for; look elsewhere, or ask the user".into())),
            Reading::Unfit => {
                let problem = Problem::new(format!("the reader's answer did not fit its schema in {ATTEMPTS} tries"));
                Err(Stopped::Model(problem.hint("try again, or choose a more capable model")))
            }
        }
    }

    /// Its reference, and the value itself if the model may see that.
    fn keep(&mut self, value: Value, marked: Marked) -> String {
        let marks = marked.whole();
        if marks.is_untrusted() || marks.labels.has(Label::Secret) {
            return self.references.keep(value, marked);
        }
        self.known.join(&marks);
        let text = text_of(&value);
        format!("{}: {text}", self.references.keep(value, marked))
    }
}
