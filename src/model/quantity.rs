//! Kubernetes quantities such as `250m`, `1.5Gi` and `1e3`, read without floating point.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a Kubernetes quantity")]
pub struct QuantityError(pub String);

/// Reads a quantity in whole units. Like Kubernetes, it rounds away from zero and saturates.
pub fn parse_units(text: &str) -> Result<i64, QuantityError> {
    parse_scaled(text, 0).ok_or_else(|| QuantityError(text.into()))
}

/// Reads a quantity in thousandths, rounded as [`parse_units`] does.
pub fn parse_millis(text: &str) -> Result<i64, QuantityError> {
    parse_scaled(text, 3).ok_or_else(|| QuantityError(text.into()))
}

fn parse_scaled(text: &str, scale: i64) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    let (tens, twos) = exponents(suffix)?;

    // Decimal digits, least significant first, so that no length of input loses precision.
    let mut digits = Vec::with_capacity(number.len() + 20);
    let mut carry = 0_u128;
    for digit in whole.bytes().chain(fraction.bytes()).rev() {
        carry += u128::from(digit - b'0') << twos;
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
    while carry > 0 {
        digits.push((carry % 10) as u8);
        carry /= 10;
    }

    let shift = tens + scale - i64::try_from(fraction.len()).ok()?;
    let cut = usize::try_from(-shift).unwrap_or(0).min(digits.len());
    let (dropped, kept) = digits.split_at(cut);
    let value = kept.iter().rfold(0_i64, |sum, &d| sum.saturating_mul(10).saturating_add(d.into()));
    let value = (0..shift.min(19)).fold(value, |value, _| value.saturating_mul(10));
    let value = value.saturating_add(dropped.iter().any(|&digit| digit > 0).into());
    Some(if text.starts_with('-') { -value } else { value })
}

/// The powers of ten and of two that a suffix stands for.
fn exponents(suffix: &str) -> Option<(i64, u32)> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    if let Some((step, _)) = (-3..).zip(DECIMAL).find(|(_, name)| *name == suffix) {
        return Some((step * 3, 0));
    }
    if let Some((step, _)) = (1..).zip(BINARY).find(|(_, name)| *name == suffix) {
        return Some((0, step * 10));
    }
    Some((suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quantities_are_exact_and_round_up() {
        for (text, units, millis) in [
            ("0", 0, 0),
            ("250m", 1, 250),
            ("1n", 1, 1),
            ("+.5", 1, 500),
            ("5.", 5, 5_000),
            ("-1.5", -2, -1_500),
            ("1.5Gi", 1_610_612_736, 1_610_612_736_000),
            ("0.1Ki", 103, 102_400),
            ("12e-1", 2, 1_200),
            ("1E3", 1_000, 1_000_000),
            ("1E", 1_000_000_000_000_000_000, i64::MAX),
            ("9Ei", i64::MAX, i64::MAX),
            ("0e999999999", 0, 0),
            ("1e-999999999", 1, 1),
            ("1.0000000000000000000000000000000000000000001", 2, 1_001),
        ] {
            assert_eq!((parse_units(text), parse_millis(text)), (Ok(units), Ok(millis)), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "Gi", "1K", "1 Gi", "1.2.3", "1e", "1e1.5", "--1", "1gi"] {
            assert_eq!(parse_units(text), Err(QuantityError(text.into())));
        }
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn spellings_of_one_amount_agree(millis in 0..1_000_000_000_000_i64) {
            let decimal = format!("{}.{:03}", millis / 1000, millis % 1000);
            for text in [format!("{millis}m"), format!("{millis}e-3"), format!("{millis}000u"), decimal] {
                prop_assert_eq!(parse_millis(&text), Ok(millis));
            }
        }

        #[test]
        fn units_and_millis_accept_the_same_text(text in "[-+0-9.eEiKMGmn]{0,30}") {
            prop_assert_eq!(parse_units(&text).is_ok(), parse_millis(&text).is_ok());
        }
    }
}
