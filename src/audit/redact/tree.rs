//! Any record or state as a tree in which the format's own words are told from data.
//!
//! In MessagePack or JSON both are strings. Here all data is taken for a user's unless it is known
//! not to be, so a field that is added later is redacted without anyone's thinking of it.

use std::any::type_name;

use plimsoll_event::DisruptionReason;
use plimsoll_model::{GroupId, ObjectKey, Span};
use serde::{
    Serialize, Serializer,
    de::value::Error,
    ser::{self, Error as _},
};

#[derive(Debug, PartialEq)]
pub enum Tree {
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    /// The name of a field or of a variant.
    Word(&'static str),
    /// Text that may be published as it is.
    Public(String),
    Text(String),
    Group(String),
    Object(ObjectKey),
    List(Vec<Tree>),
    Map(Vec<(Tree, Tree)>),
}

/// Where in a tree a value is.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// The last two names of fields or variants on the way to it.
    pub parent: &'static str,
    pub field: &'static str,
    pub is_map_key: bool,
    pub in_settings: bool,
}

impl Tree {
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Result<Self, Error> {
        // serde hands these types over as plain strings.
        let name = type_name::<T>().trim_start_matches('&');
        Ok(match value.serialize(Builder)? {
            Self::Text(text) if name == type_name::<GroupId>() => Self::Group(text),
            Self::Text(text) if name == type_name::<ObjectKey>() => Self::Object((*text).into()),
            Self::Text(text) if name == type_name::<Span>() => Self::Public(text),
            Self::Text(text) if name == type_name::<DisruptionReason>() => Self::Public(text),
            other => other,
        })
    }

    /// Visits each value before its parts.
    pub fn walk(&mut self, place: Place, visit: &mut dyn FnMut(&mut Self, Place)) {
        visit(self, place);
        match self {
            Self::List(items) => items.iter_mut().for_each(|item| item.walk(place, visit)),
            Self::Map(entries) => {
                for (key, value) in entries {
                    if let Self::Word(field) = *key {
                        let in_settings = place.in_settings || field == "settings";
                        let inner =
                            Place { parent: place.field, field, is_map_key: false, in_settings };
                        value.walk(inner, visit);
                    } else {
                        key.walk(Place { is_map_key: true, ..place }, visit);
                        value.walk(place, visit);
                    }
                }
            }
            _ => {}
        }
    }

    pub fn field(&self, name: &'static str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(key, _)| *key == Self::Word(name)).map(|(_, value)| value)
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    fn in_variant(self, variant: Option<&'static str>) -> Self {
        match variant {
            Some(name) => Self::Map(vec![(Self::Word(name), self)]),
            None => self,
        }
    }
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Signed(value) => value.serialize(serializer),
            Self::Unsigned(value) => value.serialize(serializer),
            Self::Float(value) => value.serialize(serializer),
            Self::Word(word) => word.serialize(serializer),
            Self::Public(text) | Self::Text(text) | Self::Group(text) => text.serialize(serializer),
            Self::Object(key) => key.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
        }
    }
}

struct Builder;

/// A list or a map that is being built, perhaps as the content of a variant.
#[derive(Default)]
struct Parts {
    variant: Option<&'static str>,
    items: Vec<Tree>,
    entries: Vec<(Tree, Tree)>,
}

macro_rules! scalars {
    ($($method:ident($kind:ty) => $variant:ident),* $(,)?) => {
        $(fn $method(self, value: $kind) -> Result<Tree, Error> {
            Ok(Tree::$variant(value.into()))
        })*
    };
}

macro_rules! containers {
    ($($method:ident($($argument:ty),*)),* $(,)?) => {
        $(fn $method(self, $(_: $argument),*) -> Result<Parts, Error> {
            Ok(Parts::default())
        })*
    };
}

type Name = &'static str;

impl Serializer for Builder {
    type Ok = Tree;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    scalars!(serialize_i8(i8) => Signed, serialize_i16(i16) => Signed);
    scalars!(serialize_i32(i32) => Signed, serialize_i64(i64) => Signed);
    scalars!(serialize_u8(u8) => Unsigned, serialize_u16(u16) => Unsigned);
    scalars!(serialize_u32(u32) => Unsigned, serialize_u64(u64) => Unsigned);
    scalars!(serialize_f32(f32) => Float, serialize_f64(f64) => Float);
    scalars!(serialize_bool(bool) => Bool, serialize_char(char) => Text, serialize_str(&str) => Text);
    containers!(serialize_seq(Option<usize>), serialize_map(Option<usize>), serialize_tuple(usize));
    containers!(serialize_tuple_struct(Name, usize), serialize_struct(Name, usize));

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_bytes(self, _: &[u8]) -> Result<Tree, Error> {
        Err(Error::custom("it holds raw bytes"))
    }

    fn serialize_none(self) -> Result<Tree, Error> {
        Ok(Tree::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Tree, Error> {
        Tree::of(value)
    }

    fn serialize_unit(self) -> Result<Tree, Error> {
        Ok(Tree::Null)
    }

    fn serialize_unit_struct(self, _: Name) -> Result<Tree, Error> {
        Ok(Tree::Null)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<Tree, Error> {
        Ok(Tree::Word(variant))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<Tree, Error> {
        Tree::of(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<Tree, Error> {
        Ok(Tree::of(value)?.in_variant(Some(variant)))
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        name: Name,
        _: usize,
    ) -> Result<Parts, Error> {
        Ok(Parts { variant: Some(name), ..Parts::default() })
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        name: Name,
        _: usize,
    ) -> Result<Parts, Error> {
        Ok(Parts { variant: Some(name), ..Parts::default() })
    }
}

macro_rules! lists {
    ($($kind:ident: $add:ident),*) => {
        $(impl ser::$kind for Parts {
            type Ok = Tree;
            type Error = Error;

            fn $add<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
                Tree::of(value).map(|item| self.items.push(item))
            }

            fn end(self) -> Result<Tree, Error> {
                Ok(Tree::List(self.items).in_variant(self.variant))
            }
        })*
    };
}

macro_rules! structs {
    ($($kind:ident),*) => {
        $(impl ser::$kind for Parts {
            type Ok = Tree;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result<(), Error> {
                Tree::of(value).map(|value| self.entries.push((Tree::Word(name), value)))
            }

            fn end(self) -> Result<Tree, Error> {
                Ok(Tree::Map(self.entries).in_variant(self.variant))
            }
        })*
    };
}

lists!(SerializeSeq: serialize_element, SerializeTuple: serialize_element);
lists!(SerializeTupleStruct: serialize_field, SerializeTupleVariant: serialize_field);
structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Parts {
    type Ok = Tree;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        Tree::of(key).map(|key| self.items.push(key))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        let key = self.items.pop().ok_or_else(|| Error::custom("a value has no key"))?;
        Tree::of(value).map(|value| self.entries.push((key, value)))
    }

    fn end(self) -> Result<Tree, Error> {
        Ok(Tree::Map(self.entries))
    }
}
