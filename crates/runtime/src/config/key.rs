//! The name of each setting, and what follows from that alone.

use scabbard_core::policy::APPROVER;

use super::flow::parse_autonomy;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "each variant spells its flag")]
pub(super) enum Key {
    Read,
    Write,
    Hide,
    Allow,
    Trust,
    AllowPrivate,
    Secret,
    Resolve,
    Forward,
    Publish,
    Env,
    Timeout,
    MaxMemory,
    MaxProcs,
    MaxUpload,
    Policy,
    Agent,
    Pack,
    Sandbox,
    Task,
    Plan,
    Grant,
    Untrusted,
    Autonomy,
    Observe,
    Ask,
    AskTimeout,
    Notify,
    Webhook,
    FailOnRefusal,
    Report,
    NoUndo,
    UndoMaxSize,
    UndoMaxFile,
    UndoSkip,
    FileLabels,
    Guard,
    Detector,
    Model,
    ModelUrl,
    ModelApi,
    ModelKey,
    ModelTimeout,
}

impl Key {
    pub(super) fn flag(self) -> String {
        let dashed =
            |(place, c): (usize, char)| (place > 0 && c.is_ascii_uppercase()).then_some('-').into_iter().chain([c]);
        format!("{self:?}").chars().enumerate().flat_map(dashed).collect::<String>().to_ascii_lowercase()
    }

    /// Whether it is about what a sandbox sees and may use, and not about the run.
    pub(super) fn shapes_a_sandbox(self) -> bool {
        use Key::{Allow, AllowPrivate, Env, Forward, Hide, MaxMemory, MaxProcs, Publish, Read, Secret, Trust, Write};
        matches!(
            self,
            Read | Write
                | Hide
                | Allow
                | Trust
                | AllowPrivate
                | Secret
                | Forward
                | Publish
                | Env
                | MaxMemory
                | MaxProcs
        )
    }

    pub(super) fn only_narrows(self, value: &str) -> bool {
        match self {
            Self::Hide | Self::Timeout | Self::MaxMemory | Self::MaxProcs | Self::MaxUpload => true,
            Self::Pack | Self::Untrusted | Self::FailOnRefusal | Self::FileLabels => true,
            Self::Autonomy => parse_autonomy(value).is_ok_and(|level| level <= APPROVER),
            Self::Sandbox => value == "namespaces",
            Self::Ask => value == "deny",
            Self::Guard => value.parse().is_ok_and(|guard: scabbard_guard::Guard| !guard.needs_model()),
            _ => false,
        }
    }
}
