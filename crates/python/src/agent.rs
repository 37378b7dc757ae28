//! An agent whose tools and whose user are Python's.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use scabbard_runtime::library::{Agent, Effect, Error, Person, Preview, Run, Tool};
use serde_json::{Value, json};

use crate::failure::parse;
use crate::wants::{Callback, want};

/// Each tool comes with its description and the schema of its result. Without a pattern, `text` is a program.
pub(crate) async fn work(
    run: Run,
    tools: Vec<(Tool, String, String)>,
    pattern: Option<String>,
    text: String,
) -> Result<String, Error> {
    let mut agent = Agent::new(&run).for_person(Arc::new(Callback));
    for (place, (tool, description, returns)) in tools.into_iter().enumerate() {
        agent = agent.tool(tool, &description, parse(&returns)?, move |arguments| async move {
            let result =
                want("tool", json!({"tool": place, "arguments": arguments}).to_string()).await?.unwrap_or_default();
            // The call was made, so a result that nests too deep is still one.
            Ok(serde_json::from_str(&result).unwrap_or(Value::from(result)))
        });
    }
    match pattern {
        Some(name) => agent.run(name.parse()?, &text).await,
        None => agent.run_program(&text).await,
    }
}

impl Person for Callback {
    fn review<'a>(&'a self, preview: &'a Preview) -> BoxFuture<'a, bool> {
        let fields = |effect: &Effect| {
            let mut fields = json!(effect);
            fields.as_object_mut().map(|all| all.insert("text".into(), effect.to_string().into()));
            fields
        };
        let given = json!({"program": preview.program, "effects": Vec::from_iter(preview.effects.iter().map(fields))});
        Box::pin(async move { want("review", given.to_string()).await.is_ok_and(|reply| reply.is_some()) })
    }

    fn answer<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(async { want("question", question.into()).await.ok().flatten() })
    }
}
