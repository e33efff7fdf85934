//! Reads Terraform and JSON into a tree, working out the expressions that the files alone decide.

mod blocks;
mod evaluate;
mod functions;
mod variables;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use hcl::edit::{Span, parser, structure::Body};

use self::evaluate::Evaluator;
use crate::{
    Origin, Problem,
    tree::{Content, Tree},
};

/// One file, parsed.
pub(super) struct Source {
    text: String,
    line_ends: Vec<usize>,
    /// Only for a file that the user did not name as the one to import.
    name: Option<Arc<Path>>,
    syntax: Syntax,
}

enum Syntax {
    Native(Body),
    Json(Tree),
}

/// The files of one Terraform module.
#[derive(Default)]
pub(super) struct Module {
    /// Those whose settings are imported.
    pub files: Vec<Source>,
    /// Those that only lend their variables and locals.
    pub neighbours: Vec<Source>,
    /// Values for variables. A later file wins.
    pub assignments: Vec<Source>,
}

pub(super) struct Document {
    pub root: Tree,
    /// The variables whose defaults were taken for their values.
    pub defaults_used: BTreeMap<String, Origin>,
}

impl Module {
    /// `withheld` is a variable to treat as unknown.
    pub fn evaluate(&self, withheld: Option<&str>) -> Result<Document, Problem> {
        let mut entries = Vec::new();
        let Some(first) = self.files.first() else {
            let root = Tree::new(&Origin::Unknown, Content::Null);
            return Ok(Document { root, defaults_used: BTreeMap::new() });
        };
        let all = self.neighbours.iter().chain(&self.files).chain(&self.assignments);
        let mut named = variables::declared(self);
        named.retain(|name, _| Some(name.as_str()) != withheld);
        let mut evaluator = Evaluator::new(first, named, all.map(|file| file.text.len()).sum());
        for file in &self.files {
            entries.extend(evaluator.file(file));
        }
        evaluator.finish(Tree::new(&first.line(1), Content::Map(entries)))
    }
}

impl Source {
    pub fn parse(text: &str, name: Option<&Path>) -> Result<Self, String> {
        let new = |text: &str, syntax| Self {
            text: text.into(),
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
            name: name.map(Into::into),
            syntax,
        };
        let json_error = match serde_json::from_str::<serde::de::IgnoredAny>(text) {
            Ok(_) => {
                let root = Tree::parse(text).map_err(|error| error.to_string())?.pop();
                let mut root = root.unwrap_or(Tree::new(&Origin::Unknown, Content::Null));
                if let Some(name) = name {
                    root = root.in_file(&name.into());
                }
                return Ok(new(text, Syntax::Json(root)));
            }
            Err(error) => error,
        };
        let hcl_error = match parser::parse_body(text) {
            Ok(body) => return Ok(new(text, Syntax::Native(body))),
            Err(error) => error,
        };
        // JSON with comments or trailing commas is an expression of Terraform's.
        let wrapped = format!("({text}\n)");
        if let Ok(expression) = parser::parse_expr(&wrapped) {
            let source = new(&wrapped, Syntax::Native(Body::new()));
            let mut evaluator = Evaluator::new(&source, BTreeMap::new(), text.len());
            let root = evaluator.value(&expression);
            let root = evaluator.finish(root).map_err(|problem| problem.describe(None))?.root;
            // A bare word such as NaN is a variable to Terraform, and a mistake in JSON.
            return match unresolved(&root) {
                Some(problem) => Err(problem.describe(None)),
                None => Ok(new(text, Syntax::Json(root))),
            };
        }
        Err(if text.trim_start().starts_with('{') {
            format!("not valid JSON: {json_error}")
        } else {
            let line = hcl_error.location().line();
            format!("not valid Terraform at line {line}: {}", hcl_error.message())
        })
    }

    pub fn json(&self) -> Option<&Tree> {
        if let Syntax::Json(root) = &self.syntax { Some(root) } else { None }
    }

    fn line(&self, line: u64) -> Origin {
        self.name.clone().map_or(Origin::Line(line), |name| Origin::FileLine(name, line))
    }

    fn origin(&self, item: &impl Span) -> Origin {
        let line = |at| self.line_ends.partition_point(|&end| end < at) as u64 + 1;
        item.span().map_or(Origin::Unknown, |span| self.line(line(span.start)))
    }

    /// The start of what is written there, for a message.
    fn quote(&self, item: &impl Span) -> String {
        let written = item.span().and_then(|span| self.text.get(span)).unwrap_or_default();
        format!("`{}`", written.chars().take_while(|&c| c != '\n').take(60).collect::<String>())
    }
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
