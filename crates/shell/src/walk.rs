//! Follows lists, branches and loops.

use std::rc::Rc;

use crate::hole::Kind;
use crate::limit::Result;
use crate::reader::{Function, Reader};
use crate::syntax::{Node, Word};
use crate::world::{Field, Outcome, POSITIONAL, World, join};

/// What a command finds on standard input, if the line supplies it.
pub(crate) type Input<'a> = Option<&'a str>;

impl Reader<'_> {
    pub(crate) fn walk(&mut self, node: &Node, worlds: &[World], input: Input) -> Result<Outcome> {
        self.budget.step()?;
        match node {
            Node::Sequence(nodes) => self.sequence(nodes, worlds, input),
            Node::Chain(first, rest) => self.chain(first, rest, worlds, input),
            Node::Not(node) => {
                self.walk(node, worlds, input).map(|it| Outcome { passed: it.failed, failed: it.passed, ..it })
            }
            Node::Group(node) => self.nested(node, worlds, input),
            Node::If(arms) => self.branches(arms, worlds, input),
            Node::While(condition, body) => self.repeat(condition, body, worlds, input),
            _ => self.in_each(node, worlds, input),
        }
    }

    fn nested(&mut self, node: &Node, worlds: &[World], input: Input) -> Result<Outcome> {
        let _level = self.budget.descend()?;
        self.walk(node, worlds, input)
    }

    /// The output of a node whose changes to the shell are lost.
    pub(crate) fn subshell(&mut self, node: &Node, world: &World, input: Input) -> Result<String> {
        let _level = self.budget.descend()?;
        self.aside(node, std::slice::from_ref(world), input)
    }

    fn aside(&mut self, node: &Node, worlds: &[World], input: Input) -> Result<String> {
        let (broken, returned, hidden) = (self.broken.len(), self.returned.len(), self.hidden.len());
        let outcome = self.walk(node, worlds, input)?;
        self.broken.truncate(broken);
        self.returned.truncate(returned);
        self.hidden.truncate(hidden);
        Ok(outcome.output)
    }

    /// Text that seems out of reach is judged all the same, as from `before`: the guess may be wrong.
    fn reach(&mut self, node: &Node, worlds: &[World], before: &[World], input: Input) -> Result<Outcome> {
        if worlds.is_empty() {
            self.aside(node, before, input).map(|_| Outcome::default())
        } else {
            self.walk(node, worlds, input)
        }
    }

    fn in_each(&mut self, node: &Node, worlds: &[World], input: Input) -> Result<Outcome> {
        let first = self.count();
        let mut all: Option<Outcome> = None;
        for world in worlds {
            let outcome = self.again(first, |reader| reader.in_one(node, world, input))?;
            self.budget.text(outcome.output.len())?;
            match &mut all {
                Some(all) => all.or(outcome),
                None => all = Some(outcome),
            }
        }
        Ok(all.unwrap_or_default())
    }

    fn in_one(&mut self, node: &Node, world: &World, input: Input) -> Result<Outcome> {
        match node {
            Node::Simple(words, redirects) => self.simple(words, redirects, world, input),
            Node::Redirected(node, redirects) => self.redirected(node, redirects, world, input),
            Node::Subshell(node) => self.subshell(node, world, input).map(|output| Outcome::either(world, output)),
            Node::Pipe(nodes) => self.pipe(nodes, world, input),
            Node::Case(words, arms) => self.case(words, arms, world, input),
            Node::For(name, values, body) => self.iterate(name, values.as_deref(), body, world, input),
            Node::Function(name, body) => self.define(name, body, world),
            _ => self.walk(node, std::slice::from_ref(world), input),
        }
    }

    fn sequence(&mut self, nodes: &[Node], worlds: &[World], input: Input) -> Result<Outcome> {
        let mut before = worlds.to_vec();
        let mut last = Outcome::passed(before.clone());
        for node in nodes {
            let worlds = last.worlds();
            let next = self.reach(node, &worlds, &before, input)?;
            last = Outcome { output: last.output + &next.output, ..next };
            if !worlds.is_empty() {
                before = worlds;
            }
        }
        Ok(last)
    }

    fn chain(&mut self, first: &Node, rest: &[(bool, Node)], worlds: &[World], input: Input) -> Result<Outcome> {
        let mut all = self.walk(first, worlds, input)?;
        for (on_success, node) in rest {
            let entering = std::mem::take(if *on_success { &mut all.passed } else { &mut all.failed });
            let next = self.reach(node, &entering, worlds, input)?;
            join(&mut all.passed, next.passed);
            join(&mut all.failed, next.failed);
            if !on_success && !next.output.is_empty() {
                all.output.extend([Kind::Any.blank(), '\n']);
            }
            all.output.push_str(&next.output);
        }
        Ok(all)
    }

    fn pipe(&mut self, nodes: &[Node], world: &World, input: Input) -> Result<Outcome> {
        let mut output: Option<String> = None;
        for node in nodes {
            output = Some(self.aside(node, std::slice::from_ref(world), output.as_deref().or(input))?);
        }
        Ok(Outcome::either(world, output.unwrap_or_default()))
    }

    fn branches(&mut self, arms: &[(Node, Node)], worlds: &[World], input: Input) -> Result<Outcome> {
        let _level = self.budget.descend()?;
        let (mut all, mut left) = (Outcome::default(), worlds.to_vec());
        for (condition, body) in arms {
            let tested = self.reach(condition, &left, worlds, input)?;
            all.or(self.reach(body, &tested.passed, worlds, input)?);
            all.output.push_str(&tested.output);
            left = tested.failed;
        }
        join(&mut all.passed, left);
        Ok(all)
    }

    fn case(&mut self, words: &[Word], arms: &[Node], world: &World, input: Input) -> Result<Outcome> {
        self.fields(words, world, input)?;
        let mut all = Outcome::passed(vec![world.clone()]);
        for arm in arms {
            all.or(self.nested(arm, std::slice::from_ref(world), input)?);
        }
        Ok(all)
    }

    fn iterate(
        &mut self,
        name: &str,
        values: Option<&[Word]>,
        body: &Node,
        world: &World,
        input: Input,
    ) -> Result<Outcome> {
        let mut values = match values {
            Some(words) => self.fields(words, world, input)?,
            None => world.get(POSITIONAL).map(|variable| variable.values.to_vec()).unwrap_or_default(),
        };
        if values.is_empty() {
            values.push(Field::plain(Kind::Any.blank()));
        }
        let (first, broken) = (self.count(), self.broken.len());
        let (mut worlds, mut output) = (vec![world.clone()], String::new());
        for value in values {
            for world in &mut worlds {
                self.budget.text(value.text.len())?;
                world.set(name, vec![value.clone()], false)?;
            }
            let mut entering = Vec::new();
            join(&mut entering, worlds);
            let round = self.again(first, |reader| reader.nested(body, &entering, input))?;
            worlds = round.worlds();
            join(&mut worlds, self.broken.split_off(broken.min(self.broken.len())));
            output.push_str(&round.output);
            if worlds.is_empty() {
                worlds = entering;
            }
        }
        Ok(Outcome { passed: worlds.clone(), failed: worlds, output })
    }

    /// Two rounds as written, and a third in which whatever still changes is unknown.
    fn repeat(&mut self, condition: &Node, body: &Node, worlds: &[World], input: Input) -> Result<Outcome> {
        let _level = self.budget.descend()?;
        let (first, broken) = (self.count(), self.broken.len());
        let (mut seen, mut entering, mut output) = (worlds.to_vec(), worlds.to_vec(), String::new());
        for round in 0..3 {
            let mut after = self.again(first, |reader| {
                let tested = reader.walk(condition, &entering, input)?;
                let done = reader.reach(body, &tested.passed, &entering, input)?;
                output.push_str(&done.output);
                Ok([done.worlds(), tested.failed].concat())
            })?;
            after.extend(self.broken.split_off(broken.min(self.broken.len())));
            after.retain(|world| !seen.contains(world));
            if let (1, Some(before)) = (round, entering.first()) {
                after.iter_mut().for_each(|world| world.blur(before));
            }
            entering.clear();
            join(&mut entering, after);
            join(&mut seen, entering.iter().cloned());
            if entering.is_empty() {
                break;
            }
        }
        Ok(Outcome { passed: seen.clone(), failed: seen, output })
    }

    fn define(&mut self, name: &str, body: &Rc<Node>, world: &World) -> Result<Outcome> {
        let mut unused_in = world.clone();
        unused_in.put(POSITIONAL, None);
        let earlier = self.functions.insert(name.into(), Function { body: body.clone(), unused_in: Some(unused_in) });
        // Either definition may be the one in force.
        if let Some(Function { body, unused_in: Some(world) }) = earlier {
            self.subshell(&body, &world, None)?;
        }
        Ok(Outcome::passed(vec![world.clone()]))
    }

    pub(crate) fn call(&mut self, body: &Node, arguments: &[Field], world: &World, input: Input) -> Result<Outcome> {
        let (returned, hidden) = (self.returned.len(), self.hidden.len());
        self.hidden.push((POSITIONAL.into(), world.get(POSITIONAL).cloned()));
        let mut inside = world.clone();
        inside.set(POSITIONAL, arguments.to_vec(), false)?;
        let mut outcome = self.nested(body, &[inside], input)?;
        let returned = self.returned.split_off(returned.min(self.returned.len()));
        join(&mut outcome.passed, returned.iter().cloned());
        join(&mut outcome.failed, returned);
        for (name, variable) in self.hidden.split_off(hidden.min(self.hidden.len())).into_iter().rev() {
            outcome.each().for_each(|world| world.put(&name, variable.clone()));
        }
        Ok(outcome)
    }
}
