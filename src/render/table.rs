//! Columns of text.

use attach_lib::internal::text::clipped;

use crate::console::BOLD;

/// A table. A column that is empty in every row is left out.
pub struct Table<const N: usize> {
    /// The columns' titles.
    pub titles: [&'static str; N],
    /// The cells, already safe to show.
    pub rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    /// The table as lines, each cut to `width` if there is one.
    pub fn render(&self, width: Option<usize>) -> String {
        let widest = |column: usize| {
            self.rows.iter().map(|row| row[column].chars().count()).max().filter(|widest| *widest > 0)
        };
        let columns: Vec<_> = (0..N)
            .filter_map(|column| Some((column, widest(column)?.max(self.titles[column].len()))))
            .collect();
        let line = |cells: [&str; N]| {
            let cell = |(column, width): &(usize, usize)| {
                format!("{:width$}", Some(cells[*column]).filter(|cell| !cell.is_empty()).unwrap_or("-"))
            };
            clipped(
                columns.iter().map(cell).collect::<Vec<_>>().join("  ").trim_end(),
                width.unwrap_or(usize::MAX),
            )
        };
        let rows = self.rows.iter().map(|row| line(row.each_ref().map(String::as_str)) + "\n");
        format!("{BOLD}{}{BOLD:#}\n{}", line(self.titles), rows.collect::<String>())
    }
}
