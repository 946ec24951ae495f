//! Reads a size as people type it.

const HOW: &str = "write a size as in 500MB, 1.5GB or 2GiB";

/// A number of bytes. `kB` to `TB` count in thousands; `KiB` to `TiB`, and a bare `K` to `T`, in 1,024s.
pub fn parse(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim();
    let count: f64 = number.parse().map_err(|_| HOW)?;
    if count <= 0.0 {
        return Err("the size must be above 0; for no limit, leave the option out".into());
    }
    let factor = match unit.as_bytes() {
        [] => return Err(format!("it needs a unit, as in {number}MB or {number}B")),
        b"b" => 1.0,
        [prefix, rest @ ..] => {
            let power = b"kmgt".iter().position(|known| known == prefix).ok_or(HOW)? as i32 + 1;
            match rest {
                b"b" => 1000f64.powi(power),
                b"" | b"i" | b"ib" => 1024f64.powi(power),
                _ => return Err(HOW.into()),
            }
        }
    };
    Ok(((count * factor).round() as u64).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_typed() {
        for (text, bytes) in [
            ("500MB", 500_000_000),
            (" 1.5 gb\r\n", 1_500_000_000),
            ("2GiB", 2 << 30),
            ("2Gi", 2 << 30),
            ("64k", 64 << 10),
            ("7B", 7),
        ] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        for text in ["", "MB", "-1MB", "0MB", "1,5GB", "1XB", "1MBs", "inf", "1e3MB"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(parse("500").unwrap_err().contains("500MB"));
    }
}
