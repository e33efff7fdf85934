//! Reads Terraform and JSON into a tree, working out the expressions that the file alone decides.

use std::collections::BTreeMap;

use hcl::edit::{
    Span,
    expr::{
        BinaryOp, BinaryOperator, Expression, ObjectKey, Traversal, TraversalOperator,
        UnaryOperator,
    },
    parser,
    structure::{Block, Body, Structure},
    template::{Element, Template},
};

use crate::{
    ALIASED_VALUES_MAX, CONFIG_BYTES_MAX, NESTING_MAX, Origin, Problem,
    tree::{Content, Tree},
};

/// Text counts against the allowance too, at this many bytes to a value.
const BYTES_PER_VALUE: usize = CONFIG_BYTES_MAX as usize / ALIASED_VALUES_MAX;

pub(super) struct Document {
    pub root: Tree,
    pub is_json: bool,
    /// The variables whose defaults were taken for their values.
    pub defaults_used: BTreeMap<String, Origin>,
}

pub(super) fn parse(text: &str) -> Result<Document, String> {
    let json_error = match serde_json::from_str::<serde::de::IgnoredAny>(text) {
        Ok(_) => {
            let root = Tree::parse(text).map_err(|error| error.to_string())?.pop();
            let root = root.unwrap_or(Tree::new(&Origin::Unknown, Content::Null));
            return Ok(Document { root, is_json: true, defaults_used: BTreeMap::new() });
        }
        Err(error) => error,
    };
    let hcl_error = match parser::parse_body(text) {
        Ok(body) => return Evaluator::new(text, &body).finish(false, |it| it.body(&body, true)),
        Err(error) => error,
    };
    // JSON with comments or trailing commas is an expression of Terraform's.
    let wrapped = format!("({text}\n)");
    if let Ok(expression) = parser::parse_expr(&wrapped) {
        let body = Body::new();
        let document =
            Evaluator::new(&wrapped, &body).finish(true, |it| it.value(&expression).content)?;
        // A bare word such as NaN is a variable to Terraform, and a mistake in JSON.
        return match unresolved(&document.root) {
            Some(problem) => Err(problem.describe(None)),
            None => Ok(document),
        };
    }
    Err(if text.trim_start().starts_with('{') {
        format!("not valid JSON: {json_error}")
    } else {
        format!(
            "not valid Terraform at line {}: {}",
            hcl_error.location().line(),
            hcl_error.message()
        )
    })
}

fn unresolved(tree: &Tree) -> Option<Problem> {
    match &tree.content {
        Content::Unresolved(what) => {
            Some(Problem::new(&tree.origin, "", format!("{what} is not JSON")))
        }
        Content::List(items) => items.iter().find_map(unresolved),
        Content::Map(entries) => entries.iter().find_map(|(_, value)| unresolved(value)),
        Content::Null | Content::Text(_) => None,
    }
}

struct Evaluator<'a> {
    source: &'a str,
    line_ends: Vec<usize>,
    /// By `var.NAME` or `local.NAME`.
    named: BTreeMap<String, &'a Expression>,
    defaults_used: BTreeMap<String, Origin>,
    /// References can multiply a small file, as YAML's aliases can.
    allowance: usize,
    depth: usize,
    gave_up: Option<Problem>,
}

impl<'a> Evaluator<'a> {
    fn new(source: &'a str, body: &'a Body) -> Self {
        let variables = body.get_blocks("variable").filter_map(|block| {
            let default = block.body.get_attribute("default")?;
            Some((format!("var.{}", block.labels.first()?.as_str()), &default.value))
        });
        let locals = body.get_blocks("locals").flat_map(|block| block.body.attributes());
        let locals = locals.map(|local| (format!("local.{}", local.key.as_str()), &local.value));
        Self {
            source,
            line_ends: source.match_indices('\n').map(|(at, _)| at).collect(),
            named: variables.chain(locals).collect(),
            defaults_used: BTreeMap::new(),
            allowance: source.len() + ALIASED_VALUES_MAX,
            depth: 0,
            gave_up: None,
        }
    }

    fn finish(
        mut self,
        is_json: bool,
        read: impl FnOnce(&mut Self) -> Content,
    ) -> Result<Document, String> {
        let root = Tree::new(&Origin::Line(1), read(&mut self));
        match self.gave_up {
            Some(problem) => Err(problem.describe(None)),
            None => Ok(Document { root, is_json, defaults_used: self.defaults_used }),
        }
    }

    fn origin(&self, item: &impl Span) -> Origin {
        let line = |at| self.line_ends.partition_point(|&end| end < at) as u64 + 1;
        item.span().map_or(Origin::Unknown, |span| Origin::Line(line(span.start)))
    }

    fn body(&mut self, body: &Body, is_root: bool) -> Content {
        let entries = body.iter().filter_map(|structure| match structure {
            Structure::Attribute(attribute) => {
                let value = Tree { origin: self.origin(attribute), ..self.value(&attribute.value) };
                Some((attribute.key.as_str().into(), value))
            }
            Structure::Block(block) if is_root && is_scaffolding(block) => None,
            Structure::Block(block) => Some(self.block(block)),
        });
        Content::Map(entries.collect())
    }

    /// Labels become keys, as they are in Terraform's JSON syntax.
    fn block(&mut self, block: &Block) -> (String, Tree) {
        let origin = self.origin(block);
        if let ("dynamic", Some(name)) = (block.ident.as_str(), block.labels.first()) {
            let unresolved = Content::Unresolved("a dynamic block".into());
            return (name.as_str().into(), Tree::new(&origin, unresolved));
        }
        let body = Tree::new(&origin, self.body(&block.body, false));
        let labelled = block.labels.iter().take(2).rev().fold(body, |inner, label| {
            Tree::new(&origin, Content::Map(vec![(label.as_str().into(), inner)]))
        });
        (block.ident.as_str().into(), labelled)
    }

    fn value(&mut self, expression: &Expression) -> Tree {
        let origin = self.origin(expression);
        if self.allowance == 0 || self.depth >= NESTING_MAX {
            let message = "this value refers to itself, nests too deeply or expands too far";
            self.gave_up.get_or_insert_with(|| Problem::new(&origin, "", message));
            self.allowance = 0;
            return Tree::new(&origin, Content::Null);
        }
        self.depth += 1;
        let content = self.content(expression).unwrap_or_else(|| {
            let written = expression.span().and_then(|span| self.source.get(span));
            let start = written.unwrap_or_default().chars().take_while(|&c| c != '\n').take(60);
            Content::Unresolved(format!("`{}`", start.collect::<String>()))
        });
        self.depth -= 1;
        let bytes = if let Content::Text(text) = &content { text.len() } else { 0 };
        self.spend(bytes);
        Tree::new(&origin, content)
    }

    fn spend(&mut self, bytes: usize) {
        self.allowance = self.allowance.saturating_sub(1 + bytes / BYTES_PER_VALUE);
    }

    fn content(&mut self, expression: &Expression) -> Option<Content> {
        Some(match expression {
            Expression::Null(_) => Content::Null,
            Expression::Bool(switch) => Content::Text(switch.value().to_string()),
            Expression::Number(number) => Content::Text(number.value().to_string()),
            Expression::String(text) => Content::Text(text.value().clone()),
            Expression::Array(items) => {
                Content::List(items.iter().map(|item| self.value(item)).collect())
            }
            Expression::Object(object) => {
                let entries = object.iter().map(|(key, value)| {
                    let name = match key {
                        ObjectKey::Ident(name) => name.as_str().to_owned(),
                        ObjectKey::Expression(name) => self.text(name)?,
                    };
                    self.spend(name.len());
                    Some((
                        name,
                        Tree { origin: self.origin(value.expr()), ..self.value(value.expr()) },
                    ))
                });
                Content::Map(entries.collect::<Option<_>>()?)
            }
            Expression::StringTemplate(template) => self.template(template)?,
            Expression::HeredocTemplate(heredoc) => self.template(&heredoc.template)?,
            Expression::Parenthesis(parenthesis) => self.value(parenthesis.inner()).content,
            Expression::Conditional(choice) => {
                let holds = self.text(&choice.cond_expr)?.parse().ok()?;
                self.value(if holds { &choice.true_expr } else { &choice.false_expr }).content
            }
            Expression::FuncCall(call) => match call.name.name.as_str() {
                // These change only the type, which the key decides here.
                "jsonencode" | "tolist" | "toset" | "tomap" | "tostring" | "tonumber"
                | "tobool" => self.value(call.args.get(0)?).content,
                _ => return None,
            },
            Expression::Traversal(traversal) => self.reference(traversal)?,
            Expression::UnaryOp(operation) => Content::Text(match operation.operator.value() {
                UnaryOperator::Neg => (-self.number(&operation.expr)?).to_string(),
                UnaryOperator::Not => {
                    (!self.text(&operation.expr)?.parse::<bool>().ok()?).to_string()
                }
            }),
            Expression::BinaryOp(operation) => {
                Content::Text(self.arithmetic(operation)?.to_string())
            }
            _ => return None,
        })
    }

    fn text(&mut self, expression: &Expression) -> Option<String> {
        match self.value(expression).content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    fn number(&mut self, expression: &Expression) -> Option<f64> {
        self.text(expression)?.parse().ok()
    }

    fn arithmetic(&mut self, operation: &BinaryOp) -> Option<f64> {
        let left = self.number(&operation.lhs_expr)?;
        let right = self.number(&operation.rhs_expr)?;
        match operation.operator.value() {
            BinaryOperator::Plus => Some(left + right),
            BinaryOperator::Minus => Some(left - right),
            BinaryOperator::Mul => Some(left * right),
            BinaryOperator::Div => Some(left / right),
            _ => None,
        }
    }

    fn template(&mut self, template: &Template) -> Option<Content> {
        if let Some(Element::Interpolation(whole)) = template.as_single_element() {
            return Some(self.value(&whole.expr).content);
        }
        let parts = template.iter().map(|element| match element {
            Element::Literal(text) => Some(text.value().clone()),
            Element::Interpolation(part) => self.text(&part.expr),
            Element::Directive(_) => None,
        });
        parts.collect::<Option<_>>().map(Content::Text)
    }

    fn reference(&mut self, traversal: &Traversal) -> Option<Content> {
        let mut steps = traversal.operators.iter().map(|step| match step.value() {
            TraversalOperator::GetAttr(name) => Some(name.as_str()),
            _ => None,
        });
        let name = format!("{}.{}", traversal.expr.as_variable()?.as_str(), steps.next()??);
        let value = self.value(self.named.get(&name)?);
        let content = steps.try_fold(&value, |value, step| value.get(step?))?.content.clone();
        if name.starts_with("var.") {
            self.defaults_used.insert(name, value.origin);
        }
        Some(content)
    }
}

/// Blocks that hold no setting of their own.
fn is_scaffolding(block: &Block) -> bool {
    ["terraform", "provider", "variable", "locals", "output", "data"]
        .contains(&block.ident.as_str())
}
