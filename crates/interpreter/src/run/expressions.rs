//! The value of an expression, with the tags of all that it was made from.

use super::Machine;
use crate::failure::Done;
use crate::site::Site;
use crate::tag::Tag;
use crate::tree::{Argument, Collection, Comprehension, Expr, Form, Passing, Piece, Target};
use crate::value::{Order, Table, Value};
use crate::{heap, library};

/// What a comprehension has made so far.
#[derive(Default)]
struct Gathered {
    items: Vec<Value>,
    /// Of all that decided which items there are.
    tag: Tag,
    is_done: bool,
}

impl Machine<'_> {
    pub(super) fn evaluate(&mut self, Expr { line, site, form }: &Expr) -> Done<Value> {
        heap::spend(1).and_then(|()| self.form(*site, form)).map_err(|failure| failure.on(*line))
    }

    /// Also returns the tag of how many they are.
    pub(super) fn items<'a>(&mut self, given: impl IntoIterator<Item = &'a Argument>) -> Done<(Vec<Value>, Tag)> {
        let (mut items, mut tag) = (Vec::new(), Tag::default());
        for Argument { passing, value } in given {
            let value = self.evaluate(value)?;
            if *passing == Passing::Spread {
                tag |= value.shape();
                items.extend(value.items()?);
                heap::room(size_of_val(items.as_slice()))?;
            } else {
                items.push(value);
            }
        }
        Ok((items, tag))
    }

    fn form(&mut self, site: Site, form: &Form) -> Done<Value> {
        match form {
            Form::None => Ok(Value::default()),
            Form::Bool(flag) => Ok((*flag).into()),
            Form::Int(number) => Ok((*number).into()),
            Form::Float(number) => Ok((*number).into()),
            Form::Text(text) => Value::text(text),
            Form::Name(slot) => self.get(*slot),
            Form::Named(slot, value) => {
                let value = self.evaluate(value)?;
                self.assign(&Target::Name(*slot), value.clone()).map(|()| value)
            }
            Form::Template(pieces) => self.template(pieces),
            Form::Display(makes, items) => {
                let (items, tag) = self.items(items)?;
                Ok(collect(site, *makes, items)?.with(tag))
            }
            Form::Dict(given) => {
                let (mut pairs, mut tag) = (Vec::new(), Tag::default());
                for (key, value) in given {
                    let key = key.as_ref().map(|key| self.evaluate(key)).transpose()?;
                    let value = self.evaluate(value)?;
                    tag |= key.as_ref().map_or(Ok(value.shape()), Value::whole)?;
                    pairs.extend(key.map_or_else(|| library::pairs(&value), |key| Ok(vec![(key, value.clone())]))?);
                }
                heap::work_at(site);
                Ok(Value::dict(Table::of(pairs)?)?.with(tag))
            }
            Form::Unary(operator, operand) => library::unary(*operator, &self.evaluate(operand)?),
            Form::Binary(left, operator, right) => {
                let (left, right) = (self.evaluate(left)?, self.evaluate(right)?);
                heap::work_at(site);
                library::binary(&left, *operator, &right)
            }
            Form::Logic { stops_at, operands, region } => {
                let (mut last, mut tag) = (Value::default(), Tag::default());
                for (place, operand) in operands.iter().enumerate() {
                    last = self.under(tag, |this| this.evaluate(operand))?;
                    tag |= if place + 1 < operands.len() { last.shape() } else { Tag::default() };
                    if last.is_true() == *stops_at {
                        break;
                    }
                }
                self.taint(region, tag).map(|()| last.with(tag))
            }
            Form::Compare(first, rest, region) => {
                let (mut left, mut holds) = (self.evaluate(first)?, Value::from(true));
                for (operator, right) in rest {
                    let right = self.under(holds.tag, |this| this.evaluate(right))?;
                    (holds, left) = (library::compare(&left, *operator, &right)?.with(holds.tag), right);
                    if !holds.is_true() {
                        break;
                    }
                }
                self.taint(region, holds.tag).map(|()| holds)
            }
            Form::Choice { test, then, otherwise, region } => {
                let test = self.evaluate(test)?;
                let (tag, chosen) = (test.shape(), if test.is_true() { then } else { otherwise });
                let value = self.under(tag, |this| this.evaluate(chosen))?;
                self.taint(region, tag).map(|()| value.with(tag))
            }
            Form::Field(owner, name) => library::field(&self.evaluate(owner)?, name),
            Form::Item(owner, key) => library::item(&self.evaluate(owner)?, &self.evaluate(key)?),
            Form::Slice(whole, bounds) => {
                let whole = self.evaluate(whole)?;
                let [start, stop, step] =
                    bounds.each_ref().map(|it| it.as_ref().map_or(Ok(Value::default()), |it| self.evaluate(it)));
                heap::work_at(site);
                library::slice(&whole, &[start?, stop?, step?])
            }
            Form::Comprehension(it) => {
                let mut gathered = Gathered::default();
                self.gather(it, 0, &mut gathered)?;
                Ok(collect(site, it.makes, gathered.items)?.with(gathered.tag))
            }
            Form::Call(call) => self.call(site, call),
        }
    }

    fn template(&mut self, pieces: &[Piece]) -> Done<Value> {
        let (mut text, mut tag) = (String::new(), Tag::default());
        for piece in pieces {
            match piece {
                Piece::Text(plain) => text.push_str(plain),
                Piece::Value { value, conversion, spec } => {
                    let (value, spec) = (self.evaluate(value)?, self.template(spec)?);
                    tag |= value.whole()? | spec.tag;
                    text.push_str(&library::format(&value, *conversion, spec.str()?)?);
                    heap::room(text.len())?;
                }
            }
        }
        Ok(Value::text(text)?.with(tag))
    }

    /// Runs the clauses from number `level` on.
    fn gather(&mut self, it: &Comprehension, level: usize, gathered: &mut Gathered) -> Done<()> {
        let Some((target, over, tests)) = it.clauses.get(level) else {
            let item = self.evaluate(&it.item)?;
            if let Some(truth) = it.stops_at {
                gathered.is_done = truth.is_none_or(|truth| item.is_true() == truth);
                self.decided(it, truth.map(|_| item.shape()).unwrap_or_default(), gathered)?;
            }
            gathered.items.push(item);
            return heap::room(size_of_val(gathered.items.as_slice()));
        };
        let whole = self.evaluate(over)?;
        let mut items = whole.each()?;
        while !gathered.is_done {
            let mut tag = self.decided(it, whole.shape(), gathered)?;
            let Some(item) = items.next() else { break };
            heap::spend(1)?;
            self.assign(target, item)?;
            let mut passes = true;
            for test in tests {
                let test = self.under(tag, |this| this.evaluate(test))?;
                (passes, tag) = (test.is_true(), tag | self.decided(it, test.shape(), gathered)?);
                if !passes {
                    break;
                }
            }
            if passes {
                self.under(tag, |this| this.gather(it, level + 1, gathered))?;
            }
        }
        Ok(())
    }

    /// Notes that `tag` had a say in which items there are. Returns the tag of what follows.
    fn decided(&mut self, it: &Comprehension, tag: Tag, gathered: &mut Gathered) -> Done<Tag> {
        gathered.tag |= tag;
        // A generator that can stop early goes on only because of all that came before.
        self.taint(&it.region, tag).map(|()| if it.stops_at.is_some() { gathered.tag } else { tag })
    }
}

fn collect(site: Site, makes: Collection, items: Vec<Value>) -> Done<Value> {
    heap::work_at(site);
    match makes {
        Collection::List => Value::list(items),
        Collection::Tuple => Value::tuple(items),
        Collection::Generator => Value::sequence(Order::Iterator, items),
        Collection::Set => {
            let tag = items.iter().map(Value::whole).collect::<Done<Tag>>()?;
            Ok(Value::set(items)?.with(tag))
        }
        Collection::Dict => {
            let pairs = library::pairs(&Value::tuple(items)?)?;
            let tag = pairs.iter().map(|(key, _)| key.whole()).collect::<Done<Tag>>()?;
            Ok(Value::dict(Table::of(pairs)?)?.with(tag))
        }
    }
}
