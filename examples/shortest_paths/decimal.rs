//! Decimal numbers, held exactly.
//!
//! In floats, the cycle `0.3 - 0.1 - 0.2` is negative. Counted in tenths it is 0, so weights go from
//! their digits straight to integers.

use bigdecimal::BigDecimal;
use clap::ValueEnum;

/// What stands between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// Reads forms such as `-12`, `.5`, `1e-3` and `1 234.5`. The result has no trailing zeros.
pub fn parse(text: &str, mark: Mark) -> Option<BigDecimal> {
    let (mark, other) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let sign = if text.starts_with(['-', '−']) { "-" } else { "" };
    let text = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once(mark).unwrap_or((number, ""));

    // Separators must stand between groups of three digits, which is what tells the two marks apart.
    let groups: Vec<_> = whole.split([other, ' ', '\'', '’']).collect();
    let leads = (1..=3).contains(&groups[0].len()) && !whole.starts_with('0');
    let digits = groups.concat() + fraction;
    let is_valid = groups[1..].iter().all(|group| leads && group.len() == 3)
        && digits.bytes().all(|byte| byte.is_ascii_digit());
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i16>().ok()?);
    let count = format!("{sign}{digits}").parse().ok().filter(|_| is_valid)?;
    Some(BigDecimal::new(count, scale).normalized())
}

/// Whether the text is a number with either mark.
pub fn is_number(text: &str) -> bool {
    parse(text, Mark::Point).is_some() || parse(text, Mark::Comma).is_some()
}

/// The number in full, unless it would need more than 20 zeros.
pub fn show(number: &BigDecimal) -> String {
    match number.order_of_magnitude() {
        -20..=20 => number.to_plain_string(),
        _ => number.to_scientific_notation(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_gives_its_own_reading() {
        let cases = [
            ("+007.50", Some("7.5"), None),
            ("−0,025", None, Some("-0.025")),
            ("-0", Some("0"), Some("0")),
            ("1,234", Some("1234"), Some("1.234")),
            ("0.234", Some("0.234"), None),
            ("1.234,5", None, Some("1234.5")),
            ("12 000", Some("12000"), Some("12000")),
            (".5E+2", Some("50"), None),
            ("1.5e300", Some("1.5e300"), None),
        ];
        for (text, point, comma) in cases {
            let read = |mark| parse(text, mark).as_ref().map(show);
            assert_eq!(read(Mark::Point).as_deref(), point, "{text}");
            assert_eq!(read(Mark::Comma).as_deref(), comma, "{text}");
        }
        for text in ["", "-", ".", "NaN", "1e", "e1", "1e99999", "--1", "1 2", "1.2.3", "5 km", "٣"]
        {
            assert!(!is_number(text), "{text}");
        }
    }
}
