//! Whether C++'s `std::regex` takes a pattern. If not, it throws in the job, which aborts.
//!
//! The dialect is libstdc++'s ECMAScript. Rust's and JavaScript's engines both accept more:
//! `(?i)`, look-behind, named groups.

/// libstdc++ gives up at 100,000 states, and compiles by recursion on the stack of a job's thread.
const MOST_STATES: u64 = 20_000;
const DEEPEST: usize = 100;
const CLASSES: [&str; 15] = [
    "alnum", "alpha", "blank", "cntrl", "d", "digit", "graph", "lower", "print", "punct", "s", "space",
    "upper", "w", "xdigit",
];

type Checked<T> = Result<T, &'static str>;

/// What a backslash, or an item in brackets, stands for.
#[derive(Clone, Copy)]
enum Item {
    /// A byte, which C++ compares as signed.
    Byte(i8),
    Class,
    Boundary,
    Reference(u64),
}

struct Parser<'a> {
    rest: &'a [u8],
    /// For each group so far, whether it is closed.
    groups: Vec<bool>,
}

/// Refuses a pattern that would throw, with the reason.
pub(super) fn check(pattern: &str) -> Result<(), String> {
    let mut parser = Parser { rest: pattern.as_bytes(), groups: Vec::new() };
    let checked = parser.alternatives(0).and_then(|states| match parser.rest {
        [] if states > MOST_STATES => Err("it is too large"),
        [] => Ok(()),
        _ => Err("a ) closes nothing"),
    });
    checked.map_err(|why| format!("C++ would reject this regular expression: {why}"))
}

impl Parser<'_> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Option<u64> {
        let count = self.rest.iter().take_while(|b| b.is_ascii_digit()).count();
        let digits = self.rest.split_off(..count).filter(|digits| !digits.is_empty())?;
        Some(digits.iter().fold(0, |sum, b| (sum * 10 + u64::from(b - b'0')).min(MOST_STATES + 1)))
    }

    /// Reads up to a `)` or the end, and gives an upper bound on the states that this takes.
    fn alternatives(&mut self, depth: usize) -> Checked<u64> {
        if depth > DEEPEST {
            return Err("it is nested too deeply");
        }
        let mut states = 2u64;
        while let Some(byte) = self.rest.first().copied().filter(|byte| *byte != b')') {
            self.next();
            let (size, repeatable) = match byte {
                b'*' | b'+' | b'?' => return Err("a *, + or ? has nothing to repeat; any text is .*"),
                b'{' => return Err("a { has nothing to repeat; write \\{ for the character"),
                b'^' | b'$' | b'|' => (3, false),
                b'(' => self.group(depth)?,
                b'[' => self.brackets().map(|()| (1, true))?,
                b'\\' => match self.escape(false)? {
                    Item::Reference(n) if self.groups.get(n as usize - 1) != Some(&true) => {
                        return Err("a back-reference names no earlier group");
                    }
                    item => (1, !matches!(item, Item::Boundary)),
                },
                _ => (1, true),
            };
            states = states.saturating_add(if repeatable { self.repeats(size)? } else { size });
        }
        Ok(states)
    }

    fn group(&mut self, depth: usize) -> Checked<(u64, bool)> {
        let looks_ahead = self.eat("?=") || self.eat("?!");
        let captures = !looks_ahead && !self.eat("?:");
        if captures && self.eat("?") {
            return Err("only (?:, (?= and (?! exist, so there are no flags, names or look-behind");
        }
        let index = self.groups.len();
        self.groups.extend(captures.then_some(false));
        let states = self.alternatives(depth + 1)?;
        if !self.eat(")") {
            return Err("a ( is never closed; write \\( for the character");
        }
        for closed in self.groups.iter_mut().skip(index) {
            *closed = true;
        }
        Ok((states.saturating_add(2), !looks_ahead))
    }

    fn repeats(&mut self, mut states: u64) -> Checked<u64> {
        const BRACES: &str = "a { begins none of {2}, {2,} and {2,5}; write \\{ for the character";
        loop {
            let copies = if self.eat("*") || self.eat("+") || self.eat("?") {
                0
            } else if self.eat("{") {
                let least = self.number().ok_or(BRACES)?;
                let most = if self.eat(",") { self.number().unwrap_or(least + 1) } else { least };
                Some(most).filter(|most| self.eat("}") && least <= *most).ok_or(BRACES)?
            } else {
                return Ok(states);
            };
            states = states.saturating_add(2).saturating_mul(copies + 1);
        }
    }

    fn escape(&mut self, in_brackets: bool) -> Checked<Item> {
        if matches!(self.rest, [b'1'..=b'9', ..]) {
            return Ok(Item::Reference(self.number().unwrap_or(1)));
        }
        let byte = match self.next().ok_or("it ends in a backslash")? {
            b'b' if in_brackets => 8,
            b'b' | b'B' => return Ok(Item::Boundary),
            b'd' | b'D' | b's' | b'S' | b'w' | b'W' => return Ok(Item::Class),
            b'c' => self.next().ok_or("\\c needs a letter")?,
            letter @ (b'x' | b'u') => {
                let digits = self.rest.split_off(..if letter == b'x' { 2 } else { 4 });
                let digits = digits.filter(|digits| digits.iter().all(u8::is_ascii_hexdigit));
                let value =
                    digits.and_then(|digits| u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
                value.ok_or("\\x needs two hex digits, and \\u four")? as u8
            }
            b'0' => 0,
            b'f' => 0xc,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 0xb,
            other => other,
        };
        Ok(Item::Byte(byte as i8))
    }

    fn bracketed(&mut self) -> Checked<Item> {
        if self.eat("[:") {
            let known = CLASSES.iter().any(|class| self.eat(&format!("{class}:]")));
            return known.then_some(Item::Class).ok_or("a [: begins no class such as [:digit:]");
        }
        if self.eat("[.") || self.eat("[=") {
            return Err("write \\[ for a [ before . or = inside brackets");
        }
        match self.next().ok_or("a [ is never closed; write \\[ for the character")? {
            b'\\' => match self.escape(true)? {
                Item::Boundary | Item::Reference(_) => {
                    Err("\\B and back-references cannot stand in brackets")
                }
                item => Ok(item),
            },
            byte => Ok(Item::Byte(byte as i8)),
        }
    }

    fn brackets(&mut self) -> Checked<()> {
        self.eat("^");
        while !self.eat("]") {
            let first = self.bracketed()?;
            if !self.rest.starts_with(b"-]") && self.eat("-") {
                match (first, self.bracketed()?) {
                    (Item::Byte(first), Item::Byte(last)) if first <= last => {}
                    _ => return Err("a range in brackets runs backwards, or has a class at one end"),
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Command;

    use super::*;

    #[test]
    fn patterns_are_judged_as_cxx_judges_them() {
        for good in [
            "",
            "gemm",
            ".*_API|^a$",
            r"void f<\d+>\(",
            "(a)\\1",
            "a{2,}?",
            "[^]]",
            "[a-z_-]",
            "(?!a)b",
            "a}",
        ] {
            assert_eq!(check(good), Ok(()), "{good}");
        }
        let deep = "(".repeat(100_000);
        for bad in [
            "*gemm*",
            "(?i)a",
            "(?<=a)b",
            "f(",
            "f)",
            "[z-a]",
            "a{",
            "a{3,2}",
            "\\1",
            "a\\",
            "a{9999}{9999}",
            &deep,
        ] {
            assert!(check(bad).is_err(), "{bad}");
        }
    }

    #[test]
    #[ignore = "needs g++"]
    fn libstdcxx_agrees_on_random_patterns() {
        const ORACLE: &str = "#include <iostream>\n#include <regex>\nint main() {
            for (std::string line; std::getline(std::cin, line);)
                try { std::regex{line}; std::cout << 'y'; } catch (std::regex_error &) { std::cout << 'n'; } }";
        let parts: Vec<_> =
            r"a z ( ) (?= [ ] [^ - { } 1 , * ? | ^ \ \w \b \x é [:d:] {2}".split(' ').collect();
        let mut random = elf_fixtures::Random::new(1);
        let mut part = |_| random.among(&parts);
        let drawn = (0..30_000).map(|n| (0..1 + n % 6).map(&mut part).collect::<String>());
        let patterns: Vec<_> = drawn.flat_map(|pattern| [format!("[{pattern}]"), pattern]).collect();

        let directory = tempfile::tempdir().unwrap();
        let at = |name| directory.path().join(name);
        std::fs::write(at("oracle.cpp"), ORACLE).unwrap();
        writeln!(std::fs::File::create(at("patterns")).unwrap(), "{}", patterns.join("\n")).unwrap();
        assert!(
            Command::new("g++").arg(at("oracle.cpp")).arg("-o").arg(at("oracle")).status().unwrap().success()
        );
        let verdicts =
            Command::new(at("oracle")).stdin(std::fs::File::open(at("patterns")).unwrap()).output().unwrap();
        assert_eq!(verdicts.stdout.len(), patterns.len());
        let differing = patterns
            .iter()
            .zip(verdicts.stdout)
            .filter(|(pattern, y)| check(pattern).is_ok() != (*y == b'y'));
        assert_eq!(differing.take(20).map(|(pattern, y)| (&pattern[..], y as char)).collect::<Vec<_>>(), []);
    }
}
