//! The arguments that point at Kubernetes pods.

use attach_lib::internal::text::quoted;
use clap::{ArgGroup, Args};

use super::values::{PROCESSES, named};

#[derive(Clone, Debug, Default, Args)]
#[command(group(ArgGroup::new("pods").args(["pod", "labels"])))]
pub struct PodArgs {
    /// A Kubernetes pod, through kubectl.
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = pod, help_heading = PROCESSES)]
    pub pod: Option<String>,
    /// The Kubernetes pods that have these labels, as in app=vllm.
    #[arg(long = "selector", value_name = "LABELS", value_parser = named, help_heading = PROCESSES)]
    #[arg(hide_short_help = true)]
    pub labels: Option<String>,
    /// The pods' namespace [default: kubectl's]
    #[arg(short, long, value_name = "NAME", value_parser = named, requires = "pods", help_heading = PROCESSES)]
    #[arg(hide_short_help = true)]
    pub namespace: Option<String>,
    /// kubectl's context [default: its current one]
    #[arg(long, value_name = "NAME", value_parser = named, requires = "pods", help_heading = PROCESSES)]
    #[arg(hide_short_help = true)]
    pub context: Option<String>,
    /// The image of the ephemeral container for a pod that has no shell [default: busybox]
    #[arg(long, value_name = "IMAGE", value_parser = named, requires = "pods", help_heading = PROCESSES)]
    #[arg(hide_short_help = true)]
    pub image: Option<String>,
}

/// A pod's name, perhaps after its namespace. `kubectl get -o name` writes `pod/` before it.
fn pod(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let text = text.strip_prefix("pod/").or(text.strip_prefix("pods/")).unwrap_or(&text);
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    if text.splitn(2, '/').all(is_name) {
        return Ok(text.into());
    }
    Err("name one pod, as in vllm-0 or serving/vllm-0; --selector takes labels, and several pods".into())
}

impl PodArgs {
    /// Whether pods are meant.
    pub fn are_given(&self) -> bool {
        self.pod.is_some() || self.labels.is_some()
    }

    /// The arguments that point at the same pods again.
    pub fn selector(&self) -> Option<String> {
        let all = [
            ("context", &self.context),
            ("namespace", &self.namespace),
            ("pod", &self.pod),
            ("selector", &self.labels),
            ("image", &self.image),
        ];
        let words =
            all.iter().filter_map(|(flag, value)| Some(format!("--{flag} {}", quoted(value.as_ref()?))));
        self.are_given().then(|| words.collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_read_as_typed() {
        for (text, name) in
            [(" VLLM-0\r\n", "vllm-0"), ("pod/vllm-0", "vllm-0"), ("serving/vllm-0/", "serving/vllm-0")]
        {
            assert_eq!(pod(text).unwrap(), name);
        }
        for text in ["", "app=vllm", "a,b", "-a", "a/-b", "a/b/c", "/a"] {
            assert!(pod(text).is_err(), "{text}");
        }
    }
}
