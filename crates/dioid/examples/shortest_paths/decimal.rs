//! Decimal numbers, held exactly.
//!
//! In floats, the cycle `0.3 - 0.1 - 0.2` is negative. Counted in tenths it is 0, so weights go from
//! their digits straight to integers.

use std::fmt;

use clap::ValueEnum;

/// What stands between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// `±digits × 10^exponent`. The digits neither start nor end with 0, so zero has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decimal {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// `count × 10^unit`.
    pub fn from_units(count: i64, unit: i64) -> Self {
        Self::new(count < 0, &count.unsigned_abs().to_string(), unit)
    }

    fn new(negative: bool, digits: &str, exponent: i64) -> Self {
        let digits = digits.trim_start_matches('0');
        match digits.trim_end_matches('0') {
            "" => Self::default(),
            kept => Self {
                negative,
                digits: kept.to_owned(),
                exponent: exponent + (digits.len() - kept.len()) as i64,
            },
        }
    }

    /// Reads forms such as `-12`, `.5`, `1e-3` and `1 234.5`.
    pub fn parse(text: &str, mark: Mark) -> Option<Self> {
        let (mark, other) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
        let negative = text.starts_with(['-', '−']);
        let text = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = number.split_once(mark).unwrap_or((number, ""));

        let groups: Vec<_> = whole.split([other, ' ', '\'', '’']).collect();
        if let [first, rest @ ..] = &groups[..]
            && !rest.is_empty()
        {
            let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
            if !leads || rest.iter().any(|group| group.len() != 3) {
                return None;
            }
        }
        let digits = groups.concat() + fraction;
        let exponent = i64::from(exponent.parse::<i16>().ok()?) - fraction.len() as i64;
        (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| Self::new(negative, &digits, exponent))
    }

    /// Whether the text is a number with either mark.
    pub fn is_number(text: &str) -> bool {
        [Mark::Point, Mark::Comma].into_iter().any(|mark| Self::parse(text, mark).is_some())
    }

    /// The powers of ten of the last digit and of the first. Zero has neither.
    pub fn places(&self) -> Option<(i64, i64)> {
        let len = self.digits.len() as i64;
        (len > 0).then_some((self.exponent, self.exponent + len - 1))
    }

    /// The nearest multiple of `10^unit`, as a count, if that fits. Halves go away from zero.
    pub fn to_units(&self, unit: i64) -> Option<i64> {
        let Some((_, first)) = self.places() else { return Some(0) };
        let digit = |place: i64| {
            let at = usize::try_from(first - place).ok();
            at.and_then(|at| self.digits.as_bytes().get(at)).map_or(0, |d| i64::from(d - b'0'))
        };
        let count = (unit..=first)
            .rev()
            .try_fold(0i64, |count, place| count.checked_mul(10)?.checked_add(digit(place)))?
            .checked_add(i64::from(digit(unit - 1) >= 5))?;
        Some(if self.negative { -count } else { count })
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((last, first)) = self.places() else { return f.write_str("0") };
        let (sign, digits) = (if self.negative { "-" } else { "" }, &self.digits);
        let zeros = |count: i64| "0".repeat(count as usize);
        match first {
            ..-20 | 21.. => {
                let (lead, rest) = digits.split_at(1);
                write!(f, "{sign}{lead}{}{rest}e{first}", if rest.is_empty() { "" } else { "." })
            }
            ..0 => write!(f, "{sign}0.{}{digits}", zeros(-first - 1)),
            _ if last >= 0 => write!(f, "{sign}{digits}{}", zeros(last)),
            _ => {
                let (whole, fraction) = digits.split_at(first as usize + 1);
                write!(f, "{sign}{whole}.{fraction}")
            }
        }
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
            let read = |mark| Decimal::parse(text, mark).map(|number| number.to_string());
            assert_eq!(read(Mark::Point).as_deref(), point, "{text}");
            assert_eq!(read(Mark::Comma).as_deref(), comma, "{text}");
        }
        for text in ["", "-", ".", "NaN", "1e", "e1", "1e99999", "--1", "1 2", "1.2.3", "5 km", "٣"]
        {
            assert!(!Decimal::is_number(text), "{text}");
        }
    }

    #[test]
    fn counts_are_rounded_and_never_wrap() {
        let count = |text, unit| Decimal::parse(text, Mark::Point).unwrap().to_units(unit);
        assert_eq!([1, 0, -1, -3].map(|unit| count("-7.25", unit)), [-1, -7, -73, -7250].map(Some));
        assert_eq!(
            [count("0.04", 0), count("0", -900), count("1e19", 0)],
            [Some(0), Some(0), None]
        );
    }
}
