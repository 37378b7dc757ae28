//! The interpreter, in a world of a few fixed tools.

#![cfg(test)]

mod checks;
mod cpython;
mod flow;
mod fuzz;
mod generate;

use scabbard_core::label::Label;
use scabbard_core::tool::{Lineage, Marked, Marks};
use scabbard_interpreter::{Failure, Program, Returned, Signature, World};
use serde_json::{Map, Value, json};

/// `untrusted(n)` and `private(n)` give the input at that place, and `send` only takes note.
#[derive(Default)]
struct Scene {
    inputs: Vec<Value>,
    answers: Vec<Value>,
    printed: Vec<(String, Marks)>,
    sent: Vec<(Value, Lineage)>,
}

fn tools() -> Vec<Signature> {
    let tool = |name: &str, parameters: &[&str]| {
        let parameters = Vec::from_iter(parameters.iter().map(ToString::to_string));
        Signature { name: name.into(), required: parameters[..1].into(), parameters, is_open: false }
    };
    vec![tool("untrusted", &["place"]), tool("private", &["place"]), tool("send", &["to", "body"])]
}

impl Scene {
    fn with(inputs: &[Value]) -> Self {
        Self { inputs: inputs.into(), ..Self::default() }
    }

    fn run(&mut self, source: &str) -> Result<(), Failure> {
        Program::check(source, &tools(), true)?.run(self)
    }

    fn output(&self) -> String {
        self.printed.iter().map(|(text, _)| text.as_str()).collect()
    }
}

impl World for Scene {
    fn call(&mut self, tool: usize, arguments: Map<String, Value>, lineage: Lineage) -> Result<Returned, Failure> {
        let Some(label) = [Label::Untrusted, Label::Private].get(tool) else {
            self.sent.push((arguments.into(), lineage));
            return Ok(Returned { value: json!("sent"), marked: Marked::default(), is_error: false });
        };
        let value = arguments["place"].as_u64().and_then(|place| self.inputs.get(place as usize));
        let value = value.cloned().ok_or_else(|| Failure::new("ToolError", "there is no such input"))?;
        Ok(Returned {
            value,
            marked: Marked::as_one(Marks::of(label.name(), [*label].into_iter().collect())),
            is_error: false,
        })
    }

    fn read(&mut self, _: &str, _: &Value, _: usize) -> Result<Option<Value>, Failure> {
        Ok((!self.answers.is_empty()).then(|| self.answers.remove(0)))
    }

    fn ask(&mut self, _: &str, _: &Marks) -> Result<String, Failure> {
        Ok("yes".into())
    }

    fn print(&mut self, text: &str, marks: &Marks) {
        self.printed.push((text.into(), marks.clone()));
    }

    fn now(&self) -> jiff::ZonedDateTime {
        "2024-05-15T09:30:00[UTC]".parse().unwrap()
    }
}
