//! What a project's ordinary work needs, found out before the run so that it can be offered when it is first used.

mod forge;
mod ports;

pub(crate) use self::ports::named_ports;
