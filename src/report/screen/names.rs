//! Shortens the names of C++ kernels so that those of one table stay apart.

use std::collections::HashMap;

use attach_lib::internal::text::{clipped, for_terminal};

/// No more of a name than this is looked at.
const LONGEST: usize = 8192;

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The function of a mangled name that ROCm could not demangle, and its template arguments as they are.
fn unmangled(name: &str) -> Option<String> {
    let mut rest = name.strip_prefix("_Z")?;
    let is_nested = rest.starts_with('N');
    rest = rest.trim_start_matches(['N', 'L']);
    let mut function = None;
    while let Some(digits) = rest.find(|c: char| !c.is_ascii_digit())
        && let Ok(length) = rest[..digits].parse()
        && (is_nested || function.is_none())
    {
        let (part, after) = rest[digits..].split_at_checked(length)?;
        (function, rest) = (Some(part), after);
    }
    Some(
        rest.strip_prefix('I')
            .map_or(function?.into(), |arguments| format!("{}<{arguments}>", function.unwrap_or_default())),
    )
}

/// A name without its return type, its namespaces, its parameters and the trappings of lambdas.
fn simplified(name: &str) -> String {
    let name = clipped(name.trim_end_matches(" [clone .kd]").trim_end_matches(".kd"), LONGEST);
    if let Some(function) = unmangled(&name) {
        return function;
    }
    // A matrix product's tile says more than the options before it, which rarely differ.
    if name.starts_with("Cijk_")
        && let Some((options, tile)) = name.split_once("_MT")
    {
        return format!("{}…MT{tile}", Vec::from_iter(options.split('_').take(4)).join("_"));
    }
    let text = name.strip_prefix("void ").unwrap_or(&name).replace("(anonymous namespace)::", "");
    let text = text.replace("::operator()", "").replace(") const", ")").replace("::{", "{");
    let (mut out, mut depth) = (String::new(), 0_usize);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ => {
                if depth > 0 || (c == ' ' && (out.ends_with(',') || chars.peek() == Some(&'>'))) {
                    continue;
                }
                if c == ':' && out.ends_with(is_word) && chars.next_if_eq(&':').is_some() {
                    out.truncate(out.trim_end_matches(is_word).len());
                } else {
                    out.push(c);
                }
            }
        }
    }
    if out.trim().is_empty() { name } else { out }
}

/// Kernels' names, safe to show, each within `width` and no two alike.
pub fn kernel_names<'a>(names: impl IntoIterator<Item = &'a str>, width: usize) -> Vec<String> {
    fitted(names.into_iter().map(|name| (simplified(name), name)).collect(), width)
}

/// The same for names that are not C++.
pub fn plain_names<'a>(names: impl IntoIterator<Item = &'a str>, width: usize) -> Vec<String> {
    fitted(names.into_iter().map(|name| (clipped(name, LONGEST), name)).collect(), width)
}

/// The places of the names that equal another, in groups.
fn alike(names: &[String]) -> Vec<Vec<usize>> {
    let mut groups: HashMap<&str, Vec<usize>> = HashMap::new();
    for (place, name) in names.iter().enumerate() {
        groups.entry(name).or_default().push(place);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// `names` has the preferred form of each name, and its whole form.
fn fitted(names: Vec<(String, &str)>, width: usize) -> Vec<String> {
    let mut long: Vec<_> = names.iter().map(|(preferred, _)| for_terminal(preferred)).collect();
    // Overloads differ only in what the preferred form leaves out.
    let mut heads = long.clone();
    for place in alike(&long).into_iter().flatten() {
        long[place] = for_terminal(clipped(names[place].1, LONGEST).replace("::operator()() const", ""));
    }
    let mut short: Vec<_> = heads.iter().map(|name| clipped(name, width)).collect();
    for mut group in alike(&short) {
        group.sort_by_key(|place| &long[*place]);
        for (order, place) in group.iter().enumerate() {
            let own: Vec<_> = long[*place].chars().collect();
            let neighbours = [order.wrapping_sub(1), order + 1].map(|order| group.get(order));
            let common = |other: &usize| long[*other].chars().zip(&own).take_while(|(a, b)| a == *b).count();
            let fork = neighbours.into_iter().flatten().map(common).max().unwrap_or(0);
            // The part that differs is shown from the start of its word.
            let before = own[..fork].iter().rev().take(width / 4);
            let word = before.take_while(|c| c.is_alphanumeric() || **c == '#').count();
            let tail: String = own[fork - word..].iter().collect();
            if !tail.is_empty() {
                let room = (width / 2).max(width.saturating_sub(tail.chars().count()));
                let head: String =
                    std::mem::take(&mut heads[*place]).chars().take(room.saturating_sub(1)).collect();
                short[*place] = clipped(&format!("{head}…{tail}"), width);
            }
        }
    }
    for group in alike(&short) {
        for place in group {
            let number = format!(" #{}", place + 1);
            short[place] = clipped(&short[place], width.saturating_sub(number.len())) + &number;
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_function_and_template_arguments() {
        let torch = "void at::native::(anonymous namespace)::each<4, at::native::copy(at::Iter&)::{lambda()#3}\
                     ::operator()() const::{lambda(float)#1}, std::array<char*, 2ul> >(int, at::Iter)";
        assert_eq!(simplified(torch), "each<4,copy,array<char*,2ul>>");
        assert_eq!(simplified("_ZN5aiter6reduceIDF16bLi8EEEvPi.kd"), "reduce<DF16bLi8EEEvPi>");
        assert_eq!(simplified("_Z5scalePfi"), "scale");
        assert_eq!(
            simplified("Cijk_Ailk_Bljk_BBS_BH_Bias_UserArgs_MT64x32_SN"),
            "Cijk_Ailk_Bljk_BBS…MT64x32_SN"
        );
        for odd in ["_Z99short", "_Z", "(((", "_ZN1é"] {
            assert_eq!(simplified(odd), odd);
        }
    }

    #[test]
    fn long_names_show_where_they_differ() {
        let gemm = |tile| format!("Gemm_Ailk_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT{tile}_MI16x16x1_SN_LDSB1");
        let names = [&gemm("64x32"), &gemm("64x96"), "f(float*)", "f(double*)", "g\x1b[2J"];
        let expected =
            ["Gemm_Ailk_Bljk…MT64x32_MI16x1…", "Gemm_Ailk_Bljk…MT64x96_MI16x1…", "f…float*)", "f…double*)"];
        assert_eq!(kernel_names(names, 30), [&expected[..], &[r"g\x1b[2J"]].concat());
    }

    #[test]
    fn any_names_stay_apart_and_within_the_width() {
        let middle = "x".repeat(50);
        let names: Vec<_> = (0..40).map(|n| format!("{middle}<{}>{middle}<{}>(int)", n / 8, n % 8)).collect();
        for width in [8, 20, 43, 200] {
            let short = kernel_names(names.iter().map(String::as_str), width);
            assert!(
                alike(&short).is_empty() && short.iter().all(|name| name.chars().count() <= width),
                "{short:?}"
            );
        }
    }
}
