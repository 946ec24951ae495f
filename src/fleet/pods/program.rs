//! This program's files, to be run in an image that may have another C library or none.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use crate::args::AS_NODE;

pub struct Program {
    /// Each file's name and content.
    pub files: Vec<(String, Vec<u8>)>,
    /// The shell's words that start it as a node, from the directory `$here`.
    pub command: String,
}

impl Program {
    /// Reads it, and if it is linked dynamically its loader and libraries too.
    pub fn read() -> io::Result<Self> {
        let mut files = vec![("rocattach".to_owned(), fs::read("/proc/self/exe")?)];
        let mut command = format!(r#""$here/rocattach" {AS_NODE}"#);
        let maps = String::from_utf8_lossy(&fs::read("/proc/self/maps")?).into_owned();
        let is_loader = |path: &&str| path.rsplit('/').next().is_some_and(|name| name.starts_with("ld-"));
        if let Some(loader) = maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).find(is_loader) {
            let mut list = Command::new(loader);
            let listing =
                list.arg("--list").arg(std::env::current_exe()?).env_remove("LD_PRELOAD").output()?;
            for line in String::from_utf8_lossy(&listing.stdout).lines() {
                if let Some((name, rest)) = line.trim().split_once(" => ")
                    && let Some((path, _)) = rest.rsplit_once(" (")
                    && !name.contains('/')
                {
                    files.push((name.into(), fs::read(Path::new(path))?));
                }
            }
            files.push(("loader".into(), fs::read(loader)?));
            command.insert_str(0, r#""$here/loader" --library-path "$here" "#);
        }
        Ok(Self { files, command })
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, content)| content.len() as u64).sum()
    }
}
