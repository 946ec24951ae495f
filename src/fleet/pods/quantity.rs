//! Reads a size as Kubernetes writes it.

/// The bytes of a quantity such as `20Mi`, `1G`, `129e6` or `1288490188800m`.
pub fn bytes(text: &str) -> Option<u64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
    let power = |letters: &str, letter: &str| Some(letters.find(letter.parse::<char>().ok()?)? as i32 + 1);
    let factor = match (suffix, suffix.strip_suffix('i')) {
        ("", _) => 1.0,
        ("m", _) => 1e-3,
        (_, Some(letter)) => 1024f64.powi(power("KMGTPE", letter)?),
        (letter, None) => 1000f64.powi(power("kMGTPE", letter)?),
    };
    let number: f64 = number.parse().ok()?;
    (number >= 0.0).then_some((number * factor) as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_notation_is_read() {
        for (text, bytes) in [
            ("20Mi", 20 << 20),
            ("1.5Gi", 3 << 29),
            ("2k", 2000),
            ("129e6", 129_000_000),
            ("2500m", 2),
            ("7", 7),
        ] {
            assert_eq!(super::bytes(text), Some(bytes), "{text}");
        }
        for text in ["", "Mi", "1i", "-1", "1MB", "1MGi"] {
            assert_eq!(super::bytes(text), None, "{text}");
        }
    }
}
