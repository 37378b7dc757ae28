//! Which containers each change could be made to, in any run of the program.
//!
//! When untrusted data decides whether or where a change is made, the containers that it did not reach tell of that data
//! too. So all that it could have reached are tagged, by the sites at which they are made.

use std::collections::HashMap;

use fixedbitset::FixedBitSet as Sites;

use crate::library::{CHANGING, PICKING, is_among};
use crate::site::Site;
use crate::tree::{Callee, Collection, Deed, Expr, Form, Passing, Slot, Statement, Target};

/// In words of sets. Past this, any change is taken to reach every container.
const MOST_WORK: usize = 5_000_000;

#[derive(Default)]
pub(crate) struct Aliases {
    /// What each variable may hold, and what the containers of each site may.
    named: HashMap<Slot, Sites>,
    inside: Vec<Sites>,
    changed: HashMap<Site, Sites>,
    has_grown: bool,
    work: usize,
}

impl Aliases {
    pub(crate) fn of(program: &[Statement], sites: usize) -> Self {
        let mut this = Self { has_grown: true, inside: vec![Sites::new(); sites + 1], ..Self::default() };
        while std::mem::take(&mut this.has_grown) && this.work <= MOST_WORK {
            this.block(program);
        }
        this
    }

    /// `None` stands for all.
    pub(crate) fn reached_by(&self, change: Site) -> Option<&Sites> {
        self.changed.get(&change).filter(|_| self.work <= MOST_WORK)
    }

    fn block(&mut self, statements: &[Statement]) {
        for statement in statements {
            match &statement.deed {
                Deed::Evaluate(value) | Deed::Raise(_, Some(value)) => drop(self.of_expr(value)),
                Deed::Assign(targets, value) => match (targets.as_slice(), &*value.form) {
                    ([Target::Several(_, targets, None)], Form::Display(Collection::Tuple, items))
                        if items.len() == targets.len() && items.iter().all(|it| it.passing == Passing::Plain) =>
                    {
                        for (target, item) in targets.iter().zip(items) {
                            let item = self.of_expr(&item.value);
                            self.assign(target, &item);
                        }
                    }
                    _ => {
                        let value = self.of_expr(value);
                        targets.iter().for_each(|target| drop(self.assign(target, &value)));
                    }
                },
                Deed::Update(site, target, _, value) => {
                    let (old, value) = (self.assign(target, &one(*site)), self.of_expr(value));
                    let both = self.within(&(&old | &value));
                    self.store(&one(*site), &both);
                    let more = self.within(&value);
                    self.store(&old, &more);
                    self.changed.insert(*site, old);
                }
                Deed::Delete(targets) => targets.iter().for_each(|target| drop(self.assign(target, &Sites::new()))),
                Deed::If(branches, _) => {
                    for (test, body) in branches {
                        test.iter().for_each(|test| drop(self.of_expr(test)));
                        self.block(body);
                    }
                }
                Deed::Loop(it) => {
                    let items = self.items_of(&it.over);
                    it.target.iter().for_each(|target| drop(self.assign(target, &items)));
                    self.block(&it.body);
                    self.block(&it.otherwise);
                }
                Deed::Break | Deed::Continue | Deed::Raise(_, None) => {}
            }
        }
    }

    /// Returns all that the target may hold.
    fn assign(&mut self, target: &Target, value: &Sites) -> Sites {
        match target {
            _ if self.work > MOST_WORK => Sites::new(),
            Target::Name(slot) => self.name(*slot, value),
            Target::Several(site, targets, starred) => {
                let (items, rest) = (self.within(value), one(*site));
                self.store(&rest, &items);
                for (place, target) in targets.iter().enumerate() {
                    self.assign(target, if Some(place) == *starred { &rest } else { &items });
                }
                Sites::new()
            }
            Target::Item(site, owner, key) => {
                let (owner, _) = (self.of_expr(owner), self.of_expr(key));
                self.store(&owner, value);
                let items = self.within(&owner);
                self.changed.insert(*site, owner);
                items
            }
        }
    }

    fn of_expr(&mut self, expr: &Expr) -> Sites {
        if self.work > MOST_WORK {
            return Sites::new();
        }
        if let Form::Comprehension(it) = &*expr.form {
            for (target, over, tests) in &it.clauses {
                let items = self.items_of(over);
                self.assign(target, &items);
                tests.iter().for_each(|test| drop(self.of_expr(test)));
            }
            let items = if it.makes == Collection::Dict { self.items_of(&it.item) } else { self.of_expr(&it.item) };
            return self.make(expr.site, &items);
        }
        let parts = Vec::from_iter(expr.form.parts().into_iter().map(|part| self.of_expr(part)));
        let (first, mut all) = (parts.first().cloned().unwrap_or_default(), Sites::new());
        parts.iter().for_each(|part| all |= part);
        match &*expr.form {
            Form::Name(slot) | Form::Named(slot, _) => self.name(*slot, &all),
            Form::Logic { .. } | Form::Choice { .. } => all,
            Form::Field(..) | Form::Item(..) => self.within(&first),
            Form::Display(_, items) if items.iter().all(|it| it.passing == Passing::Plain) => {
                self.make(expr.site, &all)
            }
            Form::Dict(pairs) if pairs.iter().all(|(key, _)| key.is_some()) => self.make(expr.site, &all),
            Form::Binary(..) | Form::Slice(..) => {
                let items = self.within(&all);
                self.make(expr.site, &items)
            }
            Form::Display(..) | Form::Dict(_) => {
                let items = self.reach(all);
                self.make(expr.site, &items)
            }
            Form::Call(call) => {
                let name = match &call.callee {
                    Callee::Function(name) | Callee::Method(_, name) => name.as_str(),
                    Callee::Class(_) => "",
                    // What comes from outside is new throughout.
                    _ => return self.make(expr.site, &one(expr.site)),
                };
                if matches!(call.callee, Callee::Method(..)) && is_among(name, CHANGING) {
                    let others = parts.iter().skip(1).fold(Sites::new(), |all, part| &all | part);
                    let stored = if is_among(name, "extend update") { self.reach(others) } else { others };
                    self.store(&first, &stored);
                    self.changed.insert(expr.site, first);
                }
                let mut given = self.reach(all);
                given.grow_and_insert(expr.site);
                call.each.iter().for_each(|lambda| drop(self.name(lambda.parameter, &given)));
                let own = self.make(expr.site, &given);
                if is_among(name, PICKING) { given } else { own }
            }
            _ => Sites::new(),
        }
    }

    fn items_of(&mut self, expr: &Expr) -> Sites {
        let whole = self.of_expr(expr);
        self.within(&whole)
    }

    fn make(&mut self, site: Site, items: &Sites) -> Sites {
        let own = one(site);
        self.work += words(&own);
        self.store(&own, items);
        own
    }

    fn name(&mut self, slot: Slot, value: &Sites) -> Sites {
        let known = self.named.entry(slot).or_default();
        self.has_grown |= !value.is_subset(known);
        known.union_with(value);
        self.work += words(known);
        known.clone()
    }

    fn store(&mut self, owners: &Sites, items: &Sites) {
        for owner in owners.ones() {
            self.work += words(items);
            let Some(known) = self.inside.get_mut(owner).filter(|_| self.work <= MOST_WORK) else { return };
            if !items.is_subset(known) {
                known.union_with(items);
                self.has_grown = true;
            }
        }
    }

    fn within(&mut self, owners: &Sites) -> Sites {
        let mut all = Sites::new();
        for items in owners.ones().filter_map(|owner| self.inside.get(owner)) {
            self.work += words(items);
            all.union_with(items);
        }
        all
    }

    /// These, and all that lies within them at any depth.
    fn reach(&mut self, mut all: Sites) -> Sites {
        let mut new = all.clone();
        while !new.is_clear() && self.work <= MOST_WORK {
            new = self.within(&new);
            new.difference_with(&all);
            all.union_with(&new);
        }
        all
    }
}

fn one(site: Site) -> Sites {
    Sites::from_iter([site])
}

fn words(sites: &Sites) -> usize {
    1 + sites.len() / 64
}
