//! What a run says and leaves out when its sandbox is Landlock's, which can cover nothing in a writable folder.

use std::path::PathBuf;

use scabbard_core::Problem;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::{Kind, Sandbox};

use crate::config::Settings;

/// The ledger's note of it.
pub(crate) const NOTED: (&str, &str) = ("run.sandbox", "landlock");
pub(crate) const LIMITS: &str = "it cannot mask, hide or write-protect a file in the workspace, keep its ports from \
    this machine's other programs, or hold a nested run";

/// Returns the line that tells of the weaker kind, if the sandbox is that.
pub(crate) fn settle(sandbox: &mut Sandbox, wanted: Option<Kind>) -> Result<Option<String>, Problem> {
    sandbox.settle(wanted).map_err(|problem| match wanted {
        Some(Kind::Namespaces) => problem
            .within("the settings allow no weaker sandbox than namespaces")
            .hint("`scabbard doctor` prints the fix"),
        _ => problem,
    })?;
    let why = if wanted.is_none() { "this machine restricts user namespaces, so " } else { "" };
    Ok(sandbox.control().stage().map(|_| format!("{why}the sandbox is Landlock: {LIMITS}")))
}

/// Nothing with more rights than the run may start from code that the run can change, if only for a moment.
pub(crate) fn leave_out_servers(settings: &mut Settings, writable: &[PathBuf]) {
    let is_open =
        |path: &PathBuf| trace(path).steps.iter().any(|step| writable.iter().any(|root| step.starts_with(root)));
    for (name, _) in settings.servers.extract_if(.., |_, server| server.sandbox.code.iter().any(is_open)) {
        settings.notices.push(format!(
            "left out the server {name}, whose code the run could change; move that out of the workspace"
        ));
    }
}
