//! Unpacks and reads third-party skills and servers, and runs none of them. All input is taken to be hostile.

mod ask;
mod files;
mod findings;
mod look_alike;
mod server;
mod skill;

pub use ask::{Ask, AskKind};
pub use files::{Limits, copy_folder, unpack};
pub use findings::{Finding, FindingKind, findings, findings_in, findings_of_file};
pub use look_alike::look_alike;
pub use server::{Input, InputKind, ServerOffer, Source, Start, Way};
pub use skill::{Skill, find_skills};
