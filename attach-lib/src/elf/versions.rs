//! The symbol versions that an object defines and needs, read through its dynamic table.

use std::ffi::OsString;

use goblin::elf::symver::VER_FLG_WEAK;
use goblin::elf64::dynamic as tag;

use super::image::LONGEST_NAME;
use super::{ElfError, Image, Source};

const TABLE: &str = "list of symbol versions";
/// glibc and libstdc++ define about fifty each.
const MOST_VERSIONS: u64 = 4096;
const TOO_MANY: ElfError = ElfError::TooMany { what: "symbol versions", limit: MOST_VERSIONS };

/// A version that a dependency must define, or the object does not load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VersionNeed {
    /// The dependency, as `DT_NEEDED` names it.
    pub library: OsString,
    /// The version, such as `GLIBC_2.38`.
    pub version: OsString,
}

fn field<const N: usize>(record: &[u8; N], at: usize) -> u64 {
    u32::from_le_bytes(std::array::from_fn(|i| record[at + i])).into()
}

impl<S: Source> Image<S> {
    /// The versions that the object defines.
    pub fn versions_defined(&self) -> Result<Vec<OsString>, ElfError> {
        let definitions = self.list::<20>(self.pointer(tag::DT_VERDEF, TABLE)?)?;
        let name = |(address, record): &(u64, [u8; 20])| {
            let auxiliary: [u8; 8] = self.entry(address.saturating_add(field(record, 12)), 0, TABLE)?;
            self.string(field(&auxiliary, 0), LONGEST_NAME)
        };
        definitions.iter().map(name).collect()
    }

    /// The versions without which the object does not load.
    pub fn versions_needed(&self) -> Result<Vec<VersionNeed>, ElfError> {
        let (mut needs, mut seen) = (Vec::new(), 0);
        for (address, record) in self.list::<16>(self.pointer(tag::DT_VERNEED, TABLE)?)? {
            let library = self.string(field(&record, 4), LONGEST_NAME)?;
            for (_, version) in self.list::<16>(Some(address.saturating_add(field(&record, 8))))? {
                seen += 1;
                if seen > MOST_VERSIONS {
                    return Err(TOO_MANY);
                }
                if field(&version, 4) & u64::from(VER_FLG_WEAK) == 0 {
                    needs.push(VersionNeed {
                        library: library.clone(),
                        version: self.string(field(&version, 8), LONGEST_NAME)?,
                    });
                }
            }
        }
        Ok(needs)
    }

    /// Follows a list of `N`-byte records, each of which ends in the distance to the next.
    fn list<const N: usize>(&self, mut next: Option<u64>) -> Result<Vec<(u64, [u8; N])>, ElfError> {
        let mut records = Vec::new();
        while let Some(address) = next {
            if records.len() as u64 == MOST_VERSIONS {
                return Err(TOO_MANY);
            }
            let record = self.entry(address, 0, TABLE)?;
            next = Some(field(&record, N - 4))
                .filter(|step| *step != 0)
                .map(|step| address.saturating_add(step));
            records.push((address, record));
        }
        Ok(records)
    }
}
