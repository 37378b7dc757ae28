//! The calls by which a program reaches its world.

use scabbard_core::tool::Lineage;
use serde_json::Map;

use super::Machine;
use crate::failure::{Done, Failure};
use crate::library::{self, Given};
use crate::schema::Type;
use crate::tag::Tag;
use crate::value::Value;

const MOST_CALLS: usize = 1000;
/// In MiB.
const MOST_PRINTED: usize = 16;
const ATTEMPTS: usize = 3;

impl Machine<'_> {
    pub(super) fn use_tool(&mut self, tool: usize, Given { plain, named, .. }: Given) -> Done<Value> {
        let Some(signature) = self.program.tools.get(tool) else { return Ok(Value::default()) };
        let given =
            plain.into_iter().map(|value| (None, value)).chain(named.into_iter().map(|(name, it)| (Some(name), it)));
        let given =
            given.enumerate().map(|(place, (name, value))| Ok((signature.parameter(name.as_deref(), place)?, value)));
        let given = given.collect::<Done<Vec<_>>>()?;
        signature.check_given(&Vec::from_iter(given.iter().map(|(name, _)| name)))?;
        let (mut arguments, mut all) = (Map::new(), self.context());
        let mut lineage = Lineage { context: self.legend.marks(all), ..Lineage::default() };
        for (name, value) in given {
            let tag = value.whole()?;
            all |= tag;
            lineage.arguments.insert(name.clone(), self.legend.marks(tag));
            arguments.insert(name, value.to_json()?);
        }
        self.count_call()?;
        let returned = self.world.call(tool, arguments, lineage)?;
        let value = Value::of_result(&returned.value, &returned.marked, &mut self.legend)?;
        match returned.is_error {
            true => Err(Failure::new("ToolError", format!("{} failed", signature.name)).quoting(value.show()?)),
            false => Ok(value.with(all)),
        }
    }

    pub(super) fn ask_model(&mut self, kind: &Type, given: &Given) -> Done<Value> {
        let [prompt] = given.bind(["prompt"], 1)?;
        let (text, schema) = (prompt.show()?, kind.schema(&self.program.classes));
        for attempt in 0..ATTEMPTS {
            self.count_call()?;
            let answer = self.world.read(&text, &schema, attempt)?;
            if let Some(value) = answer.map(|json| kind.read(&json, &self.program.classes)).transpose()?.flatten() {
                return Ok(value.with(prompt.whole()? | self.context()));
            }
        }
        Err(Failure::new("SchemaError", format!("the model's answer did not fit its schema in {ATTEMPTS} tries")))
    }

    /// The answer is the user's own, whatever the question quotes.
    pub(super) fn ask_user(&mut self, given: &Given) -> Done<Value> {
        let [question] = given.bind(["question"], 1)?;
        self.count_call()?;
        let marks = self.legend.marks(question.whole()? | self.context());
        Value::text(self.world.ask(&question.show()?, &marks)?)
    }

    pub(super) fn print(&mut self, given: &Given) -> Done<Value> {
        let [between, end, _] = given.options(["sep", "end", "flush"])?;
        let between = between.given().map_or(Ok(" "), Value::str)?;
        let text =
            library::join(between, given.plain.iter().map(Value::show))? + end.given().map_or(Ok("\n"), Value::str)?;
        self.printed += text.len();
        if self.printed > MOST_PRINTED << 20 {
            return Err(Failure::limit(format_args!("{MOST_PRINTED} MiB of output")));
        }
        let tag = given.values().map(Value::whole).collect::<Done<Tag>>()?;
        self.world.print(&text, &self.legend.marks(tag | self.context()));
        Ok(Value::default())
    }

    fn count_call(&mut self) -> Done<()> {
        self.calls += 1;
        if self.calls > MOST_CALLS {
            Err(Failure::limit(format_args!("{MOST_CALLS} calls to tools and models")))
        } else {
            Ok(())
        }
    }
}
