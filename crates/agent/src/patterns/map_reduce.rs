//! Map and reduce. Each document is read on its own, and all that comes of it is a form with no free text.

use futures_util::{StreamExt, TryStreamExt, stream};
use scabbard_core::Problem;
use scabbard_core::json::text_of;
use scabbard_core::tool::Marked;
use scabbard_interpreter::Returned;
use scabbard_model::Schema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::dual::Privileged;
use super::{MOST_CALLS, blind, preview};
use crate::dialogue::{Call, Dialogue};
use crate::session::{Reading, Session};
use crate::{Effect, Stopped};

const MOST_DOCUMENTS: usize = 1000;
const MOST_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Form {
    instruction: String,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
struct Field {
    name: String,
    r#type: String,
    choices: Vec<String>,
}

pub(super) async fn run(session: &Session<'_>, task: &str) -> Result<String, Stopped> {
    let (text, list) = (json!({"type": "string"}), |items| json!({"type": "array", "items": items}));
    let kind = json!({"type": "string", "enum": ["boolean", "integer", "number", "choice"]});
    let field = Schema::object([("name", text.clone()), ("type", kind), ("choices", list(text.clone()))]);
    let check = |calls: Vec<Call>, form: Form| {
        let calls = calls.into_iter().map(|call| call.fit(session)).collect::<Result<Vec<_>, _>>()?;
        Ok((calls, form.schema()?, form.instruction))
    };
    let (mut said, mut planner) =
        (task.to_owned(), Dialogue::new(session, "plan", include_str!("../../data/map.txt"), task));
    let (calls, form, instruction) =
        planner.calls((MOST_CALLS, vec![("instruction", text), ("fields", list(field))]), &mut said, check).await?;
    let mut shown = preview(session, &calls)?;
    shown.effects.extend(session.tools.iter().map(Effect::any));
    session.review(&shown).await?;

    let (mut documents, mut reducer) = (Vec::new(), Privileged::new(session, &said));
    for call in calls {
        let Returned { value: result, marked, .. } = blind::perform(session, call).await?;
        reducer.known.join(&marked.whole());
        documents.extend(documents_in(result, marked));
    }
    if documents.len() > MOST_DOCUMENTS {
        let problem = Problem::new(format!("there are more than the limit of {MOST_DOCUMENTS} documents"));
        return Err(Stopped::Failed(problem.hint("narrow the task")));
    }
    let prompts =
        Vec::from_iter(documents.iter().map(|(it, _)| format!("{instruction}\n\nThe document:\n{}", text_of(it))));
    let readings = Vec::from_iter(prompts.iter().map(|prompt| session.read_value(prompt, &form)));
    let readings: Vec<_> = stream::iter(readings).buffered(MOST_AT_ONCE).try_collect().await?;
    let rows = documents.into_iter().zip(readings).map(|((document, marked), reading)| {
        let found = match reading {
            Reading::Value(filled) => in_order(&filled, &form),
            Reading::Lacking(_) => "lacks what was asked for".into(),
            Reading::Unfit => "could not be read".into(),
        };
        format!("\n{} {found}", reducer.references.keep(document, marked))
    });
    let rows = String::from_iter(rows);
    reducer
        .dialogue
        .tell(format!("The documents have been fetched, and each read with: {instruction}\nThe forms:{rows}"));
    reducer.run().await
}

impl Form {
    fn schema(&self) -> Result<Value, String> {
        let member = |Field { name, r#type: kind, choices }: &Field| match kind.as_str() {
            "choice" if choices.is_empty() => Err("a choice needs `choices`".to_owned()),
            "choice" => Ok((name.clone(), json!({"type": "string", "enum": choices}))),
            _ => Ok((name.clone(), json!({"type": kind}))),
        };
        let members = self.fields.iter().map(member).collect::<Result<Vec<_>, _>>()?;
        if members.is_empty() { Err("the form needs a field".into()) } else { Ok(Schema::object(members)) }
    }
}

/// The items of a list, or of the one list in an object. Anything else is one document.
fn documents_in(result: Value, marked: Marked) -> Vec<(Value, Marked)> {
    let lists = Vec::from_iter(
        result.as_object().into_iter().flat_map(|it| it.values().enumerate()).filter(|(_, it)| it.is_array()),
    );
    match (&result, lists.as_slice()) {
        (Value::Array(items), _) => {
            items.iter().enumerate().map(|(place, it)| (it.clone(), marked.part(place))).collect()
        }
        (_, [(place, list)]) => documents_in((*list).clone(), marked.part(*place)),
        _ => vec![(result, marked)],
    }
}

/// The order of a reader's keys is its own choice, and so goes no further.
fn in_order(filled: &Value, form: &Value) -> String {
    let names = form.get("properties").and_then(Value::as_object).into_iter().flat_map(|members| members.keys());
    Value::from_iter(names.map(|name| (name.clone(), filled.get(name).cloned()))).to_string()
}
