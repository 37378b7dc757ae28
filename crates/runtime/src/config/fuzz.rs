//! Mutated config and plan files.

use scabbard_core::policy::APPROVER;
use scabbard_fuzz::{Target, assert_readable};
use toml::Value;

use super::*;

/// A home, with a workspace that holds the files which the seeds name.
fn scene() -> (tempfile::TempDir, User, Place) {
    let home = tempfile::tempdir().unwrap();
    let workspace = home.path().canonicalize().unwrap().join("site");
    std::fs::create_dir_all(workspace.join("notes")).unwrap();
    for (name, text) in
        [("rules.cedar", ""), ("plan.toml", "grant = ['read a.test']"), ("mail.json", r#"{"server": {"name": "m"}}"#)]
    {
        std::fs::write(workspace.join(name), text).unwrap();
    }
    let user = User::at(workspace.parent().unwrap());
    (home, user, Place { folder: workspace.clone(), workspace, repository: None })
}

/// Applying a file reads what it names, which must be the test's own.
fn may_lead_outside(value: &Value) -> bool {
    match value {
        Value::String(text) => text.starts_with('/') || text.contains(".."),
        Value::Array(items) => items.iter().any(may_lead_outside),
        Value::Table(table) => table.values().any(may_lead_outside),
        _ => false,
    }
}

fn assert_no_wider(settings: &Settings) {
    let Settings { listing, flow, guarding, .. } = settings;
    assert!(settings.read.is_empty() && settings.write.is_empty() && settings.publish.is_empty());
    assert!(settings.pass.is_empty() && settings.set.is_empty() && settings.secrets.is_empty());
    assert!(listing.allow.is_empty() && listing.trust.is_empty() && listing.private.is_empty());
    assert!(listing.forward.is_empty() && settings.resolve.is_empty() && settings.agent.is_none());
    assert!(settings.servers.is_empty() && settings.own_tools.is_empty() && settings.supply.publishers.is_empty());
    assert!(!settings.quiet && !settings.no_undo && settings.undo.skip.is_empty());
    assert!(flow.task.is_none() && flow.plan.0.is_empty() && !flow.observe && flow.autonomy() <= APPROVER);
    assert!(flow.notify.is_none() && flow.webhook.is_none() && flow.report.is_none());
    assert!(flow.ask.is_none_or(|ask| ask == Asking::Deny));
    assert!(guarding.detector.is_none() && guarding.url.is_none() && guarding.key.is_none());
}

#[test]
fn config_files() {
    let (_home, user, place) = scene();
    let path = place.workspace.join(FILE_NAME);
    Target::new("config", 2000).run_text(|text| {
        let Ok(file) = ConfigFile::parse(&path, text).inspect_err(assert_readable) else { return false };
        let with_returns = text.replace("\r\n", "\n").replace('\n', "\r\n");
        assert!(ConfigFile::parse(&path, &with_returns).is_ok());
        if may_lead_outside(&toml::from_str(text).unwrap()) {
            return true;
        }
        for trusted in [false, true] {
            let mut settings = Settings::default();
            drop(file.apply(&mut settings, &user, &place, trusted).inspect_err(assert_readable));
            // Whoever trusts a file is shown its widenings, and nothing else.
            if !trusted || file.widenings().is_empty() {
                assert_no_wider(&settings);
            }
        }
        true
    });
}

#[test]
fn plan_files() {
    let (_home, _, place) = scene();
    let path = place.workspace.join("plan.toml");
    Target::new("plan-files", 2000).run(|bytes| {
        std::fs::write(&path, bytes).unwrap();
        let Ok((_, steps)) = read_plan(&path, &place).inspect_err(assert_readable) else { return false };
        for step in steps {
            assert_eq!(step.to_string().parse().as_ref(), Ok(&step), "as {step}");
        }
        true
    });
}
