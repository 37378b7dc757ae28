//! Programs that run a command which their arguments name.

use serde::Deserialize;

use crate::Command;
use crate::arguments::{Arguments, Syntax};
use crate::facts::Facts;
use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::reader::Reader;
use crate::simple::{Call, base_name};
use crate::syntax;
use crate::words::Words;
use crate::world::{Field, Outcome, World};

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Wrapper {
    #[serde(flatten)]
    syntax: Syntax,
    subcommand: Words,
    skip: usize,
    unless: Words,
    only: Words,
    start: Words,
    text: Words,
    split: Words,
    replace: Words,
    form: Form,
    assigns: bool,
    ordered: bool,
    separated: bool,
    shell: bool,
    stays: bool,
    remote: bool,
    feeds: bool,
}

#[derive(Deserialize, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Form {
    #[default]
    Words,
    Joined,
    First,
    Alias,
}

pub(crate) struct Wrapped<'a> {
    wrapper: &'a Wrapper,
    options: Arguments<'a>,
    assignments: Vec<(&'a str, &'a str)>,
    own: &'a [Field],
    inner: Vec<Field>,
}

impl Facts {
    pub(crate) fn unwrap<'a>(&'a self, call: Call<'a>) -> Option<Wrapped<'a>> {
        let mut named = self.wrappers.iter().filter(|wrapper| wrapper.syntax.names.has(call.name));
        named.find_map(|wrapper| wrapper.unwrap(call.fields, self))
    }
}

impl Wrapper {
    fn unwrap<'a>(&'a self, fields: &'a [Field], facts: &Facts) -> Option<Wrapped<'a>> {
        let (mut options, mut assignments) = (Arguments::new(&self.syntax), Vec::new());
        let (mut subcommand, mut skip) = (self.subcommand.iter().peekable(), self.skip);
        let (mut rest, mut inner) = (fields, Vec::new());
        let (mut may_be_value, mut is_separated) = (false, false);
        while let Some((field, after)) = rest.split_first() {
            if !is_separated && let Some(after) = options.take_option(rest) {
                let last = options.options.last().filter(|_| skip > 0 || !self.ordered)?;
                (rest, may_be_value) = (after, last.value.is_none());
                if self.start.has(&last.name) {
                    inner.extend(last.value.map(Field::plain));
                    break;
                }
                continue;
            }
            let assignment = field.text.split_once('=').filter(|_| self.assigns);
            if field.text == "--" && !is_separated {
                is_separated = true;
            } else if subcommand.peek().is_some() {
                subcommand.next_if_eq(&&*field.text).or(may_be_value.then_some(""))?;
            } else if field.text == "-" || (self.separated && !is_separated && after.iter().take(32).any(is_separator))
            {
                // The wrapper's own, as in `env -` and `kubectl exec pod --`.
            } else if let Some(assignment) = assignment {
                assignments.push(assignment);
            } else if skip > 0 && !(self.separated && is_separated) {
                skip -= 1;
            } else {
                break;
            }
            (rest, may_be_value) = (after, false);
        }
        let is_started = self.start.is_empty() || !inner.is_empty();
        let is_idle = options.has_any(&self.unless) || options.options.iter().any(|option| option.name == "--help");
        let is_listed = |first: &Field| self.only.has(&facts.filed_name(base_name(&first.text)));
        if subcommand.peek().is_some() || !is_started || is_idle || !(self.only.is_empty() || is_listed(rest.first()?))
        {
            return None;
        }
        let own = fields.get(..fields.len() - rest.len())?;
        if self.form == Form::Alias {
            let (name, arguments) = rest.split_first()?;
            let meaning = |setting: &'a str| {
                let (key, value) = setting.split_once('=')?;
                key.eq_ignore_ascii_case(&format!("alias.{}", name.text)).then_some(value)
            };
            inner.push(Field::plain(options.options.iter().rev().find_map(|option| meaning(option.value?))?));
            rest = arguments;
        }
        inner.extend_from_slice(rest);
        Some(Wrapped { wrapper: self, options, assignments, own, inner })
    }
}

fn is_separator(field: &Field) -> bool {
    field.text == "--"
}

impl Reader<'_> {
    pub(crate) fn wrapper(&mut self, wrapped: &Wrapped, call: Call, mut command: Command) -> Result<Outcome> {
        let _level = self.budget.descend()?;
        let Wrapped { wrapper, options, .. } = wrapped;
        self.read_operands(wrapped.own, call.world, &mut command)?;
        let arguments = Arguments::parse(call.fields, self.facts.syntax(call.name));
        command.fetches |= self.facts.outputs.fetches.fit(call.name, &arguments);
        // git ignores an alias that has the name of one of its commands.
        if wrapper.form == Form::Alias {
            self.apply_rules(&arguments, call, &mut command)?;
        }
        let index = self.add(command)?;
        let mut world = match wrapper.remote {
            true => World::remote(),
            false => self.moved(options, call.world)?.unwrap_or_else(|| call.world.clone()),
        };
        for (name, value) in &wrapped.assignments {
            world.set(name, vec![Field::plain(*value)], true)?;
        }
        let inside = Call { world: &world, ..call };
        if !wrapper.feeds {
            let outcome = self.launch(wrapped, &wrapped.inner, index, inside)?;
            // A trap sees this shell's variables, but runs later.
            let lasts = wrapper.stays && wrapper.form != Form::First;
            return Ok(if lasts { outcome } else { Outcome::either(call.world, outcome.output) });
        }
        let mut output = String::new();
        for fields in self.feed(wrapped, call)? {
            let inside = Call { input: None, ..inside };
            output += &self.again(index, |reader| reader.launch(wrapped, &fields, index, inside))?.output;
        }
        Ok(Outcome::either(call.world, output))
    }

    fn launch(&mut self, wrapped: &Wrapped, fields: &[Field], index: usize, call: Call) -> Result<Outcome> {
        let Wrapped { wrapper, options, .. } = wrapped;
        let texts = || fields.iter().map(|field| field.text.as_str());
        let quoted = |skip| texts().skip(skip).map(|text| format!(" {}", quote(text))).collect::<String>();
        let mut input = call.input;
        let text = match (options.values(&wrapper.text).last(), options.values(&wrapper.split).last(), wrapper.form) {
            (Some(text), ..) => text.to_owned(),
            (_, Some(start), _) => format!("{} {start}{}", call.name, quoted(0)),
            _ if fields.is_empty() => input.take().filter(|_| wrapper.shell).unwrap_or_default().to_owned(),
            (.., Form::Joined) => texts().collect::<Vec<_>>().join(" "),
            (.., Form::First) => texts().take(1).collect(),
            (.., Form::Alias) => {
                let meaning = texts().next().unwrap_or_default();
                meaning.strip_prefix('!').map_or_else(|| format!("{} {meaning}", call.name), str::to_owned) + &quoted(1)
            }
            (.., Form::Words) => {
                return self.run(fields, Command { is_whole: true, ..Command::default() }, call.world, input);
            }
        };
        self.script(&text, index, &if wrapper.stays { call.world.clone() } else { call.world.child() }, input)
    }

    /// The commands that `xargs` or `parallel` builds from its input.
    fn feed(&self, wrapped: &Wrapped, call: Call) -> Result<Vec<Vec<Field>>> {
        let Wrapped { wrapper, options, inner, .. } = wrapped;
        let (template, listed) = inner.split_at(inner.iter().position(|it| it.text == ":::").unwrap_or(inner.len()));
        let is_joined = wrapper.form == Form::Joined;
        let echo = [Field::plain("echo")];
        let template = if template.is_empty() && !is_joined { &echo } else { template };
        let has_mark = is_joined && template.iter().any(|field| field.text.contains("{}"));
        let mark = options.values(&wrapper.replace).last().filter(|mark| !mark.is_empty());
        let mark = mark.or((has_mark || options.has_any(&wrapper.replace)).then_some("{}"));
        let unknown = String::from(Kind::Any.blank());
        let input = call.input.filter(|_| !options.has("-a") && !options.has("--arg-file")).unwrap_or(&unknown);
        let delimiter = options.value("-d").and_then(|text| syntax::unescape(text).chars().next());
        let by_line = mark.is_some() || is_joined;
        let parts =
            input.split(|c| matches!(c, '\n' | '\0') || Some(c) == delimiter || (!by_line && c.is_whitespace()));
        let mut items: Vec<_> = listed.iter().filter(|field| field.text != ":::").cloned().collect();
        for part in parts.filter(|part| listed.is_empty() && !part.is_empty()) {
            self.budget.words(1)?;
            let text = part.trim().replace(['"', '\'', '\\'], "");
            // `echo *` passes its globs on as written.
            items.push(Field { is_glob: text.contains(['*', '?', '[']), text });
        }
        if !by_line && options.value("-n").or(options.value("-L")) != Some("1") {
            return Ok(vec![[template, &items].concat()]);
        }
        let build = |item: &Field| {
            let text =
                if is_joined && !template.is_empty() && !item.is_glob { quote(&item.text) } else { item.text.clone() };
            let Some(mark) = mark else {
                self.budget.text(template.iter().map(|field| field.text.len() + size_of::<Field>()).sum())?;
                return Ok([template, &[Field::plain(text)]].concat());
            };
            let fill = |field: &Field| {
                let count = field.text.matches(mark).count();
                self.budget.text(size_of::<Field>() + field.text.len() + count.saturating_mul(text.len()))?;
                Ok(Field {
                    text: field.text.replace(mark, &text),
                    is_glob: field.is_glob || (count > 0 && item.is_glob),
                })
            };
            template.iter().map(fill).collect()
        };
        if items.is_empty() {
            items.push(Field::plain(Kind::Name.blank()));
        }
        items.iter().map(build).collect()
    }
}

fn quote(text: &str) -> String {
    if text.chars().all(hole::is_hole) && !text.is_empty() {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
