//! Numbers as AMD writes them, and as spreadsheets write them back.

/// Why a cell is not the number that it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadNumber {
    /// It is no number.
    Other,
    /// It is in scientific notation, and has lost digits.
    Rounded,
    /// Its one separator may mark decimals or thousands.
    Ambiguous,
}

const GROUP_MARKS: [char; 8] = [',', '.', ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}', '\u{fffd}'];

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The digits of a whole number that may be in groups of three.
fn ungrouped(text: &str) -> Option<String> {
    let groups: Vec<_> = text.split(GROUP_MARKS).collect();
    let is_grouped = groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3);
    (groups.iter().all(|group| is_digits(group)) && (groups.len() == 1 || is_grouped))
        .then(|| groups.concat())
}

/// A cell without the marks with which people keep a spreadsheet from changing it.
fn bare(cell: &[u8]) -> String {
    String::from_utf8_lossy(cell).trim().trim_start_matches(['=', '\'', '+']).trim_matches('"').to_owned()
}

/// A whole number, exactly.
pub fn whole(cell: &[u8]) -> Result<u64, BadNumber> {
    if (1..20).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit) {
        return Ok(cell.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')));
    }
    let text = bare(cell);
    let parse = |digits: &str| digits.parse().map_err(|_| BadNumber::Other);
    if let Some(digits) = ungrouped(&text) {
        return parse(&digits);
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let exponent: usize = exponent.parse().map_err(|_| BadNumber::Other)?;
    let (before, after) = mantissa.rsplit_once(['.', ',']).unwrap_or((mantissa, ""));
    let before = ungrouped(before).ok_or(BadNumber::Other)?;
    let (moved, fraction) = after.split_at_checked(exponent).ok_or(BadNumber::Rounded)?;
    if fraction.bytes().any(|digit| digit != b'0') {
        return Err(BadNumber::Other);
    }
    parse(&(before + moved))
}

/// A number that may have a fraction. Where commas part the cells, a point marks decimals.
pub fn real(cell: &[u8], commas_part_cells: bool) -> Result<f64, BadNumber> {
    let text = bare(cell);
    let parse = |text: &str| text.parse().map_err(|_| BadNumber::Other);
    if commas_part_cells && let Ok(number) = parse(&text) {
        return Ok(number);
    }
    let (sign, text) = text.strip_prefix('-').map_or((1.0, text.as_str()), |rest| (-1.0, rest));
    let Some(last) = text.rfind(['.', ',']) else {
        return Ok(sign * parse(&ungrouped(text).unwrap_or(text.into()))?);
    };
    let (before, mark, after) = (&text[..last], &text[last..=last], &text[last + 1..]);
    if let Some(digits) = ungrouped(text) {
        if before.contains(mark) {
            return Ok(sign * parse(&digits)?);
        }
        if is_digits(before) && !before.starts_with('0') {
            return Err(BadNumber::Ambiguous);
        }
    }
    let number = format!("{}.{after}", ungrouped(before).ok_or(BadNumber::Other)?);
    Ok(sign * parse(&number)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_exact_or_refused() {
        for cell in [
            "1701368095097",
            " 1701368095097 ",
            "1,701,368,095,097",
            "1.701.368.095.097,00",
            "1\u{202f}701\u{202f}368\u{202f}095\u{202f}097",
            "1701368095097.0",
            "1701368095097.000",
            "1.701368095097E+12",
            "1,7013680950970e12",
            "=\"1701368095097\"",
        ] {
            assert_eq!(whole(cell.as_bytes()), Ok(1701368095097), "{cell}");
        }
        assert_eq!(whole(b"1.70137E+12"), Err(BadNumber::Rounded));
        for cell in ["", "-5", "12.5", "1,23,456", "x", "99999999999999999999", "1e-3"] {
            assert_eq!(whole(cell.as_bytes()), Err(BadNumber::Other), "{cell}");
        }
    }

    #[test]
    fn fractions_are_never_guessed() {
        for cell in ["1234.500000", "1234,5", "1.234,5", "1,234.500", "1 234,500", "1,2345E+03"] {
            assert_eq!(real(cell.as_bytes(), false), Ok(1234.5), "{cell}");
        }
        assert_eq!(real(b"1.234", true), Ok(1.234));
        assert_eq!(real(b"-0,125", false), Ok(-0.125));
        assert_eq!(real(b"1.234.567", false), Ok(1234567.0));
        assert_eq!(real(b"1.234", false), Err(BadNumber::Ambiguous));
        assert_eq!(real(b"1,234", true), Err(BadNumber::Ambiguous));
    }
}
