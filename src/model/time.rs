//! Points in journal time, and lengths of time spelt as Go spells them.

use std::{borrow::Cow, fmt, ops, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const NEVER: Self = Self(i64::MAX);

    /// The time that has passed since `earlier`, or zero if that is still to come.
    pub fn since(self, earlier: Self) -> Span {
        Span::millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

impl ops::Add<Span> for Timestamp {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(i64::try_from(span.0.as_millis()).unwrap_or(i64::MAX)))
    }
}

impl ops::Sub<Span> for Timestamp {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(i64::try_from(span.0.as_millis()).unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_second(self.0.div_euclid(1000)) {
            Ok(time) => write!(f, "{time}"),
            Err(_) => f.write_str("never"),
        }
    }
}

/// A length of time, written like `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

impl Span {
    pub const ZERO: Self = Self(Duration::ZERO);

    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }

    pub const fn secs(secs: u64) -> Self {
        Self(Duration::from_secs(secs))
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self::secs(minutes.saturating_mul(60))
    }

    pub fn times(self, factor: u32) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpanError {
    #[error("{0:?} is not a duration: write numbers with units, such as 90s, 1h30m or 7d")]
    Malformed(String),
    #[error("the duration {0:?} is negative")]
    Negative(String),
    #[error("the duration {0:?} is longer than 292 years")]
    TooLong(String),
}

const NANOS_PER_UNIT: [(&str, u128); 9] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
    ("d", 86_400_000_000_000),
];

impl FromStr for Span {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Self, SpanError> {
        let malformed = || SpanError::Malformed(text.into());
        let too_long = || SpanError::TooLong(text.into());
        let in_number = |c: char| c.is_ascii_digit() || c == '.';
        let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
        if rest == "0" {
            return Ok(Self::ZERO);
        }
        let mut nanos = 0_u128;
        loop {
            let (number, tail) = rest.split_at(rest.find(|c| !in_number(c)).ok_or_else(malformed)?);
            let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
            let &(_, scale) =
                NANOS_PER_UNIT.iter().find(|(name, _)| *name == unit).ok_or_else(malformed)?;
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            if whole.len() + fraction.len() == 0 || fraction.contains('.') {
                return Err(malformed());
            }
            let whole: u64 = format!("0{whole}").parse().map_err(|_| too_long())?;
            let part =
                fraction.bytes().rfold(0, |sum, d| (u128::from(d - b'0') * scale + sum) / 10);
            nanos = nanos.saturating_add(u128::from(whole) * scale + part);
            rest = tail;
            if rest.is_empty() {
                break;
            }
        }
        if nanos > 0 && text.starts_with('-') {
            return Err(SpanError::Negative(text.into()));
        }
        let nanos = i64::try_from(nanos).map_err(|_| too_long())?;
        Ok(Self(Duration::from_nanos(nanos.unsigned_abs())))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (secs, nanos) = (self.0.as_secs(), self.0.subsec_nanos());
        let mut text = String::new();
        for (count, unit) in [(secs / 3600, 'h'), (secs / 60 % 60, 'm')] {
            if count > 0 {
                text += &format!("{count}{unit}");
            }
        }
        if text.is_empty() || secs % 60 > 0 || nanos > 0 {
            let seconds = format!("{}.{nanos:09}", secs % 60);
            text += seconds.trim_end_matches('0').trim_end_matches('.');
            text += "s";
        }
        f.pad(&text)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "description": "A duration such as 90s or 1h30m."})
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_parse_as_in_go_and_in_days() {
        for (text, nanos) in [
            ("0", 0),
            ("-0s", 0),
            ("+5s", 5_000_000_000),
            ("1h30m", 5_400_000_000_000),
            ("1d12h", 129_600_000_000_000),
            (".5m", 30_000_000_000),
            ("1.s", 1_000_000_000),
            ("1\u{b5}s2ns", 1_002),
            ("0.3333333333333333333h", 1_199_999_999_999),
            ("9223372036854775807ns", i64::MAX.unsigned_abs()),
        ] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_nanos(nanos))), "{text}");
        }
    }

    #[test]
    fn bad_durations_name_their_fault() {
        for text in ["", "5", "s", ".s", "1.2.3s", "1w", "1h 30m", "1h-5m"] {
            assert_eq!(text.parse::<Span>(), Err(SpanError::Malformed(text.into())));
        }
        assert!(matches!("-1s".parse::<Span>(), Err(SpanError::Negative(_))));
        assert!(matches!("9223372036854775808ns".parse::<Span>(), Err(SpanError::TooLong(_))));
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn a_printed_duration_reads_back(nanos in 0..=i64::MAX.unsigned_abs()) {
            let span = Span(Duration::from_nanos(nanos));
            prop_assert_eq!(span.to_string().parse(), Ok(span));
        }

        #[test]
        fn whatever_parses_prints_to_the_same_length(text in "[-+0-9.hmsun\u{b5}]{0,24}") {
            if let Ok(span) = text.parse::<Span>() {
                prop_assert_eq!(span.to_string().parse(), Ok(span));
            }
        }
    }
}
