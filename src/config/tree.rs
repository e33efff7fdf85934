//! Values as they were written, before their types are known, each with its origin.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::{Origin, YamlError, parse_yaml_documents};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tree {
    pub origin: Origin,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    Null,
    /// Numbers and switches too, so that quoting makes no difference and `1.10` stays `1.10`.
    Text(String),
    List(Vec<Tree>),
    /// Terraform's blocks may repeat a key.
    Map(Vec<(String, Tree)>),
    /// A Terraform expression whose value is not in the file.
    Unresolved(String),
}

impl Tree {
    pub fn new(origin: &Origin, content: Content) -> Self {
        Self { origin: origin.clone(), content }
    }

    pub fn text(origin: &Origin, text: impl Into<String>) -> Self {
        Self::new(origin, Content::Text(text.into()))
    }

    /// This value in maps, one for each part of a dotted path.
    pub fn under(self, path: &str) -> Self {
        path.rsplit('.').fold(self, |inner, key| Self {
            origin: inner.origin.clone(),
            content: Content::Map(vec![(key.into(), inner)]),
        })
    }

    /// The items of a list, or else this value alone.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            Content::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// The entries of a map, or of each map in a list, that are not null.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = self.items().iter().flat_map(|item| match &item.content {
            Content::Map(entries) => entries.as_slice(),
            _ => &[],
        });
        entries
            .filter(|(_, value)| value.content != Content::Null)
            .map(|(key, value)| (key.as_str(), value))
    }

    /// The value at a dotted path.
    pub fn get(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, |tree, name| {
            tree.entries().find(|(key, _)| *key == name).map(|(_, value)| value)
        })
    }

    /// One tree for each YAML document that is not empty.
    pub fn parse(text: &str) -> Result<Vec<Self>, YamlError> {
        let documents: Vec<Spanned<Parsed>> = parse_yaml_documents(text)?;
        Ok(documents.into_iter().map(|document| Self::locate(document, text)).collect())
    }

    fn locate(parsed: Spanned<Parsed>, source: &str) -> Self {
        let content = match parsed.value {
            Parsed::Null => Content::Null,
            Parsed::Text(text) => Content::Text(text),
            Parsed::Literal(value) => {
                let span = parsed.defined.span();
                let range = span.byte_offset().zip(span.byte_len());
                let written =
                    range.and_then(|(at, len)| source.get(at as usize..(at + len) as usize));
                Content::Text(written.map_or(value, |text| text.trim_matches(['"', '\'']).into()))
            }
            Parsed::List(items) => {
                Content::List(items.into_iter().map(|item| Self::locate(item, source)).collect())
            }
            Parsed::Map(entries) => {
                let entry = |(key, value): (Spanned<String>, _)| {
                    let origin = Origin::Line(key.referenced.line());
                    (key.value, Self { origin, ..Self::locate(value, source) })
                };
                Content::Map(entries.into_iter().map(entry).collect())
            }
        };
        Self { origin: Origin::Line(parsed.referenced.line()), content }
    }
}

enum Parsed {
    Null,
    Text(String),
    /// A number or a switch, which has lost its spelling.
    Literal(String),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! literals {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E>(self, value: $kind) -> Result<Parsed, E> {
            Ok(Parsed::Literal(value.to_string()))
        })*
    };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a map")
    }

    literals!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
    literals!(visit_i128: i128, visit_u128: u128);

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.into()))
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_none<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Parsed, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Parsed::Map)
    }
}
