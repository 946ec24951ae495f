//! Figures as people read them.

/// A value to three digits, in the first of `units` in which it is below 1,000.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = if unit == 0 && value.fract() == 0.0 {
        0
    } else {
        usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995)
    };
    format!("{value:.decimals$}{}", units[unit])
}

/// A time in nanoseconds, as in `4.73 µs`.
pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds.round(), &[" ns", " µs", " ms", " s"])
}

/// A counter's value, as in `12.5M`.
pub fn amount(value: f64) -> String {
    if value.abs() >= 1e18 { format!("{value:.1e}") } else { scaled(value, &["", "k", "M", "G", "T", "P"]) }
}

/// A share, as in `27.5%`, or a dash if the whole is nothing.
pub fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { "-".into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits() {
        let times = [0.0, 999.0, 999.6, 4727.3, 99_960.0, 15_122_023_494.0, 4e12].map(time);
        assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "4.73 µs", "100 µs", "15.1 s", "4000 s"]);
        assert_eq!([0.25, 64.0, 12_500_000.0].map(amount), ["0.25", "64", "12.5M"]);
    }
}
