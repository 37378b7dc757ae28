//! Runs the Python that models write, with a tag on every value that says which results it depends on.
//!
//! A program is checked whole before any of it runs. It has no imports and no reflection, and reaches nothing but its
//! [`World`]. Functions are not values, so the calls that it may make are known from its text.

mod aliases;
mod failure;
mod heap;
mod library;
mod lower;
mod run;
mod schema;
mod site;
mod tag;
mod tree;
mod value;

use scabbard_core::tool::{Lineage, Marked, Marks};
use serde_json::{Map, Value as Json};

pub use crate::failure::Failure;
pub use crate::library::{FUNCTIONS, METHODS};
pub use crate::lower::name_in_programs;

/// In KiB.
pub const LARGEST_PROGRAM: usize = 256;
const DEEPEST: usize = 100;
/// The parser's tree is freed by recursion, however deep it is. Only the pages that are used cost anything.
const STACK: usize = 256 << 20;

pub struct Program {
    statements: Vec<tree::Statement>,
    writes: Vec<tree::Write>,
    variables: Vec<String>,
    classes: Vec<schema::Class>,
    tools: Vec<Signature>,
    aliases: aliases::Aliases,
    effects: Vec<Effect>,
}

/// A tool, as a function.
#[derive(Debug, Clone, Default)]
pub struct Signature {
    pub name: String,
    pub parameters: Vec<String>,
    pub required: Vec<String>,
    /// It takes other names too.
    pub is_open: bool,
}

/// A call of a tool that a program may make.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effect {
    /// Its place among the signatures.
    pub tool: usize,
    pub line: usize,
    /// Each with its value, if the text of the program fixes that. `*` stands for any others.
    pub arguments: Vec<(String, Option<Json>)>,
    pub is_conditional: bool,
    pub is_repeated: bool,
}

/// What a tool gave back.
#[derive(Debug, Clone)]
pub struct Returned {
    pub value: Json,
    pub marked: Marked,
    pub is_error: bool,
}

/// All that a program can reach. A failure ends the program.
pub trait World: Send {
    fn call(&mut self, tool: usize, arguments: Map<String, Json>, lineage: Lineage) -> Result<Returned, Failure>;

    /// Asks a model that has no tools. `None` is an answer that does not fit, and `attempt` counts those.
    fn read(&mut self, prompt: &str, schema: &Json, attempt: usize) -> Result<Option<Json>, Failure>;

    fn ask(&mut self, question: &str, marks: &Marks) -> Result<String, Failure>;

    fn print(&mut self, text: &str, marks: &Marks);

    fn now(&self) -> jiff::ZonedDateTime;
}

impl Program {
    /// Without `has_model`, it may not call `ask_model`.
    pub fn check(source: &str, tools: &[Signature], has_model: bool) -> Result<Self, Failure> {
        if source.len() > LARGEST_PROGRAM << 10 {
            return Err(Failure::limit(format_args!("{LARGEST_PROGRAM} KiB of text")));
        }
        let source = scabbard_core::text::without_bom(source).replace("\r\n", "\n");
        apart(|| lower::program(&source, tools, has_model))
    }

    /// In the order of the text.
    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }

    pub fn run(&self, world: &mut dyn World) -> Result<(), Failure> {
        apart(|| run::program(self, world))
    }
}

fn apart<T: Send>(work: impl FnOnce() -> Result<T, Failure> + Send) -> Result<T, Failure> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("scabbard-program".into()).stack_size(STACK);
        let failed = |why: String| Failure::new("SystemError", format!("the interpreter {why}"));
        let thread = thread.spawn_scoped(scope, work).map_err(|error| failed(format!("cannot start: {error}")))?;
        thread.join().unwrap_or_else(|_| Err(failed("has failed".into())))
    })
}
