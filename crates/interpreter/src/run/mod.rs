//! Runs statements, and keeps the tag of the control flow that led to each.

mod calls;
mod expressions;
mod outside;

use crate::failure::{Done, Failure};
use crate::site::Site;
use crate::tag::{Legend, Tag};
use crate::tree::{Deed, Expr, Loop, Operator, Region, Slot, Statement, Target, Write};
use crate::value::Value;
use crate::{Program, World, heap, library};

struct Machine<'a> {
    program: &'a Program,
    world: &'a mut dyn World,
    legend: Legend,
    variables: Vec<Option<Value>>,
    /// Of the tests around this point.
    control: Tag,
    loops: Vec<Going>,
    /// Of what could have ended the program.
    raised: Tag,
    calls: usize,
    printed: usize,
}

/// A loop that is under way.
#[derive(Default)]
struct Going {
    region: Region,
    /// Of what could have ended it, and of what could have ended this round.
    ended: Tag,
    skipped: Tag,
}

#[derive(PartialEq, Eq)]
enum Flow {
    On,
    Break,
    Continue,
}

pub(crate) fn program(program: &Program, world: &mut dyn World) -> Done<()> {
    let (legend, control, loops, raised, calls, printed) = Default::default();
    let variables = vec![None; program.variables.len()];
    let mut machine = Machine { program, world, legend, variables, control, loops, raised, calls, printed };
    let (result, seen) = (machine.block(&program.statements), machine.legend.seen);
    drop(machine);
    heap::sweep();
    result.map(drop).map_err(|failure| failure.after(seen))
}

impl Machine<'_> {
    /// Of all that decided that this point is reached.
    fn context(&self) -> Tag {
        self.loops.iter().fold(self.control | self.raised, |all, going| all | going.ended | going.skipped)
    }

    fn under<T>(&mut self, tag: Tag, work: impl FnOnce(&mut Self) -> Done<T>) -> Done<T> {
        let before = self.control;
        self.control |= tag;
        let result = work(self);
        self.control = before;
        result
    }

    /// Gives `tag` to all that `region` could have written, whether it ran or not.
    fn taint(&mut self, region: &Region, tag: Tag) -> Done<()> {
        if tag.is_empty() {
            return Ok(());
        }
        heap::spend(region.len() / 4)?;
        for write in self.program.writes.get(region.clone()).unwrap_or_default() {
            match *write {
                Write::Name(slot) => self.variables.get_mut(slot).into_iter().flatten().for_each(|it| it.tag |= tag),
                Write::Change(site) => self.taint_change(site, tag)?,
                Write::Raise => self.raised |= tag,
                Write::Escape { level, ends } => {
                    let Some(Going { region, ended, skipped }) = self.loops.get_mut(level) else { continue };
                    let (known, whole) = (if ends { ended } else { skipped }, region.clone());
                    if std::mem::replace(known, *known | tag) != *known {
                        self.taint(&whole, tag)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn taint_change(&self, change: Site, tag: Tag) -> Done<()> {
        match self.program.aliases.reached_by(change) {
            _ if tag.is_empty() => Ok(()),
            Some(sites) => {
                heap::spend(sites.count_ones(..) / 4).map(|()| sites.ones().for_each(|site| heap::taint(site, tag)))
            }
            None => {
                heap::taint_all(tag);
                Ok(())
            }
        }
    }

    fn block(&mut self, statements: &[Statement]) -> Done<Flow> {
        for Statement { line, deed } in statements {
            match heap::spend(1).and_then(|()| self.statement(deed)).map_err(|failure| failure.on(*line))? {
                Flow::On => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::On)
    }

    fn statement(&mut self, deed: &Deed) -> Done<Flow> {
        match deed {
            Deed::Evaluate(expr) => drop(self.evaluate(expr)?),
            Deed::Assign(targets, value) => {
                let value = self.evaluate(value)?;
                targets.iter().try_for_each(|target| self.assign(target, value.clone()))?;
            }
            Deed::Update(site, target, operator, value) => self.update(*site, target, *operator, value)?,
            Deed::Delete(targets) => targets.iter().try_for_each(|target| self.delete(target))?,
            Deed::If(branches, region) => {
                let (mut tag, mut flow) = (Tag::default(), Flow::On);
                for (test, body) in branches {
                    let test = test.as_ref().map(|test| self.under(tag, |this| this.evaluate(test))).transpose()?;
                    tag |= test.iter().map(Value::shape).collect();
                    if test.is_none_or(|test| test.is_true()) {
                        flow = self.under(tag, |this| this.block(body))?;
                        break;
                    }
                }
                return self.taint(region, tag).map(|()| flow);
            }
            Deed::Loop(it) => return self.repeat(it),
            Deed::Break => return Ok(Flow::Break),
            Deed::Continue => return Ok(Flow::Continue),
            Deed::Raise(name, message) => {
                let message = message.as_ref().map(|message| self.evaluate(message)?.show()).transpose()?;
                return Err(message.into_iter().fold(Failure::new(name, "the program raised it"), Failure::quoting));
            }
        }
        Ok(Flow::On)
    }

    fn repeat(&mut self, Loop { target, over, body, otherwise, region }: &Loop) -> Done<Flow> {
        let whole = target.as_ref().map(|_| self.evaluate(over)).transpose()?;
        let mut items = whole.as_ref().map(Value::each).transpose()?;
        self.loops.push(Going { region: region.clone(), ..Going::default() });
        let is_broken = loop {
            heap::spend(1)?;
            self.loops.last_mut().into_iter().for_each(|going| going.skipped = Tag::default());
            let (item, tag) = match (&whole, &mut items) {
                (Some(whole), Some(items)) => (items.next(), whole.shape()),
                _ => self.evaluate(over).map(|test| (test.is_true().then(Value::default), test.shape()))?,
            };
            self.loops.last_mut().into_iter().for_each(|going| going.ended |= tag);
            let Some(item) = item else { break false };
            target.iter().try_for_each(|target| self.assign(target, item.clone()))?;
            if self.block(body)? == Flow::Break {
                break true;
            }
        };
        let tag = self.loops.pop().unwrap_or_default().ended;
        let flow = if is_broken { Flow::On } else { self.under(tag, |this| this.block(otherwise))? };
        self.taint(region, tag).map(|()| flow)
    }

    fn assign(&mut self, target: &Target, value: Value) -> Done<()> {
        match target {
            Target::Name(slot) => self.set(*slot, Some(value.with(self.context()))),
            Target::Several(site, targets, starred) => {
                let (mut items, wanted) = (value.items()?, targets.len() - starred.iter().count());
                if items.len() < wanted || (starred.is_none() && items.len() > wanted) {
                    return Err(Failure::of_value(format!("there are not {wanted} values to unpack")));
                }
                if let Some(place) = *starred {
                    heap::work_at(*site);
                    let rest = Value::list(items.drain(place..place + items.len() - wanted).collect())?;
                    items.insert(place, rest.with(value.shape()));
                }
                targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))?;
            }
            Target::Item(site, owner, key) => {
                let (owner, key) = self.place(*site, owner, key)?;
                library::set_item(&owner, key, value)?;
            }
        }
        Ok(())
    }

    fn update(&mut self, site: Site, target: &Target, operator: Operator, value: &Expr) -> Done<()> {
        let apply = |this: &mut Self, old: Value| {
            let value = this.evaluate(value)?;
            heap::work_at(site);
            let (new, steering) = library::update(&old, operator, &value)?;
            this.taint_change(site, old.tag | steering | this.context()).map(|()| new)
        };
        match target {
            Target::Item(site, owner, key) => {
                let (owner, key) = self.place(*site, owner, key)?;
                let new = apply(self, library::item(&owner, &key)?)?;
                library::set_item(&owner, key, new)
            }
            Target::Name(slot) => apply(self, self.get(*slot)?).and_then(|new| self.assign(target, new)),
            Target::Several(..) => Err(Failure::of_type("only one thing can be updated at a time")),
        }
    }

    fn delete(&mut self, target: &Target) -> Done<()> {
        match target {
            Target::Name(slot) => self.get(*slot).map(|_| self.set(*slot, None)),
            Target::Several(_, targets, _) => targets.iter().try_for_each(|target| self.delete(target)),
            Target::Item(site, owner, key) => {
                self.place(*site, owner, key).and_then(|(owner, key)| library::remove_item(&owner, &key)).map(drop)
            }
        }
    }

    /// The container and the key of an item that is about to change.
    fn place(&mut self, site: Site, owner: &Expr, key: &Expr) -> Done<(Value, Value)> {
        let (owner, key) = (self.evaluate(owner)?, self.evaluate(key)?);
        self.taint_change(site, owner.tag | key.whole()? | self.context()).map(|()| (owner, key))
    }

    fn get(&self, slot: Slot) -> Done<Value> {
        let name = || self.program.variables.get(slot).map_or("", String::as_str);
        let unset = || Failure::new("NameError", format!("`{:.100}` has no value here", name()));
        self.variables.get(slot).cloned().flatten().ok_or_else(unset)
    }

    fn set(&mut self, slot: Slot, value: Option<Value>) {
        if let Some(variable) = self.variables.get_mut(slot) {
            *variable = value;
        }
    }
}
