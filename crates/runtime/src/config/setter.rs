//! Applies each setting, the same way from a flag and from a file.

use std::path::Path;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::host::parse_port;
use scabbard_core::plan::parse_duration;
use scabbard_core::policy::Layer;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::workspace::has_guarded_name;

use super::flow::{parse_asking, parse_autonomy, parse_command};
use super::key::Key;
use super::settings::{SecretSetting, Settings, Source};
use super::values::{
    LARGEST_FILE, hide_pattern, input, parse_kind, parse_secret, resolution, shareable, size, variable_name,
};
use super::{packs, parse_grant, read_plan};
use crate::place::Place;
use crate::user::{User, read_text};

/// Applies the values of one layer.
pub(super) struct Setter<'a> {
    pub settings: &'a mut Settings,
    pub user: &'a User,
    pub place: &'a Place,
    /// What relative paths start from.
    pub base: &'a Path,
    /// An untrusted layer can only narrow.
    pub trusted: bool,
}

impl Setter<'_> {
    pub(super) fn set(&mut self, key: Key, value: &Path) -> Result<(), Problem> {
        let text = &*value.to_string_lossy();
        if !self.trusted && !key.only_narrows(text) && key != Key::Policy {
            return Ok(());
        }
        let (path, trusted) = (self.user.resolve(value, self.base), self.trusted);
        let settings = &mut *self.settings;
        match key {
            Key::Read => settings.read.push(shareable(self.user, path)?),
            // Naming a guarded file that is still to be made lets the run make it.
            Key::Write if trace(&path).end.strip_prefix(&self.place.workspace).is_ok_and(has_guarded_name) => {
                settings.write.push(path)
            }
            Key::Write => settings.write.push(shareable(self.user, path)?),
            Key::Hide => settings.hide.push(hide_pattern(text, self.user, self.base, &self.place.workspace)?),
            Key::Allow => settings.listing.allow.push(text.parse()?),
            Key::Trust => settings.listing.trust.push(text.parse()?),
            Key::AllowPrivate => {
                settings.listing.private.push(text.parse()?);
                settings.listing.allow.push(text.parse()?);
            }
            Key::Secret => add_secret(settings, text)?,
            Key::Resolve => settings.resolve.push(resolution(text)?),
            Key::Forward => add_once(&mut settings.listing.forward, parse_port(text)?),
            Key::Publish => add_once(&mut settings.publish, parse_port(text)?),
            Key::Env => match text.split_once('=') {
                Some((name, value)) => settings.set.push((variable_name(name)?, value.into())),
                None => settings.pass.push(variable_name(&text.replace('*', "_")).map(|_| text.into())?),
            },
            Key::Timeout => limit(&mut settings.limits.time, parse_duration(text)?, trusted),
            Key::MaxMemory => limit(&mut settings.limits.memory, size(text, 1 << 20)?, trusted),
            Key::MaxUpload => limit(&mut settings.max_upload, size(text, 0)?, trusted),
            Key::MaxProcs => {
                let bad = || {
                    Problem::new(format!("`{text}` is not a number of processes")).hint("give a whole number from 1 up")
                };
                limit(
                    &mut settings.limits.tasks,
                    text.parse().ok().filter(|count| *count > 0).ok_or_else(bad)?,
                    trusted,
                );
            }
            Key::Policy if !trusted && !trace(&path).end.starts_with(&self.place.workspace) => {}
            Key::Policy => {
                let unreadable = |error| Problem::io("read", &path, error).hint("name a file of Cedar rules");
                let rules = read_text(&path, LARGEST_FILE).map_err(unreadable)?;
                settings.policies.push(Layer::new(text, rules, trusted));
                settings.fixed.push(path);
            }
            Key::Agent => settings.agent = Some(text.into()),
            Key::Pack => packs::apply(text, self)?,
            Key::Sandbox => settings.kind = parse_kind(text)?,
            Key::Task => settings.flow.task = Some(text.into()),
            Key::Plan => {
                let (task, steps) = read_plan(&path, self.place)?;
                settings.flow.task = task.or(settings.flow.task.take());
                settings.flow.plan.0.extend(steps);
                settings.fixed.push(path);
            }
            Key::Grant => settings.flow.plan.0.extend(parse_grant(text, self.place)?),
            Key::Untrusted => settings.flow.untrusted.push(input(text, &path, &self.place.workspace)?),
            Key::Autonomy => {
                let most = if trusted { u8::MAX } else { settings.flow.autonomy() };
                settings.flow.autonomy = Some(parse_autonomy(text)?.min(most));
            }
            Key::Observe => settings.flow.observe = true,
            Key::Ask => settings.flow.ask = Some(parse_asking(text)?),
            Key::AskTimeout => settings.flow.ask_timeout = Some(parse_duration(text)?),
            Key::Notify => settings.flow.notify = Some(parse_command(text)?),
            Key::Webhook => settings.flow.webhook = Some(text.into()),
            Key::FailOnRefusal => settings.flow.fail_on_refusal = true,
            Key::Report => settings.flow.report = Some(path),
            Key::NoUndo => settings.no_undo = true,
            Key::UndoMaxSize => settings.undo.max_size = size(text, 1 << 10)?,
            Key::UndoMaxFile => settings.undo.max_file = size(text, 1 << 10)?,
            Key::UndoSkip => settings.undo.skip.push(hide_pattern(text, self.user, self.base, &self.place.workspace)?),
            Key::FileLabels => settings.file_labels = true,
            Key::Guard => settings.guarding.add(text)?,
            Key::Detector => settings.guarding.detector = Some(text.parse()?),
            Key::Model => settings.guarding.set_model(text)?,
            Key::ModelUrl => settings.guarding.set_url(text)?,
            Key::ModelApi => settings.guarding.set_api(text)?,
            Key::ModelKey => settings.guarding.set_key(text)?,
            Key::ModelTimeout => settings.guarding.timeout = Some(parse_duration(text)?),
        }
        Ok(())
    }
}

fn add_secret(settings: &mut Settings, text: &str) -> Result<(), Problem> {
    let (name, host) = parse_secret(text)?;
    let fresh = || SecretSetting {
        hosts: Vec::new(),
        source: Source::Variable(name.clone()),
        place: scabbard_egress::Place::Usual,
        locate: Arc::new(|problem| problem.within("--secret")),
    };
    settings.secrets.entry(name.clone()).or_insert_with(fresh).hosts.push(host);
    Ok(())
}

fn limit<T: Ord + Copy>(current: &mut Option<T>, new: T, may_raise: bool) {
    *current = Some(current.filter(|_| !may_raise).map_or(new, |old| old.min(new)));
}

fn add_once(ports: &mut Vec<u16>, port: u16) {
    ports.extend(Some(port).filter(|port| !ports.contains(port)));
}
