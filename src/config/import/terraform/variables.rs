//! A module's variables and locals, and the defaults that a variable's type adds.

use std::collections::BTreeMap;

use hcl::edit::expr::{Expression, FuncCall};

use super::{Module, Source, Syntax, evaluate::Evaluator};
use crate::tree::{Content, Tree};

/// By `var.NAME` or `local.NAME`.
pub type Names<'a> = BTreeMap<String, Named<'a>>;

#[derive(Clone, Copy, Default)]
pub struct Named<'a> {
    value: Option<Written<'a>>,
    is_default: bool,
    constraint: Option<(&'a Source, &'a Expression)>,
}

#[derive(Clone, Copy)]
enum Written<'a> {
    Native(&'a Source, &'a Expression),
    Json(&'a Tree),
}

pub fn declared(module: &Module) -> Names<'_> {
    let mut names = Names::new();
    for file in module.neighbours.iter().chain(&module.files) {
        let variable = |name: &str, value, constraint| {
            (format!("var.{name}"), Named { value, is_default: true, constraint })
        };
        let local = |(name, value): (&str, _)| {
            (format!("local.{name}"), Named { value: Some(value), ..Named::default() })
        };
        match &file.syntax {
            Syntax::Native(body) => {
                names.extend(body.get_blocks("variable").filter_map(|block| {
                    let field = |key| block.body.get_attribute(key).map(|it| (file, &it.value));
                    let default = field("default").map(|(file, it)| Written::Native(file, it));
                    Some(variable(block.labels.first()?.as_str(), default, field("type")))
                }));
                let locals = body.get_blocks("locals").flat_map(|block| block.body.attributes());
                names.extend(
                    locals.map(|it| local((it.key.as_str(), Written::Native(file, &it.value)))),
                );
            }
            Syntax::Json(root) => {
                names.extend(root.under_each("variable").map(|(name, block)| {
                    variable(name, block.get("default").map(Written::Json), None)
                }));
                let locals = root.under_each("locals");
                names.extend(locals.map(|(name, value)| local((name, Written::Json(value)))));
            }
        }
    }
    for (name, value) in module.assignments.iter().flat_map(assigned) {
        let named = names.entry(format!("var.{name}")).or_default();
        (named.value, named.is_default) = (Some(value), false);
    }
    names
}

fn assigned(file: &Source) -> Vec<(&str, Written<'_>)> {
    match &file.syntax {
        Syntax::Native(body) => body
            .attributes()
            .map(|it| (it.key.as_str(), Written::Native(file, &it.value)))
            .collect(),
        Syntax::Json(Tree { content: Content::Map(entries), .. }) => {
            entries.iter().map(|(name, value)| (name.as_str(), Written::Json(value))).collect()
        }
        Syntax::Json(_) => vec![],
    }
}

impl<'a> Evaluator<'a> {
    pub(super) fn named(&mut self, name: &str) -> Option<Tree> {
        let named = *self.names.get(name)?;
        let mut value = match named.value? {
            Written::Native(file, expression) => self.within(file, |it| it.value(expression)),
            Written::Json(tree) => self.copy(tree),
        };
        if named.is_default {
            self.defaults_used.insert(name.into(), value.origin.clone());
        }
        if let Some((file, constraint)) = named.constraint {
            self.within(file, |it| it.complete(&mut value, constraint));
        }
        Some(value)
    }

    /// Adds each attribute that the type marks `optional()`.
    fn complete(&mut self, value: &mut Tree, constraint: &Expression) {
        let Some(call) = constraint.as_func_call().filter(|_| !self.is_spent()) else { return };
        let Some(inner) = call.args.get(0) else { return };
        match (call.name.name.as_str(), &mut value.content) {
            ("optional", _) => self.complete(value, inner),
            ("list" | "set", Content::List(items)) => {
                items.iter_mut().for_each(|item| self.complete(item, inner));
            }
            ("map", Content::Map(entries)) => {
                entries.iter_mut().for_each(|(_, item)| self.complete(item, inner));
            }
            ("object", Content::Map(entries)) => {
                for (key, field) in inner.as_object().into_iter().flat_map(|object| object.iter()) {
                    let Ok(name) = self.key(key) else { return };
                    self.spend(entries.len());
                    if self.is_spent() {
                        return;
                    }
                    self.complete_field(entries, name, field.expr());
                }
            }
            _ => {}
        }
    }

    fn complete_field(&mut self, entries: &mut Vec<(String, Tree)>, name: String, of: &Expression) {
        let is_optional = |call: &&FuncCall| call.name.name.as_str() == "optional";
        if let Some(optional) = of.as_func_call().filter(is_optional) {
            entries.retain(|(key, value)| *key != name || value.content != Content::Null);
            if entries.iter().all(|(key, _)| *key != name) {
                let default = match optional.args.get(1) {
                    Some(default) => self.value(default),
                    None => Tree::new(&self.file.origin(of), Content::Null),
                };
                entries.push((name.clone(), default));
            }
        }
        if let Some((_, value)) = entries.iter_mut().find(|(key, _)| *key == name) {
            self.complete(value, of);
        }
    }
}
