//! Hands tokens to `brush-parser`, and puts the words back into the tree that it returns.

use std::rc::Rc;

use brush_parser::ast::{self, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound};
use brush_parser::{ParserOptions, SourceSpan, Token};

use super::{Direction, Node, Redirect, Word, bare};
use crate::limit::{Result, SYNTAX};

#[derive(Default)]
pub(super) struct Tokens {
    tokens: Vec<Token>,
    /// Each word, and how it is redirected to if it is.
    slots: Vec<(Word, Option<(Direction, bool)>)>,
    span: SourceSpan,
}

impl Tokens {
    pub(super) fn operator(&mut self, text: &str) {
        self.tokens.push(Token::Operator(text.into(), self.span.clone()));
    }

    pub(super) fn keyword(&mut self, text: &str) {
        self.tokens.push(Token::Word(text.into(), self.span.clone()));
    }

    pub(super) fn word(&mut self, word: Word) {
        self.stand_in(word, None);
    }

    pub(super) fn redirect(&mut self, direction: Direction, is_standard: bool, target: Word) {
        self.operator(">");
        self.stand_in(target, Some((direction, is_standard)));
    }

    pub(super) fn next_slot(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn fill(&mut self, slot: usize, word: Word) {
        if let Some(slot) = self.slots.get_mut(slot) {
            slot.0 = word;
        }
    }

    pub(super) fn parse(mut self) -> Result<Node> {
        let program = brush_parser::parse_tokens(&self.tokens, &ParserOptions::default()).map_err(|_| SYNTAX)?;
        program.complete_commands.iter().map(|list| self.list(list)).collect::<Result<_>>().map(Node::Sequence)
    }

    fn stand_in(&mut self, word: Word, redirection: Option<(Direction, bool)>) {
        self.keyword(&format!("%{}", self.slots.len()));
        self.slots.push((word, redirection));
    }

    fn take(&mut self, stand_in: &str) -> Result<(Word, Option<(Direction, bool)>)> {
        let slot = stand_in.strip_prefix('%').and_then(|slot| slot.parse::<usize>().ok());
        slot.and_then(|slot| self.slots.get_mut(slot)).map(std::mem::take).ok_or(SYNTAX)
    }

    fn name(&mut self, stand_in: &str) -> Result<String> {
        bare(&self.take(stand_in)?.0).map(str::to_owned).ok_or(SYNTAX)
    }

    fn words<'a>(&mut self, words: impl IntoIterator<Item = &'a ast::Word>) -> Result<Vec<Word>> {
        words.into_iter().map(|word| Ok(self.take(&word.value)?.0)).collect()
    }

    fn list(&mut self, list: &ast::CompoundList) -> Result<Node> {
        let mut nodes = Vec::new();
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let mut node = self.pipeline(&chain.first)?;
            if !chain.additional.is_empty() {
                let rest = chain.additional.iter().map(|link| match link {
                    ast::AndOr::And(pipeline) => Ok((true, self.pipeline(pipeline)?)),
                    ast::AndOr::Or(pipeline) => Ok((false, self.pipeline(pipeline)?)),
                });
                node = Node::Chain(Box::new(node), rest.collect::<Result<_>>()?);
            }
            let is_background = matches!(separator, ast::SeparatorOperator::Async);
            nodes.push(if is_background { Node::Subshell(Box::new(node)) } else { node });
        }
        Ok(one_or(nodes, Node::Sequence))
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) -> Result<Node> {
        let node = one_or(pipeline.seq.iter().map(|command| self.command(command)).collect::<Result<_>>()?, Node::Pipe);
        Ok(if pipeline.bang { Node::Not(Box::new(node)) } else { node })
    }

    fn command(&mut self, command: &ast::Command) -> Result<Node> {
        match command {
            ast::Command::Simple(simple) => self.simple(simple),
            ast::Command::Compound(compound, redirects) => self.redirected(compound, redirects),
            ast::Command::Function(ast::FunctionDefinition { fname, body }) => {
                Ok(Node::Function(self.name(&fname.value)?, Rc::new(self.redirected(&body.0, &body.1)?)))
            }
            ast::Command::ExtendedTest(..) => Err(SYNTAX),
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) -> Result<Node> {
        let (mut words, mut redirects) = (self.words(&simple.word_or_name)?, Vec::new());
        let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        for item in prefix.chain(simple.suffix.iter().flat_map(|suffix| &suffix.0)) {
            match item {
                Item::Word(word) => words.push(self.take(&word.value)?.0),
                Item::IoRedirect(redirect) => redirects.push(self.redirection(redirect)?),
                Item::AssignmentWord(..) | Item::ProcessSubstitution(..) => return Err(SYNTAX),
            }
        }
        Ok(Node::Simple(words, redirects))
    }

    fn redirection(&mut self, redirect: &ast::IoRedirect) -> Result<Redirect> {
        let ast::IoRedirect::File(_, _, ast::IoFileRedirectTarget::Filename(word)) = redirect else {
            return Err(SYNTAX);
        };
        let (target, how) = self.take(&word.value)?;
        how.map(|(direction, is_standard)| Redirect { direction, is_standard, target }).ok_or(SYNTAX)
    }

    fn redirected(&mut self, compound: &Compound, redirects: &Option<ast::RedirectList>) -> Result<Node> {
        let node = self.compound(compound)?;
        let Some(redirects) = redirects else { return Ok(node) };
        Ok(Node::Redirected(Box::new(node), redirects.0.iter().map(|r| self.redirection(r)).collect::<Result<_>>()?))
    }

    fn compound(&mut self, compound: &Compound) -> Result<Node> {
        Ok(match compound {
            Compound::BraceGroup(group) => Node::Group(Box::new(self.list(&group.list)?)),
            Compound::Subshell(subshell) => Node::Subshell(Box::new(self.list(&subshell.list)?)),
            Compound::ForClause(clause) => {
                let values = clause.values.as_ref().map(|values| self.words(values)).transpose()?;
                Node::For(self.name(&clause.variable_name)?, values, Box::new(self.list(&clause.body.list)?))
            }
            Compound::WhileClause(clause) => {
                Node::While(Box::new(self.list(&clause.0)?), Box::new(self.list(&clause.1.list)?))
            }
            Compound::UntilClause(clause) => {
                let condition = Node::Not(Box::new(self.list(&clause.0)?));
                Node::While(Box::new(condition), Box::new(self.list(&clause.1.list)?))
            }
            Compound::IfClause(clause) => {
                let mut arms = vec![(self.list(&clause.condition)?, self.list(&clause.then)?)];
                for arm in clause.elses.iter().flatten() {
                    let condition = arm.condition.as_ref().map(|condition| self.list(condition)).transpose()?;
                    arms.push((condition.unwrap_or(Node::Sequence(Vec::new())), self.list(&arm.body)?));
                }
                Node::If(arms)
            }
            Compound::CaseClause(clause) => {
                let patterns = clause.cases.iter().flat_map(|arm| &arm.patterns);
                let words = self.words([&clause.value].into_iter().chain(patterns))?;
                let arms = clause.cases.iter().filter_map(|arm| arm.cmd.as_ref()).map(|arm| self.list(arm));
                Node::Case(words, arms.collect::<Result<_>>()?)
            }
            Compound::Arithmetic(_) | Compound::ArithmeticForClause(_) | Compound::Coprocess(_) => return Err(SYNTAX),
        })
    }
}

fn one_or(nodes: Vec<Node>, many: fn(Vec<Node>) -> Node) -> Node {
    <[Node; 1]>::try_from(nodes).map_or_else(many, |[node]| node)
}
