//! The table of routes, the limits on callers, and the forms of an answer.

mod limits;
mod reply;
mod routes;

pub(crate) use self::limits::Limits;
pub(crate) use self::reply::{Answer, Failure, Reply, aside, content, json, stream};
pub(crate) use self::routes::{Needs, Route, Routes};
