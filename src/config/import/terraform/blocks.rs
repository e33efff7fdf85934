//! Turns blocks into maps, once for each instance that `count`, `for_each` or `dynamic` asks for.

use hcl::edit::structure::{Attribute, Block, Body, Structure};

use super::{Source, Syntax, evaluate::Evaluator};
use crate::{
    Origin,
    import::search::{is_read_argument, is_read_resource},
    tree::{Content, Tree},
};

type Entries = Vec<(String, Tree)>;

impl<'a> Evaluator<'a> {
    /// Labels become keys, as they are in Terraform's JSON syntax.
    pub(super) fn file(&mut self, file: &'a Source) -> Entries {
        let body = match &file.syntax {
            Syntax::Native(body) => body,
            Syntax::Json(root) => {
                return root.entries().map(|(key, value)| (key.into(), value.clone())).collect();
            }
        };
        self.file = file;
        let mut entries = Vec::new();
        for structure in body {
            match structure {
                Structure::Attribute(attribute) => entries.push(self.argument(attribute)),
                Structure::Block(block) => {
                    let labelled = |body| (block.ident.as_str().into(), labelled(block, body));
                    entries.extend(self.outermost(block).into_iter().map(labelled));
                }
            }
        }
        entries
    }

    /// The rest of a large module is not worked out, so it can neither fail nor add notes.
    fn outermost(&mut self, block: &Block) -> Vec<Tree> {
        let origin = self.file.origin(block);
        let map = |entries| Tree::new(&origin, Content::Map(entries));
        let kind = block.labels.first().map(|label| label.as_str());
        match block.ident.as_str() {
            "terraform" | "provider" | "variable" | "locals" | "output" | "data" => vec![],
            "resource" if !kind.is_some_and(is_read_resource) => vec![map(vec![])],
            "module" => self.instances(block, |it| {
                map(block.body.attributes().map(|attribute| it.argument(attribute)).collect())
            }),
            _ => self.instances(block, |it| map(it.body(&block.body))),
        }
    }

    /// Where their number is not known there is one, whose `count` or `for_each` is unresolved.
    fn instances(&mut self, block: &Block, read: impl Fn(&mut Self) -> Tree) -> Vec<Tree> {
        let origin = self.file.origin(block);
        let given = |name| block.body.get_attribute(name).map(|attribute| &attribute.value);
        if let Some(Ok(count)) = given("count").map(|count| self.number(count)) {
            let mut instances = Vec::new();
            while (instances.len() as f64) < count && !self.is_spent() {
                let index = Tree::text(&origin, instances.len().to_string()).under("index");
                instances.push(self.with(vec![("count".into(), index)], &read));
            }
            return instances;
        }
        match given("for_each").map(|collection| self.members(collection, true)) {
            Some(Ok(members)) => (members.into_iter())
                .map(|member| self.with(vec![("each".into(), pair(&origin, member))], &read))
                .collect(),
            _ => vec![read(self)],
        }
    }

    fn argument(&mut self, attribute: &Attribute) -> (String, Tree) {
        let name = attribute.key.as_str();
        if is_read_argument(name) {
            return self.attribute(attribute);
        }
        (name.into(), Tree::new(&self.file.origin(attribute), Content::Unresolved(name.into())))
    }

    fn attribute(&mut self, attribute: &Attribute) -> (String, Tree) {
        let value = Tree { origin: self.file.origin(attribute), ..self.value(&attribute.value) };
        (attribute.key.as_str().into(), value)
    }

    fn body(&mut self, body: &Body) -> Entries {
        let mut entries = Vec::new();
        for structure in body {
            self.spend(structure.as_block().map_or(0, |block| block.ident.as_str().len()));
            if self.is_spent() {
                break;
            }
            match structure {
                Structure::Attribute(attribute) => entries.push(self.attribute(attribute)),
                Structure::Block(block) if block.ident.as_str() == "dynamic" => {
                    let Some(name) = block.labels.first().map(|it| it.as_str()) else { continue };
                    let blocks = self.dynamic(block, name).unwrap_or_else(|| {
                        let unresolved = Content::Unresolved("a dynamic block".into());
                        vec![Tree::new(&self.file.origin(block), unresolved)]
                    });
                    entries.extend(blocks.into_iter().map(|block| (name.into(), block)));
                }
                Structure::Block(block) => {
                    let body = Content::Map(self.body(&block.body));
                    let body = labelled(block, Tree::new(&self.file.origin(block), body));
                    entries.push((block.ident.as_str().into(), body));
                }
            }
        }
        entries
    }

    fn dynamic(&mut self, block: &Block, name: &str) -> Option<Vec<Tree>> {
        let origin = self.file.origin(block);
        let content = block.body.get_blocks("content").next()?;
        let iterator = block.body.get_attribute("iterator").and_then(|it| it.value.as_variable());
        let iterator = iterator.map_or(name, |iterator| iterator.as_str());
        let members = self.members(&block.body.get_attribute("for_each")?.value, false).ok()?;
        let blocks = members.into_iter().map(|member| {
            let bound = vec![(iterator.into(), pair(&origin, member))];
            Tree::new(&origin, Content::Map(self.with(bound, |it| it.body(&content.body))))
        });
        Some(blocks.collect())
    }
}

fn labelled(block: &Block, body: Tree) -> Tree {
    block.labels.iter().take(2).rev().fold(body, |inner, label| Tree {
        origin: inner.origin.clone(),
        content: Content::Map(vec![(label.as_str().into(), inner)]),
    })
}

fn pair(origin: &Origin, (key, value): (Tree, Tree)) -> Tree {
    Tree::new(origin, Content::Map(vec![("key".into(), key), ("value".into(), value)]))
}
