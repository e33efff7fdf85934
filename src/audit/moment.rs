//! A place in a history, as a person names it.

use std::{fmt, str::FromStr};

use plimsoll_model::{Seq, Span, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Moment {
    Record(Seq),
    Time(jiff::Timestamp),
    /// Counted back from now or, in a history that is no longer written, from its end.
    Ago(Span),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a moment: write a time with its zone (2026-03-01T09:30:00Z), \
     how long ago (90m, 7d) or a record's number"
)]
pub struct MomentError(String);

impl FromStr for Moment {
    type Err = MomentError;

    fn from_str(text: &str) -> Result<Self, MomentError> {
        (text.strip_prefix('#').unwrap_or(text).parse().ok().map(Self::Record))
            .or_else(|| text.parse().ok().map(Self::Ago))
            .or_else(|| text.parse().ok().map(Self::Time))
            .ok_or_else(|| MomentError(text.into()))
    }
}

impl TryFrom<String> for Moment {
    type Error = MomentError;
    fn try_from(text: String) -> Result<Self, MomentError> {
        text.parse()
    }
}

impl From<Moment> for String {
    fn from(moment: Moment) -> Self {
        moment.to_string()
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(seq) => write!(f, "#{seq}"),
            Self::Time(time) => time.fmt(f),
            Self::Ago(span) => span.fmt(f),
        }
    }
}

/// The first and the last millisecond that a time stands for. Times are printed to the second, so
/// one that is copied from the output covers that whole second.
pub(super) fn extent(time: jiff::Timestamp) -> (Timestamp, Timestamp) {
    let first = Timestamp::from(time);
    (first, first + Span::millis(if time.subsec_nanosecond() == 0 { 999 } else { 0 }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_form_is_told_from_the_others() {
        assert_eq!("90".parse(), Ok(Moment::Record(90)));
        assert_eq!("#90".parse(), Ok(Moment::Record(90)));
        assert_eq!("90s".parse(), Ok(Moment::Ago(Span::secs(90))));
        assert_eq!("1d12h".parse(), Ok(Moment::Ago(Span::minutes(36 * 60))));
        let time = jiff::Timestamp::from_second(3600).unwrap();
        assert_eq!("1970-01-01 03:00:00+02:00".parse(), Ok(Moment::Time(time)));
    }

    #[test]
    fn a_time_without_a_zone_is_refused_as_ambiguous() {
        let error = "2026-03-01T09:30:00".parse::<Moment>().unwrap_err();
        assert!(error.to_string().contains("with its zone"));
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn whatever_parses_prints_to_the_same_moment(
            text in "[#0-9dhms.]{0,6}|[0-9]{4}-0[0-9]-[0-3]1T[0-2]1:00:[0-6]0(\\.[0-9]{1,9})?Z"
        ) {
            if let Ok(moment) = text.parse::<Moment>() {
                prop_assert_eq!(moment.to_string().parse(), Ok(moment));
            }
        }
    }
}
