//! Reshaping a tree on its way from their form to ours.

use crate::{
    Origin, Shape,
    conform::scalar,
    tree::{Content, Tree},
};

impl Tree {
    pub(super) fn switch(&self, path: &str) -> Option<bool> {
        let Content::Text(text) = &self.get(path)?.content else { return None };
        scalar(text, &Shape::Switch).ok()?.as_bool()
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
        self.origin = origin.clone();
        self.content = match self.content {
            Content::List(items) => {
                Content::List(items.into_iter().map(|item| item.moved_to(origin)).collect())
            }
            Content::Map(entries) => Content::Map(
                entries.into_iter().map(|(key, value)| (key, value.moved_to(origin))).collect(),
            ),
            single => single,
        };
        self
    }
}
