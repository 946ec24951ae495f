//! Cleans a rocpd database. Only the pages that change are written, so a large one takes no longer than a small one.

use std::fs::File;
use std::os::unix::fs::FileExt;

use attach_lib::internal::without_arguments;
use rusqlite::Connection;

use super::super::database::{Database, bytes, integer};
use super::super::environment::Environment;
use super::super::model::{Fault, MOST_PROCESSES};
use super::super::rocpd::suffixes;

/// In a file up to this size, or of unknown history, the unused parts of all pages are wiped too.
const ALWAYS_SEARCHED: u64 = 16 << 20;

/// Cleans the database that is open both as `connection` and as `file`. `is_fresh` says that the tool has just
/// written it, and so has moved no row.
pub fn clean(connection: &Connection, file: &File, is_fresh: bool) -> Result<(), Fault> {
    let database = Database::new(connection)?;
    let tables =
        suffixes(&database)?.into_iter().map(|suffix| database.table(&format!("rocpd_info_process{suffix}")));
    let tables = tables.collect::<Result<Vec<_>, _>>()?;
    let is_searched = !is_fresh || file.metadata()?.len() <= ALWAYS_SEARCHED;
    // In a damaged file, what passes for unused may be rows.
    if is_searched
        && connection.pragma_query_value(None, "quick_check", |row| row.get::<_, String>(0))? != "ok"
    {
        return Err(Fault::unreadable("it is damaged"));
    }
    // The changes are written together at the commit, within microseconds.
    connection.execute_batch(
        "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; BEGIN",
    )?;
    for table in tables.into_iter().flatten() {
        replace_rows(&database, &table)?;
    }
    connection.execute_batch("COMMIT")?;

    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let pages = Pages { file, size: pragma("page_size")? as usize, count: pragma("page_count")? };
    pages.wipe_free_ones()?;
    if is_searched {
        connection.execute_batch("CREATE VIRTUAL TABLE temp.pages USING dbstat(main)")?;
        database.each("SELECT pageno, pagetype, unused FROM temp.pages", |row| {
            let [number, unused] = [0, 2].map(|column| integer(row, column).unwrap_or(0));
            pages.wipe_unused(number as u32, (bytes(row, 1) == b"overflow").then_some(unused as usize))
        })?;
    }
    Ok(file.set_len(u64::from(pages.count) * pages.size as u64)?)
}

/// Empties a table of processes, which wipes all its pages, and fills it again with clean rows.
fn replace_rows(database: &Database<'_>, table: &str) -> Result<(), Fault> {
    let (connection, mut rows) = (database.connection, Vec::new());
    connection.execute_batch(&format!("CREATE TEMP TABLE kept AS SELECT * FROM main.{table}"))?;
    database.each("SELECT rowid, command, environment FROM temp.kept", |row| {
        let words = Vec::from_iter(String::from_utf8_lossy(bytes(row, 1)).split(' ').map(String::from));
        rows.push((
            integer(row, 0),
            without_arguments(&words).join(" "),
            Environment::parse(bytes(row, 2)).kept(),
        ));
        if rows.len() > MOST_PROCESSES { Err(Fault::too_many_processes()) } else { Ok(()) }
    })?;
    for row in rows {
        connection.execute(
            "UPDATE temp.kept SET command = nullif(?2, ''), environment = ?3 WHERE rowid = ?1",
            row,
        )?;
    }
    let refill = format!(
        "DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM temp.kept; DROP TABLE temp.kept"
    );
    Ok(connection.execute_batch(&refill)?)
}

/// The pages of a database, as SQLite's file format has them. They count from 1.
struct Pages<'a> {
    file: &'a File,
    size: usize,
    count: u32,
}

/// The big-endian number of `length` bytes at a place, or 0 past the page's end.
fn number(page: &[u8], at: usize, length: usize) -> usize {
    page.get(at..at + length).unwrap_or_default().iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

fn wipe(page: &mut [u8], start: usize, end: usize) {
    let end = end.min(page.len());
    page.get_mut(start..end).unwrap_or_default().fill(0);
}

impl Pages<'_> {
    /// Reads a page, and writes it back if `edit` changes it.
    fn edit<T>(&self, number: u32, edit: impl FnOnce(&mut [u8]) -> T) -> Result<T, Fault> {
        if !(1..=self.count).contains(&number) {
            return Err(Fault::unreadable("it is damaged"));
        }
        let (mut page, position) = (vec![0; self.size], u64::from(number - 1) * self.size as u64);
        self.file.read_exact_at(&mut page, position)?;
        let before = page.clone();
        let result = edit(&mut page);
        if page != before {
            self.file.write_all_at(&page, position)?;
        }
        Ok(result)
    }

    /// Each trunk of the list of free pages has the next trunk, a count, and that many free pages.
    fn wipe_free_ones(&self) -> Result<(), Fault> {
        let mut trunk = self.edit(1, |header| number(header, 32, 4))?;
        for _ in 0..self.count {
            if trunk == 0 {
                return Ok(());
            }
            let leaves;
            (trunk, leaves) = self.edit(trunk as u32, |page| {
                let end = (8 + 4 * number(page, 4, 4)).min(page.len());
                wipe(page, end, usize::MAX);
                (number(page, 0, 4), Vec::from_iter((8..end).step_by(4).map(|at| number(page, at, 4))))
            })?;
            leaves.into_iter().try_for_each(|leaf| self.edit(leaf as u32, |page| page.fill(0)))?;
        }
        Err(Fault::unreadable("it is damaged"))
    }

    /// Wipes the `tail` of an overflow page, or else the gap and the free blocks of a tree's page.
    fn wipe_unused(&self, page_number: u32, tail: Option<usize>) -> Result<(), Fault> {
        self.edit(page_number, |page| {
            if let Some(tail) = tail {
                return wipe(page, page.len().saturating_sub(tail), usize::MAX);
            }
            let header = if page_number == 1 { 100 } else { 0 };
            let cells = header + if page[header] & 8 == 0 { 12 } else { 8 };
            let content = (number(page, header + 5, 2) + 0xffff) % 0x10000 + 1;
            wipe(page, cells + 2 * number(page, header + 3, 2), content);
            let (mut previous, mut block) = (0, number(page, header + 1, 2));
            while block > previous {
                wipe(page, block + 4, block + number(page, block + 2, 2));
                (previous, block) = (block, number(page, block, 2));
            }
        })
    }
}
