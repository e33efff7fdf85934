//! Carries a foreign block over to ours, key by key.

use super::Import;
use crate::{
    Keys, Shape, nearest,
    problem::folded,
    shape::{joined, key_at},
    tree::{Content, Tree},
};

/// Arguments that concern only Terraform.
const PLUMBING: [&str; 7] =
    ["cluster_id", "count", "depends_on", "for_each", "lifecycle", "provider", "timeouts"];

/// How a foreign block differs from ours, beyond spelling.
pub(super) struct Dialect {
    /// Their name and ours.
    pub renamed: &'static [(&'static str, &'static str)],
    /// Their names, and why we have no use for them.
    pub dropped: &'static [(&'static [&'static str], &'static str)],
    /// Whether a key that we lack has no bearing on scaling, and so needs no note.
    pub is_moot: fn(&str, &Tree) -> bool,
}

impl Import {
    /// `source` under our names, as the value of our key at `path`, less what has no place there.
    pub(super) fn translate(&mut self, source: &Tree, path: &str, dialect: &Dialect) -> Tree {
        let content = match key_at(path) {
            Some(key) => {
                self.value(source, &key.shape, path.trim_start_matches("policy."), dialect)
            }
            None => Content::Null,
        };
        Tree::new(&source.origin, content)
    }

    fn value(&mut self, source: &Tree, shape: &Shape, path: &str, dialect: &Dialect) -> Content {
        if !self.is_known(source, path) {
            // Not null, so that no default is written in its place.
            return Content::Unresolved(String::new());
        }
        let mut inner = |tree: &Tree, shape, path: &str| {
            Tree::new(&tree.origin, self.value(tree, shape, path, dialect))
        };
        match (shape, &source.content) {
            (Shape::List(shape), Content::List(_) | Content::Map(_)) => {
                Content::List(source.items().iter().map(|item| inner(item, shape, path)).collect())
            }
            (Shape::Map(shape), Content::Map(_)) => Content::Map(
                source
                    .entries()
                    .map(|(key, value)| (key.into(), inner(value, shape, &joined(path, key))))
                    .collect(),
            ),
            (Shape::Block(keys), Content::List(_) | Content::Map(_)) => {
                self.block(source, keys, path, dialect)
            }
            _ => source.content.clone(),
        }
    }

    fn block(&mut self, source: &Tree, keys: &Keys, path: &str, dialect: &Dialect) -> Content {
        let mut entries: Vec<(String, Tree)> = Vec::new();
        for (theirs, value) in source.entries() {
            let wanted = folded(theirs);
            let path = joined(path.trim_start_matches("policy"), theirs);
            let renamed = dialect.renamed.iter().find(|(name, _)| folded(name) == wanted);
            let wanted = renamed.map_or(wanted, |(_, ours)| folded(ours));
            let Some((ours, key)) = keys.iter().find(|(name, _)| folded(name) == wanted) else {
                if !PLUMBING.contains(&theirs) && !(dialect.is_moot)(theirs, value) {
                    self.leave(value, &path, dialect.why_dropped(theirs, keys));
                }
                continue;
            };
            let content = self.value(value, &key.shape, &path, dialect);
            match (entries.iter_mut().find(|(name, _)| name == ours), content) {
                (None, content) => entries.push((ours.clone(), Tree::new(&value.origin, content))),
                // Terraform writes a list of blocks by repeating the block.
                (Some((_, Tree { content: Content::List(items), .. })), Content::List(more)) => {
                    items.extend(more)
                }
                (Some(_), Content::Unresolved(_)) => {}
                (Some((_, first)), content) if matches!(first.content, Content::Unresolved(_)) => {
                    first.content = content
                }
                (Some(_), _) => self.refuse(value, &path, "is given twice"),
            }
        }
        Content::Map(entries)
    }
}

impl Dialect {
    fn why_dropped(&self, name: &str, keys: &Keys) -> String {
        let listed =
            self.dropped.iter().find(|(names, _)| names.iter().any(|n| folded(n) == folded(name)));
        match (listed, nearest(name, keys.keys().map(String::as_str))) {
            (Some((_, why)), _) => (*why).into(),
            (None, Some(near)) => format!("there is no such setting; the nearest is {near}"),
            (None, None) => "there is no such setting".into(),
        }
    }
}
