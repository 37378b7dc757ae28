//! What a program prints, as far as a substitution or a pipe needs to know.

use std::path::Path;

use serde::Deserialize;

use crate::arguments::Arguments;
use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::pattern::Patterns;
use crate::reader::Reader;
use crate::simple::{Call, base_name};
use crate::syntax::unescape;
use crate::words::Words;
use crate::world::Field;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Outputs {
    pub fetches: Patterns,
    pub names_only: Patterns,
    pub download: Patterns,
    pub variables: Variables,
    guard: Patterns,
    setup: Patterns,
    name: Patterns,
    nothing: Patterns,
    input: Patterns,
    lines: Patterns,
    operand: Patterns,
    top: Patterns,
    paths: Vec<Listing>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Variables {
    pub temporary: Words,
    pub shell: Words,
    pub name: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    when: Patterns,
    like: Words,
    #[serde(default)]
    operands: bool,
}

impl Reader<'_> {
    /// `taken` is the kind of what it reads.
    pub(crate) fn output(&self, arguments: &Arguments, call: Call, taken: Kind) -> Result<String> {
        let facts = &self.facts.outputs;
        let fits = |patterns: &Patterns| patterns.fit(call.name, arguments);
        if let Some(text) = self.computed(arguments, call)? {
            return Ok(text);
        }
        let kind = hole::derived(call.fields.iter().map(|field| &*field.text)).max(taken);
        let hole = match call.input {
            _ if fits(&facts.nothing) => return Ok(String::new()),
            _ if fits(&facts.download) => Kind::Download.blank(),
            _ if fits(&facts.guard) => kind.max(Kind::Guard).blank(),
            _ if fits(&facts.setup) => Kind::Setup.blank(),
            _ if fits(&facts.name) && kind != Kind::Guard => Kind::Name.blank(),
            Some(input) if fits(&facts.input) => return Ok(input.into()),
            _ if let Some(listing) = facts.paths.iter().find(|listing| fits(&listing.when)) => {
                let mut samples: Vec<_> = arguments.texts().filter(|_| listing.operands).map(str::to_owned).collect();
                if samples.is_empty() {
                    samples.extend(listing.like.iter().map(|like| like.replace("{}", &Kind::Name.blank().to_string())));
                }
                self.holes.add(Kind::Path, "", &samples)
            }
            Some(input) if fits(&facts.lines) && self.survives_a_filter(input) => return Ok(input.into()),
            _ => kind.blank(),
        };
        Ok(String::from_iter([hole, '\n']))
    }

    /// Some lines of a list are judged as the whole list, unless that is a glob: part of `*` is not all of it.
    fn survives_a_filter(&self, input: &str) -> bool {
        let Ok(c) = input.trim().parse::<char>() else { return false };
        match Kind::of(c) {
            Some(Kind::Path) => !self.holes.samples(c).iter().any(|sample| sample.ends_with('*')),
            kind => matches!(kind, Some(Kind::Name | Kind::Found)),
        }
    }

    fn computed(&self, arguments: &Arguments, call: Call) -> Result<Option<String>> {
        let facts = &self.facts.outputs;
        let only = if let [only] = arguments.operands.as_slice() { Some(only.field) } else { None };
        let known = only.filter(|only| hole::is_known(&only.text) && !only.is_glob).map(|only| &*only.text);
        let line = match (call.name, known) {
            ("echo", _) => return Ok(Some(echo(call.fields))),
            ("printf", _) => return self.printf(call.fields),
            ("cat", _) if arguments.options.is_empty() => {
                return only.map_or(Ok(call.input.filter(|_| call.fields.is_empty()).map(str::to_owned)), |file| {
                    self.contents(file, call.world, call.input)
                });
            }
            ("pwd", _) => call.world.folder.to_string_lossy().into(),
            ("basename", Some(path)) => base_name(path.trim_end_matches('/')).into(),
            ("dirname", Some(path)) => match Path::new(path).parent().and_then(Path::to_str) {
                Some("") => ".".into(),
                parent => parent.unwrap_or(path).to_owned(),
            },
            ("realpath" | "readlink", Some(path)) if call.name == "realpath" || !arguments.options.is_empty() => {
                let Some(path) = self.paths(&Field::plain(path), call.world)?.pop() else { return Ok(None) };
                self.place.resolve(&path)?.to_string_lossy().into()
            }
            (_, Some(name)) if facts.operand.fit(call.name, arguments) => name.into(),
            _ if facts.top.fit(call.name, arguments) => {
                let Some(top) = self.top(&call.world.folder)? else { return Ok(None) };
                let top = if arguments.has("--show-toplevel") { top.to_owned() } else { top.join(".git") };
                top.to_string_lossy().into()
            }
            _ => return Ok(None),
        };
        Ok(Some::<String>(line).map(|line| line + "\n"))
    }

    /// The nearest folder that holds a repository.
    fn top<'p>(&self, folder: &'p Path) -> Result<Option<&'p Path>> {
        for folder in folder.ancestors() {
            if folder == self.place.around.workspace || self.place.exists(&folder.join(".git"))? {
                return Ok(Some(folder));
            }
        }
        Ok(None)
    }

    /// Only `%s` and `%b` are followed.
    fn printf(&self, fields: &[Field]) -> Result<Option<String>> {
        let mut values = fields.iter().map(|field| &*field.text).skip_while(|text| *text == "--").peekable();
        let format = unescape(values.next().unwrap_or_default());
        let mut text = String::new();
        loop {
            self.budget.text(format.len())?;
            let mut chars = format.chars();
            let mut has_taken = false;
            while let Some(c) = chars.next() {
                match (c, if c == '%' { chars.next() } else { None }) {
                    ('%', Some('s')) => text.push_str(values.next().inspect(|_| has_taken = true).unwrap_or_default()),
                    ('%', Some('b')) => text.extend(values.next().inspect(|_| has_taken = true).map(unescape)),
                    ('%', Some('%')) | (_, None) => text.push(c),
                    _ => return Ok(None),
                }
            }
            if !has_taken || values.peek().is_none() {
                return Ok(Some(text));
            }
        }
    }
}

fn echo(fields: &[Field]) -> String {
    let is_option =
        |text: &&str| text.strip_prefix('-').is_some_and(|it| !it.is_empty() && it.chars().all(|c| "neE".contains(c)));
    let texts = fields.iter().map(|field| &*field.text);
    let options: String = texts.clone().take_while(is_option).collect();
    let text = texts.skip_while(is_option).collect::<Vec<_>>().join(" ");
    let text = if options.contains('e') { unescape(&text) } else { text };
    if options.contains('n') { text } else { text + "\n" }
}
