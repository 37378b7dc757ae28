//! The native part of the Python module `scabbard`. Values cross as JSON, and `python/scabbard` gives them their types.
//!
//! No thread of Scabbard's ever enters the interpreter: Python steps each [`Operation`] itself, with its lock released.

mod agent;
mod failure;
mod operation;
mod run;
mod wants;

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

use crate::operation::Operation;

#[pymodule(name = "_native")]
fn native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Failure", module.py().get_type::<failure::Failure>())?;
    module.add_class::<Operation>()?;
    module.add_class::<wants::Want>()?;
    module.add_class::<run::Run>()?;
    module.add_class::<run::Call>()?;
    module.add_class::<run::Tool>()
}

/// Nothing that these locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
