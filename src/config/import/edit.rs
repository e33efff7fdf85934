//! Reshaping a tree on its way from their form to ours.

use std::{path::Path, sync::Arc};

use crate::{
    Origin, Shape,
    conform::scalar,
    tree::{Content, Tree},
};

impl Tree {
    pub(super) fn text_at(&self, path: &str) -> Option<&str> {
        if let Content::Text(text) = &self.get(path)?.content { Some(text) } else { None }
    }

    pub(super) fn switch(&self, path: &str) -> Option<bool> {
        scalar(self.text_at(path)?, &Shape::Switch).ok()?.as_bool()
    }

    /// The entries of every block of this name.
    pub(super) fn under_each(&self, name: &'static str) -> impl Iterator<Item = (&str, &Self)> {
        self.entries().filter(move |(key, _)| *key == name).flat_map(|(_, block)| block.entries())
    }

    /// Whether it asks for nothing: it is off, zero or empty, or holds only such values.
    pub(super) fn is_blank(&self) -> bool {
        match &self.content {
            Content::Null => true,
            Content::Text(text) => matches!(text.as_str(), "" | "0" | "false"),
            Content::List(items) => items.iter().all(Self::is_blank),
            Content::Map(entries) => entries.iter().all(|(_, value)| value.is_blank()),
            Content::Unresolved(_) => false,
        }
    }

    /// Takes out the value at a dotted path.
    pub(super) fn take(&mut self, path: &str) -> Option<Self> {
        let Some((first, rest)) = path.split_once('.') else {
            let taken = self.remove(|key, _| key == path).pop();
            return taken.map(|(_, value)| value).filter(|value| value.content != Content::Null);
        };
        let Content::Map(entries) = &mut self.content else { return None };
        entries.iter_mut().find(|(key, _)| key == first)?.1.take(rest)
    }

    pub(super) fn is_zero(&self) -> bool {
        matches!(&self.content, Content::Text(text) if text.parse() == Ok(0.0))
    }

    /// Takes out the entries that `picked` accepts.
    pub(super) fn remove(&mut self, picked: impl Fn(&str, &Self) -> bool) -> Vec<(String, Self)> {
        match &mut self.content {
            Content::Map(entries) => {
                entries.extract_if(.., |(key, value)| picked(key, value)).collect()
            }
            _ => vec![],
        }
    }

    /// Sets the value at a dotted path, and returns true, unless there is one.
    pub(super) fn fill(&mut self, path: &str, value: Self) -> bool {
        let Content::Map(entries) = &mut self.content else { return false };
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        match entries.iter_mut().find(|(key, _)| key == first) {
            Some((_, inner)) => !rest.is_empty() && inner.fill(rest, value),
            None => {
                entries
                    .push((first.into(), if rest.is_empty() { value } else { value.under(rest) }));
                true
            }
        }
    }

    pub(super) fn fill_text(&mut self, path: &str, text: &str) -> bool {
        self.fill(path, Self::text(&Origin::Unknown, text))
    }

    pub(super) fn items_mut(&mut self) -> &mut [Self] {
        if let Content::List(items) = &mut self.content { items } else { &mut [] }
    }

    /// Drops what could not be worked out, and says whether anything is left.
    pub(super) fn prune(&mut self) -> bool {
        match &mut self.content {
            Content::List(items) => items.retain_mut(Self::prune),
            Content::Map(entries) => entries.retain_mut(|(_, value)| value.prune()),
            Content::Text(_) => {}
            Content::Null | Content::Unresolved(_) => return false,
        }
        true
    }

    /// JSON inside a string is reported at the line on which the string starts.
    pub(super) fn moved_to(mut self, origin: &Origin) -> Self {
        self.relocate(&|_| origin.clone());
        self
    }

    pub(super) fn in_file(mut self, file: &Arc<Path>) -> Self {
        self.relocate(&|origin| match origin {
            Origin::Line(line) => Origin::FileLine(file.clone(), *line),
            other => other.clone(),
        });
        self
    }

    fn relocate(&mut self, place: &dyn Fn(&Origin) -> Origin) {
        self.origin = place(&self.origin);
        match &mut self.content {
            Content::List(items) => items.iter_mut().for_each(|item| item.relocate(place)),
            Content::Map(entries) => entries.iter_mut().for_each(|(_, it)| it.relocate(place)),
            _ => {}
        }
    }
}
