//! The symbol versions that an object defines and needs, read through its dynamic table.

use std::ffi::OsString;

use goblin::elf64::dynamic as tag;
use object::elf::{VER_FLG_WEAK, Verdaux, Verdef, Vernaux, Verneed};
use object::{LittleEndian as LE, Pod, U32};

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

impl<S: Source> Image<S> {
    /// The versions that the object defines.
    pub fn versions_defined(&self) -> Result<Vec<OsString>, ElfError> {
        let name = |(address, definition): &(u64, Verdef<LE>)| {
            let first: Verdaux<LE> = self.record(after(*address, definition.vd_aux))?;
            self.name(first.vda_name)
        };
        self.list(self.pointer(tag::DT_VERDEF, TABLE)?, |it: &Verdef<LE>| it.vd_next)?
            .iter()
            .map(name)
            .collect()
    }

    /// The versions without which the object does not load.
    pub fn versions_needed(&self) -> Result<Vec<VersionNeed>, ElfError> {
        let (mut needs, mut seen) = (Vec::new(), 0);
        for (address, need) in
            self.list(self.pointer(tag::DT_VERNEED, TABLE)?, |it: &Verneed<LE>| it.vn_next)?
        {
            let library = self.name(need.vn_file)?;
            for (_, version) in
                self.list(Some(after(address, need.vn_aux)), |it: &Vernaux<LE>| it.vna_next)?
            {
                seen += 1;
                if seen > MOST_VERSIONS {
                    return Err(TOO_MANY);
                }
                if !version.vna_flags.get(LE).contains(VER_FLG_WEAK) {
                    needs.push(VersionNeed {
                        library: library.clone(),
                        version: self.name(version.vna_name)?,
                    });
                }
            }
        }
        Ok(needs)
    }

    fn name(&self, offset: U32<LE>) -> Result<OsString, ElfError> {
        self.string(offset.get(LE).into(), LONGEST_NAME)
    }

    fn record<T: Pod>(&self, address: u64) -> Result<T, ElfError> {
        let mut bytes = vec![0; size_of::<T>()];
        self.read(address, &mut bytes, TABLE)?;
        object::from_bytes(&bytes).map(|(record, _)| *record).map_err(|()| ElfError::Damaged(TABLE))
    }

    /// Follows a list of records, each of which has the distance to the next.
    fn list<T: Pod>(
        &self,
        mut next: Option<u64>,
        step: fn(&T) -> U32<LE>,
    ) -> Result<Vec<(u64, T)>, ElfError> {
        let mut records = Vec::new();
        while let Some(address) = next {
            if records.len() as u64 == MOST_VERSIONS {
                return Err(TOO_MANY);
            }
            let record = self.record(address)?;
            next = Some(after(address, step(&record))).filter(|next| *next != address);
            records.push((address, record));
        }
        Ok(records)
    }
}

fn after(address: u64, distance: U32<LE>) -> u64 {
    address.saturating_add(distance.get(LE).into())
}
