//! The `device` variable of a selector, and Kubernetes' quantities and versions in CEL.

use std::{any::Any, cmp::Ordering, collections::BTreeMap};

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload, add_overload,
    common::{
        traits::{self, Container, Indexer, Iterable, Sizer},
        types::{CelBool, CelInt, CelString, Kind, MAP_TYPE, Type},
        value::{CowVal, StaticVal, Val},
    },
};
use plimsoll_model::{Attribute, Device, Text, parse_millis};

type Evaluated<T> = Result<T, ExecutionError>;

pub fn of_device(device: &Device) -> Box<dyn Val> {
    let attribute = |value: &Attribute| -> Box<dyn Val> {
        match value {
            Attribute::Bool(value) => Box::new(CelBool::from(*value)),
            Attribute::Int(value) => Box::new(CelInt::from(*value)),
            Attribute::String(text) => Box::new(string(text)),
            Attribute::Version(text) => match semver(&string(text)) {
                Ok(version) => Box::new(version),
                Err(_) => Box::new(string(text)),
            },
        }
    };
    let mut fields = Table::default();
    fields.put("driver", Box::new(string(&device.driver)));
    // Devices that allow this are not modelled, and no claim is planned onto them.
    fields.put("allowMultipleAllocations", Box::new(CelBool::from(false)));
    fields.put("attributes", by_domain(&device.attributes, attribute));
    fields.put("capacity", by_domain(&device.capacity, |millis| Box::new(Quantity(*millis))));
    Box::new(fields)
}

fn by_domain<T>(named: &BTreeMap<Text, T>, value: impl Fn(&T) -> Box<dyn Val>) -> Box<dyn Val> {
    let mut domains = BTreeMap::<_, Table>::new();
    for (name, raw) in named {
        let (domain, name) = name.split_once('/').unwrap_or(("", name));
        domains.entry(domain).or_default().put(name, value(raw));
    }
    let mut all = Table { has_every_key: true, ..Table::default() };
    domains.into_iter().for_each(|(domain, table)| all.put(domain, Box::new(table)));
    Box::new(all)
}

fn string(text: &str) -> CelString<'static> {
    text.to_owned().into()
}

/// A map whose keys come in a fixed order, as those of the library's own maps do not.
#[derive(Clone, Debug, Default)]
struct Table {
    entries: Vec<(CelString<'static>, Box<dyn Val>)>,
    /// An unknown key gives an empty map, as an unknown domain does in Kubernetes.
    has_every_key: bool,
}

impl Table {
    fn put(&mut self, key: &str, value: Box<dyn Val>) {
        self.entries.push((string(key), value));
    }

    fn find(&self, key: &dyn Val) -> Option<&(dyn Val + 'static)> {
        self.entries.iter().find(|(own, _)| own.equals(key)).map(|(_, value)| &**value)
    }
}

/// What every value of ours has. Two of one type are equal if `$equals` says so.
macro_rules! value_of_type {
    ($type:expr, $equals:expr) => {
        fn get_type(&self) -> &Type {
            <Self as Val>::cel_type()
        }

        fn cel_type() -> &'static Type {
            &$type
        }

        fn equals(&self, other: &dyn Val) -> bool {
            other.downcast_ref::<Self>().is_some_and(|other| $equals(self, other))
        }

        fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
            Box::new(self.clone())
        }

        fn as_any(&self) -> Option<&dyn Any> {
            Some(self)
        }
    };
}

impl StaticVal for Table {}

impl Val for Table {
    value_of_type!(MAP_TYPE, |one: &Self, other: &Self| {
        let is_shared = |(key, value): &(CelString<'_>, Box<dyn Val>)| {
            other.find(key).is_some_and(|theirs| value.equals(theirs))
        };
        one.entries.len() == other.entries.len() && one.entries.iter().all(is_shared)
    });

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> {
        Some(self)
    }

    fn into_indexer<'v>(self: Box<Self>) -> Option<Box<dyn Indexer + 'v>> {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)> {
        Some(self)
    }
}

impl Container for Table {
    fn contains(&self, key: &dyn Val) -> Evaluated<bool> {
        Ok(self.find(key).is_some())
    }
}

impl Sizer for Table {
    fn size(&self) -> CelInt {
        (self.entries.len() as i64).into()
    }
}

impl Indexer for Table {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Evaluated<CowVal<'b, 'v>>
    where
        Self: 'v,
    {
        match self.find(key) {
            Some(value) => Ok(CowVal::Borrowed(value)),
            None if self.has_every_key => Ok(CowVal::owned(Self::default())),
            None => {
                let name = key.downcast_ref::<CelString>().map_or("", |name| name.inner());
                Err(ExecutionError::NoSuchKey(name.to_owned().into()))
            }
        }
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Evaluated<Box<dyn Val + 'v>>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

struct Keys<'b>(std::slice::Iter<'b, (CelString<'static>, Box<dyn Val>)>);

impl<'b, 'v> traits::Iterator<'b, 'v> for Keys<'b> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'v)> {
        self.0.next().map(|(key, _)| key as &dyn Val)
    }
}

impl Iterable for Table {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b>
    where
        Self: 'v,
    {
        Box::new(Keys(self.entries.iter()))
    }
}

/// In thousandths.
#[derive(Clone, Debug)]
struct Quantity(i64);

#[derive(Clone, Debug)]
struct Semver(semver::Version);

static QUANTITY_TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Quantity");
static SEMVER_TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Semver");

/// Makes `$name` a CEL type with Kubernetes' three comparisons, which `$declare` declares.
macro_rules! ordered {
    ($name:ident, $type:ident, $declare:ident, $compare:expr) => {
        impl StaticVal for $name {}

        impl Val for $name {
            value_of_type!($type, |one: &Self, other: &Self| $compare(one, other).is_eq());
        }

        fn $declare(env: &mut Env) -> Result<(), DeclarationError> {
            fn compare_to(one: &$name, other: &$name) -> CelInt {
                let order: Ordering = $compare(one, other);
                (order as i64).into()
            }
            fn is_greater_than(one: &$name, other: &$name) -> CelBool {
                $compare(one, other).is_gt().into()
            }
            fn is_less_than(one: &$name, other: &$name) -> CelBool {
                $compare(one, other).is_lt().into()
            }
            add_member_overload!(env, fn compare_to: ($name, $name) -> CelInt)?;
            add_member_overload!(env, fn is_greater_than: ($name, $name) -> CelBool)?;
            add_member_overload!(env, fn is_less_than: ($name, $name) -> CelBool)
        }
    };
}

ordered!(Quantity, QUANTITY_TYPE, order_quantities, |a: &Quantity, b: &Quantity| a.0.cmp(&b.0));
ordered!(Semver, SEMVER_TYPE, order_versions, |a: &Semver, b: &Semver| a.0.cmp_precedence(&b.0));

pub fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    order_quantities(env)?;
    add_overload!(env, fn quantity: (CelString) -> Result<Quantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_member_overload!(env, fn is_integer: (Quantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (Quantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn add: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn sub: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn add_int: (Quantity, CelInt) -> Quantity, name = "add")?;
    add_member_overload!(env, fn sub_int: (Quantity, CelInt) -> Quantity, name = "sub")?;

    order_versions(env)?;
    add_overload!(env, fn semver: (CelString) -> Result<Semver>)?;
    add_overload!(env, fn is_semver: (CelString) -> CelBool)?;
    add_member_overload!(env, fn major: (Semver) -> CelInt)?;
    add_member_overload!(env, fn minor: (Semver) -> CelInt)?;
    add_member_overload!(env, fn patch: (Semver) -> CelInt)
}

fn quantity(text: &CelString<'_>) -> Evaluated<Quantity> {
    let millis = parse_millis(text.inner());
    millis.map(Quantity).map_err(|error| ExecutionError::function_error("quantity", error))
}

fn is_quantity(text: &CelString<'_>) -> CelBool {
    quantity(text).is_ok().into()
}

fn is_integer(amount: &Quantity) -> CelBool {
    as_integer(amount).is_ok().into()
}

fn as_integer(amount: &Quantity) -> Evaluated<CelInt> {
    let whole = (amount.0 % 1000 == 0).then(|| (amount.0 / 1000).into());
    whole.ok_or_else(|| ExecutionError::function_error("asInteger", "the quantity has a fraction"))
}

fn add(one: &Quantity, other: &Quantity) -> Quantity {
    Quantity(one.0.saturating_add(other.0))
}

fn sub(one: &Quantity, other: &Quantity) -> Quantity {
    Quantity(one.0.saturating_sub(other.0))
}

fn add_int(one: &Quantity, units: &CelInt) -> Quantity {
    add(one, &Quantity(units.inner().saturating_mul(1000)))
}

fn sub_int(one: &Quantity, units: &CelInt) -> Quantity {
    sub(one, &Quantity(units.inner().saturating_mul(1000)))
}

fn semver(text: &CelString<'_>) -> Evaluated<Semver> {
    let invalid = |_| format!("{:?} is not a semantic version", text.inner());
    let version = semver::Version::parse(text.inner()).map_err(invalid);
    version.map(Semver).map_err(|error| ExecutionError::function_error("semver", error))
}

fn is_semver(text: &CelString<'_>) -> CelBool {
    semver(text).is_ok().into()
}

fn major(version: &Semver) -> CelInt {
    (version.0.major as i64).into()
}

fn minor(version: &Semver) -> CelInt {
    (version.0.minor as i64).into()
}

fn patch(version: &Semver) -> CelInt {
    (version.0.patch as i64).into()
}
