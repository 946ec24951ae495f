//! CSV files that were saved again give the same figures, or a message that names the cause.

use std::fs;

use elf_fixtures::scratch_dir;

use super::fixtures::{json, report};
use crate::support::Ran;

const PLAIN: &str =
    "Kind,Kernel_Name,Start_Timestamp,End_Timestamp\nK,\"f<1, 2>\",1000000,1000250\nK,g,1000300,1000400\n";

#[track_caller]
fn exits(text: impl AsRef<[u8]>, code: i32) -> Ran {
    let dir = scratch_dir();
    let path = dir.path().join("saved.csv");
    fs::write(&path, text).unwrap();
    report(&path).arg("--json").exits(code)
}

#[test]
fn the_usual_changes_change_no_figure() {
    let semicolons = PLAIN.replace(',', ";").replace("1; 2", "1, 2");
    let utf16 = format!("\u{feff}{}", semicolons.replace(';', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace('\n', "\r"),
        PLAIN.trim_end().into(),
        PLAIN.replace(' ', "\u{a0}"),
        format!("sep=;\n{}", semicolons.replace(";1000", ";1.000.")),
        format!("Kernels of Tuesday,,,\n,,,\n{PLAIN},,,\n\n"),
        PLAIN.replace("Kernel_Name", " kernel name ").replace('\n', ",,\n"),
        PLAIN.replace("1000250", "1.000250E+06").replace("1000300", "\"1,000,300.00\""),
    ];
    let expected = exits(PLAIN, 0).json()["processes"][0]["kernels"].clone();
    for text in texts.into_iter().map(String::into_bytes).chain([utf16]) {
        let (found, text) = (exits(&text, 0).json(), String::from_utf8_lossy(&text));
        assert_eq!(found["processes"][0]["kernels"], expected, "{text}");
        assert_eq!(found["processes"][0]["span_ns"], 400, "{text}");
    }
}

#[test]
fn lost_digits_are_named() {
    exits(PLAIN.replace("1000250", "1.70137E+12"), 1).says(&[
        "End_Timestamp in row 2",
        "spreadsheet",
        "fix:",
    ]);
    let rows = "K,g,2094055797316110,2094055797405960\n".repeat(3);
    let header = PLAIN.lines().next().unwrap();
    exits(format!("{header}\n{rows}"), 1).says(&["rounded its times to 15 digits"]);
    exits(format!("{header}\n{}", rows.replace("960", "963")), 0);
}

#[test]
fn a_changed_table_is_named() {
    exits(PLAIN.replace("End_Timestamp", "Finish"), 1).says(&["no column End_Timestamp"]);
    exits(PLAIN.replace('"', ""), 1).says(&["row 2 has 5 cells"]);
    exits(format!("{PLAIN}Total,,,350\n"), 1).says(&["Start_Timestamp in row 4"]);
    exits(format!("{PLAIN}Total,,2000300,2000650\n"), 1).says(&["row 4 has no Kernel_Name"]);
    exits(b"PK\x03\x04 and so on", 1).says(&["save it as CSV"]);
}

#[test]
fn a_file_that_is_cut_anywhere_within_a_row_says_so() {
    let whole = PLAIN.len();
    for length in [0, 9, 30, 46, 52, whole - 19, whole - 9, whole - 3] {
        let ran = exits(&PLAIN[..length], 1);
        assert!(
            ["cut short", "ends within", "no column", "left out"]
                .iter()
                .any(|cause| ran.stderr.contains(cause)),
            "{ran:?}"
        );
    }
    assert_eq!(exits(&PLAIN[..whole - 12], 1).json()["processes"][0]["kernel_count"], 1);
}

#[test]
fn a_quote_that_never_closes_is_refused_early() {
    exits(format!("{PLAIN}K,\"{}", "x".repeat(5 << 20)), 1).says(&["more than 4 MB"]);
}

#[test]
fn the_processes_of_a_converted_file_stay_apart() {
    let dir = scratch_dir();
    let text = "Guid,Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp\na,GPU 0,k,0,5\nb,GPU 3,k,0,7\na,GPU 0,k,5,6\n";
    fs::write(dir.path().join("out_kernel_trace.csv"), text).unwrap();
    let all = json(dir.path());
    assert_eq!([&all["processes"][0]["busy_ns"], &all["processes"][1]["busy_ns"]], [6, 7]);
    assert_eq!(all["processes"][1]["gpus"][0]["index"], 3);
}
