//! An SQLite database whose schema is not trusted: only the stored values of plain tables are reached.

use std::collections::BTreeSet;

use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, Row};

use super::model::Fault;

const LONGEST_VALUE: i32 = 64 << 20;

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::unreadable(format!("it is damaged or cut short (SQLite says: {error})"))
            }
            _ => Self::unreadable(format!("SQLite says: {error}")),
        }
    }
}

/// A database in which no view, trigger or constraint runs.
pub struct Database<'a> {
    pub connection: &'a Connection,
    /// The names of its tables. Virtual ones are left out.
    pub tables: BTreeSet<String>,
}

impl<'a> Database<'a> {
    /// Switches off all that would run the file's SQL, and lists its tables.
    pub fn new(connection: &'a Connection) -> Result<Self, Fault> {
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        // Otherwise the quoted name of a missing column would be read as a string.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, LONGEST_VALUE)?;
        connection.execute_batch("PRAGMA ignore_check_constraints = ON; PRAGMA temp_store = MEMORY")?;
        let mut list = connection.prepare(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 AND sql LIKE 'CREATE TABLE%'",
        )?;
        let tables = list.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(Self { connection, tables })
    }

    /// The name of a table as it stands in a statement, if there is such a table.
    pub fn table(&self, name: &str) -> Result<Option<String>, Fault> {
        if !self.tables.contains(name) {
            return Ok(None);
        }
        let quoted = format!("\"{}\"", name.replace('"', "\"\""));
        let mut columns = self.connection.prepare(&format!("PRAGMA table_xinfo({quoted})"))?;
        let mut columns = columns.query([])?;
        while let Some(column) = columns.next()? {
            if column.get::<_, i64>("hidden")? != 0 {
                return Err(Fault::unreadable(format!(
                    "its table {name} computes a column, which no rocpd table does"
                )));
            }
        }
        Ok(Some(quoted))
    }

    /// Runs one of our statements, and hands each row to `visit`.
    pub fn each(&self, sql: &str, mut visit: impl FnMut(&Row<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut statement = self.connection.prepare(sql).map_err(|error| match error {
            rusqlite::Error::SqlInputError { msg, .. } => {
                Fault::unreadable(format!("its tables are not those of rocpd's schema 3 ({msg})"))
            }
            other => other.into(),
        })?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}

/// A column's value, if it is an integer.
#[inline(always)]
pub fn integer(row: &Row<'_>, column: usize) -> Option<i64> {
    match row.get_ref(column) {
        Ok(ValueRef::Integer(number)) => Some(number),
        _ => None,
    }
}

/// A column's value if it is text, or else nothing.
pub fn bytes<'a>(row: &'a Row<'_>, column: usize) -> &'a [u8] {
    match row.get_ref(column) {
        Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => bytes,
        _ => &[],
    }
}
