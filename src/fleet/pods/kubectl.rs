//! Runs `kubectl`, and names what the cluster refuses.

use std::io::{self, Read, Write};
use std::process::Command;
use std::time::Duration;

use attach_lib::internal::text::{clipped, quoted};
use attach_lib::{Cause, Problem};
use serde::de::DeserializeOwned;

use crate::fleet::link::{Link, Pipes};
use crate::interrupts::Interrupts;

const LONGEST_CALL: Duration = Duration::from_secs(120);
const LONGEST_ANSWER: u64 = 1 << 30;

pub struct Kubectl<'a> {
    pub context: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub interrupts: &'a Interrupts,
}

impl Kubectl<'_> {
    pub fn start(&self, arguments: &[&str]) -> Result<(Link, Pipes), Problem> {
        let mut command = Command::new("kubectl");
        command.args(self.context.map(|context| format!("--context={context}")));
        command.args(self.namespace.map(|namespace| format!("--namespace={namespace}")));
        Link::start(command.args(arguments)).map_err(|error| {
            let problem = Problem::new(Cause::System, format!("cannot run kubectl: {error}"));
            match error.kind() {
                io::ErrorKind::NotFound => problem.fix("install kubectl, or add its directory to PATH."),
                _ => problem,
            }
        })
    }

    /// Gets objects. `what` that is for follows "cannot".
    pub fn get<T: DeserializeOwned>(&self, what: &str, arguments: &[&str]) -> Result<T, Problem> {
        let output = self.call(what, &[&["get"], arguments, &["--output=json"]].concat(), "")?;
        serde_json::from_slice(&output).map_err(|error| {
            Problem::new(Cause::System, format!("cannot {what}: what kubectl printed is not its JSON"))
                .detail(format!("It begins with: {}", clipped(String::from_utf8_lossy(&output).trim(), 100)))
                .detail(format!("Reason: {error}."))
                .fix("if kubectl is a wrapper, make it print its own lines to stderr.")
        })
    }

    /// Runs it with `input`, and gives what it prints.
    pub fn call(&self, what: &str, arguments: &[&str], input: &str) -> Result<Vec<u8>, Problem> {
        let (link, Pipes { mut to, from }) = self.start(arguments)?;
        let mut output = Vec::new();
        link.bounded(LONGEST_CALL, self.interrupts, || {
            // If either fails, so has kubectl, or what it printed does not parse.
            let _ = to.write_all(input.as_bytes());
            drop(to);
            let _ = from.take(LONGEST_ANSWER).read_to_end(&mut output);
        });
        link.end().map_err(|complaints| self.explain(what, complaints))?;
        Ok(output)
    }

    /// The problem behind its complaints. It has no other way to tell one from another.
    pub fn explain(&self, what: &str, complaints: Vec<String>) -> Problem {
        if self.interrupts.must_finish() {
            return Problem::new(Cause::Abandoned, "interrupted before the attach");
        }
        let said = complaints.join(" ");
        let after = |start: &str, end: char| Some(said.split_once(start)?.1.split_once(end)?.0);
        if let (Some(user), Some(verb), Some(resource), Some(namespace)) = (
            after("User \"", '"'),
            after("\" cannot ", ' '),
            after(" resource \"", '"'),
            after(" in the namespace \"", '"'),
        ) {
            // kubectl asks for a WebSocket with `get`, and falls back to `create`.
            let verbs = if resource == "pods/exec" { "get,create" } else { verb };
            let role = quoted(format!("rocattach-{verb}-{}", resource.replace('/', "-")));
            let message =
                format!("cannot {what}: RBAC does not let {user} {verb} {resource} in namespace {namespace}");
            let [user, verb, resource, namespace] = [user, verbs, resource, namespace].map(quoted);
            return Problem::new(Cause::Permission, message).fix(format!(
                "have an administrator run `kubectl -n {namespace} create role {role} --verb={verb} \
                 --resource={resource}` and `kubectl -n {namespace} create rolebinding {role}-{user} \
                 --role={role} --user={user}`."
            ));
        }
        if let Some(level) = after("violates PodSecurity \"", ':')
            && said.contains("orbidden")
        {
            let lower = if level == "restricted" { "baseline" } else { "privileged" };
            let message = format!("cannot {what}: PodSecurity `{level}` rejects it");
            return Problem::new(Cause::Permission, message)
                .detail("It judges the whole pod again, which may be older than the policy.")
                .details(complaints.into_iter().filter(|line| line.contains("orbidden")))
                .fix(format!(
                    "for the first capture, have an administrator run `kubectl label --overwrite namespace {} \
                     pod-security.kubernetes.io/enforce={lower}`.",
                    quoted(self.namespace.unwrap_or_default())
                ));
        }
        let (cause, fix) = if said.contains("(NotFound)") {
            (
                Cause::NotFound,
                "`kubectl get pods --all-namespaces` shows the pods; give one as NAMESPACE/NAME.",
            )
        } else if said.contains("unknown flag") {
            (Cause::System, "use kubectl 1.31 or later.")
        } else {
            (Cause::System, "see that `kubectl get pods` works, with the same context and namespace.")
        };
        Problem::new(cause, format!("cannot {what}")).details(complaints).fix(fix)
    }
}
