//! What is taken, and what is kept, of the job's environment that a file holds.

use std::collections::BTreeMap;

use attach_lib::internal::RANK_VARIABLES;
use serde_json::Value;

const MOST_SECRETS: usize = 100;

/// A job's variables.
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// The variables of a JSON object. One that is broken is searched for pairs of strings.
    pub fn parse(json: &[u8]) -> Self {
        let mut variables = BTreeMap::new();
        if let Ok(object) = serde_json::from_slice::<BTreeMap<String, Value>>(json) {
            for (name, value) in object {
                variables.insert(name, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            }
            return Self(variables);
        }
        let text = String::from_utf8_lossy(json);
        let pieces: Vec<_> = text.split('"').collect();
        for pair in pieces.windows(3) {
            if pair[1].trim() == ":" {
                variables.insert(pair[0].to_owned(), pair[2].to_owned());
            }
        }
        Self(variables)
    }

    /// The process's rank.
    pub fn rank(&self) -> Option<u32> {
        RANK_VARIABLES.iter().find_map(|name| self.0.get(*name)?.trim().parse().ok())
    }

    /// The rank, and those settings of ROCm and its libraries that cannot be secrets, as a JSON object.
    pub fn kept(&self) -> String {
        const OWNERS: [&str; 11] = [
            "ROCM",
            "ROCR",
            "ROCP",
            "ROCPROF",
            "ROCPROFILER",
            "ROCPROFSYS",
            "ROCTX",
            "HIP",
            "HSA",
            "RCCL",
            "NCCL",
        ];
        const SIGNS: [&str; 8] = ["TOKEN", "SECRET", "PASS", "KEY", "CRED", "AUTH", "PRIVATE", "CERT"];
        let is_kept = |(name, value): &(&String, &String)| {
            let is_setting = name.split_once('_').is_some_and(|(owner, _)| OWNERS.contains(&owner));
            let is_rank = RANK_VARIABLES.contains(&name.as_str()) || *name == "LOCAL_RANK";
            let looks_secret =
                SIGNS.iter().any(|sign| name.to_ascii_uppercase().contains(sign)) || is_secret(name, value);
            (is_rank && value.trim().parse::<u32>().is_ok()) || (is_setting && !looks_secret)
        };
        Value::from_iter(self.0.iter().filter(is_kept).map(|(name, value)| (name.clone(), value.clone())))
            .to_string()
    }

    /// The names of the variables that look like secrets.
    pub fn secrets(&self) -> Vec<String> {
        let secret = self.0.iter().filter(|(name, value)| is_secret(name, value));
        secret.map(|(name, _)| attach_lib::internal::text::clipped(name, 80)).take(MOST_SECRETS).collect()
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    const ENDINGS: [&str; 9] = [
        "TOKEN",
        "SECRET",
        "SECRETS",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "APIKEY",
        "CREDENTIAL",
        "CREDENTIALS",
    ];
    const WORDS: [&str; 7] = ["KEY", "PASS", "PAT", "AUTH", "AUTHORIZATION", "JWT", "COOKIE"];
    let has_password = |address: &str| {
        let authority = address.split('/').next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    };
    if value.split("://").skip(1).any(has_password) {
        return true;
    }
    let name = name.to_ascii_uppercase();
    // A switch or a count is no secret, nor the place of one, nor the key that Python's images name.
    let is_plain = value.len() < 4 || ["true", "false"].contains(&value.to_ascii_lowercase().as_str());
    let is_place = ["_FILE", "_PATH", "_DIR", "_SOCK"].iter().any(|ending| name.ends_with(ending));
    if is_plain || is_place || name == "GPG_KEY" {
        return false;
    }
    name.split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_settings() {
        let json = br#"{"HF_TOKEN": "hf_abcdef", "PGPASSWORD": "hunter2", "wandb_api_key": "0123abcd",
            "https_proxy": "http://me:word@proxy:3128/", "INDEX": "https://example.org:80/a@b",
            "TOKENIZERS_PARALLELISM": "true", "MAX_NUM_BATCHED_TOKENS": "8192", "EMPTY_TOKEN": "",
            "SSH_AUTH_SOCK": "/run/agent", "HF_TOKEN_PATH": "/run/token", "GPG_KEY": "A035C8C1", "PATH": "/bin"}"#;
        assert_eq!(
            Environment::parse(json).secrets(),
            ["HF_TOKEN", "PGPASSWORD", "https_proxy", "wandb_api_key"]
        );
    }

    #[test]
    fn broken_json_still_gives_up_its_rank_and_secrets() {
        let environment =
            Environment::parse(br#"{"PS1": "\u "x", "SLURM_PROCID":"0", "RANK": "5", "A_KEY": "abcde"#);
        assert_eq!((environment.rank(), environment.secrets()), (Some(5), vec!["A_KEY".into()]));
    }
}
