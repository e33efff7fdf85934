//! Works out Terraform's expressions.

use std::{collections::BTreeMap, mem};

use hcl::edit::{
    expr::{
        BinaryOp, BinaryOperator, Expression, ForExpr, ObjectKey, Traversal, TraversalOperator,
        UnaryOperator,
    },
    template::{Element, Template},
};

use super::{Document, Source, variables::Names};
use crate::{
    ALIASED_VALUES_MAX, CONFIG_BYTES_MAX, NESTING_MAX, Origin, Problem,
    tree::{Content, Tree},
};

/// Text counts against the allowance too, at this many bytes to a value.
const BYTES_PER_VALUE: usize = CONFIG_BYTES_MAX as usize / ALIASED_VALUES_MAX;

/// Why an expression has no value.
#[derive(Clone, Copy, PartialEq)]
pub enum Gap {
    /// Terraform may know it.
    Unknown,
    /// It names an attribute or an item that is not there, which `try()` passes over.
    Absent,
}

pub type Outcome<T = Content> = Result<T, Gap>;

pub struct Evaluator<'a> {
    pub(super) file: &'a Source,
    pub(super) names: Names<'a>,
    pub(super) defaults_used: BTreeMap<String, Origin>,
    /// What `for`, `each` and the like stand for, innermost last.
    scope: Vec<(String, Tree)>,
    /// References can multiply a small file, as YAML's aliases can.
    allowance: usize,
    depth: usize,
    gave_up: Option<Problem>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(file: &'a Source, names: Names<'a>, bytes: usize) -> Self {
        Self {
            file,
            names,
            defaults_used: BTreeMap::new(),
            scope: Vec::new(),
            allowance: bytes + ALIASED_VALUES_MAX,
            depth: 0,
            gave_up: None,
        }
    }

    pub(super) fn finish(mut self, root: Tree) -> Result<Document, Problem> {
        if self.is_spent() {
            self.give_up(&root.origin);
        }
        self.gave_up.map_or(Ok(Document { root, defaults_used: self.defaults_used }), Err)
    }

    fn give_up(&mut self, origin: &Origin) {
        let message = "this value refers to itself, nests too deeply or expands too far";
        self.gave_up.get_or_insert_with(|| Problem::new(origin, "", message));
        self.allowance = 0;
    }

    pub(super) fn is_spent(&self) -> bool {
        self.allowance == 0
    }

    pub(super) fn spend(&mut self, bytes: usize) {
        self.allowance = self.allowance.saturating_sub(1 + bytes / BYTES_PER_VALUE);
    }

    pub(super) fn copy(&mut self, tree: &Tree) -> Tree {
        self.allowance = self.allowance.saturating_sub(weight(tree));
        tree.clone()
    }

    /// Reads in another file, where none of the present loops' names holds.
    pub(super) fn within<T>(&mut self, file: &'a Source, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (mem::replace(&mut self.file, file), mem::take(&mut self.scope));
        let result = read(self);
        (self.file, self.scope) = outer;
        result
    }

    pub(super) fn with<T>(
        &mut self,
        bound: Vec<(String, Tree)>,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.spend(0);
        let outer = self.scope.len();
        self.scope.extend(bound);
        let result = read(self);
        self.scope.truncate(outer);
        result
    }

    pub(super) fn value(&mut self, expression: &Expression) -> Tree {
        let content = self.known(expression);
        let content = content.unwrap_or_else(|_| Content::Unresolved(self.file.quote(expression)));
        Tree::new(&self.file.origin(expression), content)
    }

    /// What a list or a map holds may still be unresolved.
    pub(super) fn known(&mut self, expression: &Expression) -> Outcome {
        if self.is_spent() || self.depth >= NESTING_MAX {
            self.give_up(&self.file.origin(expression));
            return Err(Gap::Unknown);
        }
        self.depth += 1;
        let content = self.content(expression);
        self.depth -= 1;
        self.spend(if let Ok(Content::Text(text)) = &content { text.len() } else { 0 });
        if let Ok(Content::Unresolved(_)) = content { Err(Gap::Unknown) } else { content }
    }

    fn content(&mut self, expression: &Expression) -> Outcome {
        Ok(match expression {
            Expression::Null(_) => Content::Null,
            Expression::Bool(switch) => Content::Text(switch.value().to_string()),
            Expression::Number(number) => Content::Text(number.value().to_string()),
            Expression::String(text) => Content::Text(text.value().clone()),
            Expression::Array(items) => {
                Content::List(items.iter().map(|item| self.value(item)).collect())
            }
            Expression::Object(object) => {
                let entries = object
                    .iter()
                    .map(|(key, value)| Ok((self.key(key)?, self.value(value.expr()))));
                Content::Map(entries.collect::<Outcome<_>>()?)
            }
            Expression::StringTemplate(template) => self.template(template)?,
            Expression::HeredocTemplate(heredoc) => self.template(&heredoc.template)?,
            Expression::Parenthesis(parenthesis) => self.known(parenthesis.inner())?,
            Expression::Conditional(choice) => {
                let holds = self.switch(&choice.cond_expr)?;
                self.known(if holds { &choice.true_expr } else { &choice.false_expr })?
            }
            Expression::FuncCall(call) => self.call(call)?,
            Expression::Variable(name) => self.bound(name.as_str()).ok_or(Gap::Unknown)?.content,
            Expression::Traversal(traversal) => self.traverse(traversal)?,
            Expression::ForExpr(each) => self.comprehension(each)?,
            Expression::UnaryOp(operation) => Content::Text(match operation.operator.value() {
                UnaryOperator::Neg => (-self.number(&operation.expr)?).to_string(),
                UnaryOperator::Not => (!self.switch(&operation.expr)?).to_string(),
            }),
            Expression::BinaryOp(operation) => Content::Text(self.binary(operation)?),
        })
    }

    pub(super) fn key(&mut self, key: &ObjectKey) -> Outcome<String> {
        let name = match key {
            ObjectKey::Ident(name) => name.as_str().to_owned(),
            ObjectKey::Expression(name) => self.text(name)?,
        };
        self.spend(name.len());
        Ok(name)
    }

    pub(super) fn text(&mut self, expression: &Expression) -> Outcome<String> {
        if let Content::Text(text) = self.known(expression)? { Ok(text) } else { Err(Gap::Unknown) }
    }

    pub(super) fn number(&mut self, expression: &Expression) -> Outcome<f64> {
        self.text(expression)?.parse().map_err(|_| Gap::Unknown)
    }

    fn switch(&mut self, expression: &Expression) -> Outcome<bool> {
        self.text(expression)?.parse().map_err(|_| Gap::Unknown)
    }

    fn binary(&mut self, operation: &BinaryOp) -> Outcome<String> {
        use BinaryOperator::{
            And, Div, Eq, Greater, GreaterEq, Less, LessEq, Minus, Mod, Mul, NotEq, Or, Plus,
        };
        let (left, right) = (&operation.lhs_expr, &operation.rhs_expr);
        let operator = *operation.operator.value();
        Ok(match operator {
            And | Or => {
                // Either side can settle it alone.
                let settling = operator == Or;
                match [self.switch(left), self.switch(right)] {
                    sides if sides.contains(&Ok(settling)) => settling.to_string(),
                    [left, right] => left.and(right)?.to_string(),
                }
            }
            Eq | NotEq => {
                (is_equal(&self.known(left)?, &self.known(right)?)? == (operator == Eq)).to_string()
            }
            Less => (self.number(left)? < self.number(right)?).to_string(),
            LessEq => (self.number(left)? <= self.number(right)?).to_string(),
            Greater => (self.number(left)? > self.number(right)?).to_string(),
            GreaterEq => (self.number(left)? >= self.number(right)?).to_string(),
            Plus => (self.number(left)? + self.number(right)?).to_string(),
            Minus => (self.number(left)? - self.number(right)?).to_string(),
            Mul => (self.number(left)? * self.number(right)?).to_string(),
            Div => (self.number(left)? / self.number(right)?).to_string(),
            Mod => (self.number(left)? % self.number(right)?).to_string(),
        })
    }

    fn template(&mut self, template: &Template) -> Outcome {
        if let Some(Element::Interpolation(whole)) = template.as_single_element() {
            return self.known(&whole.expr);
        }
        let parts = template.iter().map(|element| match element {
            Element::Literal(text) => Ok(text.value().clone()),
            Element::Interpolation(part) => self.text(&part.expr),
            Element::Directive(_) => Err(Gap::Unknown),
        });
        parts.collect::<Outcome<_>>().map(Content::Text)
    }

    fn bound(&mut self, name: &str) -> Option<Tree> {
        let (_, value) = self.scope.iter().rfind(|(bound, _)| bound == name)?;
        self.allowance = self.allowance.saturating_sub(weight(value));
        Some(value.clone())
    }

    fn traverse(&mut self, traversal: &Traversal) -> Outcome {
        let mut steps = traversal.operators.iter().map(|step| step.value());
        let mut value = match traversal.expr.as_variable().map(|name| name.as_str()) {
            Some(kind @ ("var" | "local")) => {
                let name = self.step(steps.next().ok_or(Gap::Unknown)?)?;
                self.named(&format!("{kind}.{name}")).ok_or(Gap::Unknown)?.content
            }
            _ => self.known(&traversal.expr)?,
        };
        for step in steps {
            value = member(value, &self.step(step)?)?;
        }
        Ok(value)
    }

    fn step(&mut self, step: &TraversalOperator) -> Outcome<String> {
        match step {
            TraversalOperator::GetAttr(name) => Ok(name.as_str().into()),
            TraversalOperator::Index(index) => self.text(index),
            TraversalOperator::LegacyIndex(index) => Ok(index.value().to_string()),
            TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => Err(Gap::Unknown),
        }
    }

    /// The keys and values of a collection, in Terraform's order. A set's keys are its values.
    pub(super) fn members(
        &mut self,
        collection: &Expression,
        is_set: bool,
    ) -> Outcome<Vec<(Tree, Tree)>> {
        let is_set =
            is_set || collection.as_func_call().is_some_and(|it| it.name.name.as_str() == "toset");
        let keyed = |key: String, value: Tree| (Tree::text(&value.origin, key), value);
        Ok(match self.known(collection)? {
            Content::List(items) if is_set => {
                items.into_iter().map(|item| (item.clone(), item)).collect()
            }
            Content::List(items) => {
                items.into_iter().enumerate().map(|(n, item)| keyed(n.to_string(), item)).collect()
            }
            Content::Map(entries) => {
                BTreeMap::from_iter(entries).into_iter().map(|(key, it)| keyed(key, it)).collect()
            }
            _ => return Err(Gap::Unknown),
        })
    }

    fn comprehension(&mut self, each: &ForExpr) -> Outcome {
        if each.grouping {
            return Err(Gap::Unknown);
        }
        let mut entries = Vec::new();
        for (key, value) in self.members(&each.intro.collection_expr, false)? {
            let mut bound = vec![(each.intro.value_var.as_str().to_owned(), value)];
            bound.extend(each.intro.key_var.as_ref().map(|name| (name.as_str().to_owned(), key)));
            self.with(bound, |it| -> Outcome<()> {
                if each.cond.as_ref().map_or(Ok(true), |condition| it.switch(&condition.expr))? {
                    let key = each.key_expr.as_ref().map(|key| it.text(key)).transpose()?;
                    entries.push((key.unwrap_or_default(), it.value(&each.value_expr)));
                }
                Ok(())
            })?;
        }
        Ok(match each.key_expr {
            Some(_) => Content::Map(entries),
            None => Content::List(entries.into_iter().map(|(_, value)| value).collect()),
        })
    }
}

pub fn member(collection: Content, key: &str) -> Outcome {
    let found = match collection {
        Content::Map(entries) => entries.into_iter().rfind(|(name, _)| name == key).map(|it| it.1),
        Content::List(items) => key.parse().ok().and_then(|index| items.into_iter().nth(index)),
        Content::Null | Content::Text(_) => None,
        Content::Unresolved(_) => return Err(Gap::Unknown),
    };
    found.map(|tree| tree.content).ok_or(Gap::Absent)
}

pub fn is_equal(left: &Content, right: &Content) -> Outcome<bool> {
    match (left, right) {
        (Content::Unresolved(_), _)
        | (_, Content::Unresolved(_))
        | (Content::List(_), Content::List(_))
        | (Content::Map(_), Content::Map(_)) => Err(Gap::Unknown),
        _ => Ok(left == right),
    }
}

fn weight(tree: &Tree) -> usize {
    1 + match &tree.content {
        Content::Null => 0,
        Content::Text(text) | Content::Unresolved(text) => text.len() / BYTES_PER_VALUE,
        Content::List(items) => items.iter().map(weight).sum(),
        Content::Map(entries) => {
            entries.iter().map(|(key, value)| key.len() / BYTES_PER_VALUE + weight(value)).sum()
        }
    }
}
