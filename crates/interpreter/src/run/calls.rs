//! Calls of what is built in, and of a program's classes.

use super::Machine;
use crate::failure::{Done, Failure};
use crate::heap;
use crate::library::{self, CHANGING, Given, is_among};
use crate::schema::Class;
use crate::site::Site;
use crate::tag::Tag;
use crate::tree::{Argument, Call, Callee, Lambda, Passing};
use crate::value::{Data, Value};

impl Machine<'_> {
    pub(super) fn call(&mut self, site: Site, Call { callee, arguments, each }: &Call) -> Done<Value> {
        let owner = if let Callee::Method(owner, _) = callee { Some(self.evaluate(owner)?) } else { None };
        let (mut given, mut tag) = self.arguments(arguments)?;
        if let Some(lambda) = each {
            let whole = match (&owner, given.plain.as_slice()) {
                (Some(only), _) | (_, [only]) => only.clone(),
                (_, several) => Value::tuple(several)?,
            };
            tag |= whole.shape();
            given.keys = Some(self.apply(lambda, &whole, tag)?);
        }
        heap::work_at(site);
        let result = match callee {
            Callee::Function(name) => library::function(name, &given, &|| self.world.now())?,
            Callee::Method(_, name) => {
                let owner = owner.unwrap_or_default();
                let steering = library::steering(&owner, name, &given)?;
                if is_among(name, CHANGING) {
                    self.taint_change(site, owner.tag | steering | tag | self.context())?;
                }
                library::method(&owner, name, &given, &|| self.world.now())?.with(owner.shape() | steering)
            }
            Callee::IsInstance(kinds) => {
                let [value] = given.bind(["object"], 1)?;
                Value::from(kinds.iter().any(|kind| is_a(&value, kind))).with(value.shape())
            }
            Callee::Class(class) => {
                self.program.classes.get(*class).map_or(Ok(Value::default()), |it| instance(it, &given))?
            }
            Callee::Tool(tool) => self.under(tag, |this| this.use_tool(*tool, given))?,
            Callee::Model(kind) => self.ask_model(kind, &given)?,
            Callee::User => self.ask_user(&given)?,
            Callee::Print => self.under(tag, |this| this.print(&given))?,
        };
        Ok(result.with(tag))
    }

    /// Also returns the tag of which arguments there are.
    fn arguments(&mut self, arguments: &[Argument]) -> Done<(Given, Tag)> {
        let is_plain = |argument: &&Argument| matches!(argument.passing, Passing::Plain | Passing::Spread);
        let ((plain, mut tag), mut named) = (self.items(arguments.iter().filter(is_plain))?, Vec::new());
        for Argument { passing, value } in arguments.iter().filter(|argument| !is_plain(argument)) {
            let value = self.evaluate(value)?;
            if let Passing::Named(name) = passing {
                named.push((name.clone(), value));
                continue;
            }
            tag |= value.shape();
            for (key, item) in library::pairs(&value)? {
                tag |= key.tag;
                named.push((key.str()?.into(), item));
            }
        }
        Ok((Given { plain, named, keys: None }, tag))
    }

    fn apply(&mut self, Lambda { parameter, body, region }: &Lambda, whole: &Value, tag: Tag) -> Done<Vec<Value>> {
        self.taint(region, tag)?;
        let keys = whole.items()?.into_iter().map(|item| {
            self.set(*parameter, Some(item));
            self.under(tag, |this| this.evaluate(body))
        });
        keys.collect()
    }
}

fn is_a(value: &Value, kind: &str) -> bool {
    let is_class = matches!(&value.data, Data::Dict(table) if table.get().class.as_deref() == Some(kind));
    is_class || value.kind() == kind || [("bool", "int"), ("datetime", "date")].contains(&(value.kind(), kind))
}

fn instance(class: &Class, given: &Given) -> Done<Value> {
    let is_known = |(name, _): &(String, Value)| class.fields.iter().skip(given.plain.len()).any(|it| it.name == *name);
    if given.plain.len() > class.fields.len() || !given.named.iter().all(is_known) {
        return Err(Failure::of_type(format!("{} is given a field that it lacks, or one twice", class.name)));
    }
    let values = class.fields.iter().enumerate().map(|(place, field)| {
        let lacking = || Failure::of_type(format!("{} needs `{}`", class.name, field.name));
        match given.plain.get(place).or(given.name(&field.name)) {
            Some(value) => Ok(value.clone()),
            None => Value::of_json(field.default.as_ref().ok_or_else(lacking)?),
        }
    });
    class.instance(values.collect::<Done<_>>()?)
}
