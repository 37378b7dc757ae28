//! Work that may have to wait. Python steps it on its own thread, and between steps waits for a descriptor, in an event
//! loop or not. Most work is done in its first step.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use pyo3::IntoPyObject;
use pyo3::prelude::*;
use scabbard_runtime::Problem;
use scabbard_runtime::library::Error;
use scabbard_sandbox::Chime;
use tokio::runtime::Handle;

use crate::failure::detached;
use crate::lock;
use crate::run::Call;
use crate::wants::{WANTED, Want};

#[pyclass(frozen, module = "scabbard._native")]
pub(crate) struct Operation {
    work: Mutex<Option<BoxFuture<'static, Result<Outcome, Error>>>>,
    wants: Mutex<VecDeque<Want>>,
    bell: Arc<Bell>,
}

#[derive(IntoPyObject)]
pub(crate) enum Outcome {
    Text(Option<String>),
    Call(Call),
    Output(u8, Vec<u8>, Vec<u8>),
    Descriptor(i32),
    Want(Want),
}

/// It has a descriptor only once somebody waits.
#[derive(Default)]
struct Bell {
    has_rung: AtomicBool,
    descriptor: OnceLock<Chime>,
}

#[pymethods]
impl Operation {
    /// `done` with the outcome; `wait` with a descriptor; or the kind of a callback, with what needs its reply.
    fn step(&self, py: Python) -> PyResult<(&'static str, Outcome)> {
        detached(py, || {
            let (tasks, waker, mut work) = (tasks()?, Waker::from(Arc::clone(&self.bell)), lock(&self.work));
            let _within = tasks.enter();
            loop {
                self.bell.silence();
                // After a panic it is gone.
                let mut going = work.take().ok_or_else(|| Problem::new("the operation has ended"))?;
                let polled = going.as_mut().poll(&mut Context::from_waker(&waker));
                let mut wants = lock(&self.wants);
                wants.extend(WANTED.take());
                if let Poll::Ready(outcome) = polled {
                    return outcome.map(|outcome| ("done", outcome));
                }
                *work = Some(going);
                if let Some(want) = wants.pop_front() {
                    return Ok((want.kind, Outcome::Want(want)));
                }
                let descriptor = self.bell.descriptor()?;
                if !self.bell.has_rung.load(Ordering::SeqCst) {
                    return Ok(("wait", Outcome::Descriptor(descriptor)));
                }
            }
        })
    }

    /// Gives it up, which takes back its ask or kills its command.
    fn close(&self, py: Python) -> PyResult<()> {
        detached(py, || {
            let work = lock(&self.work).take();
            drop(work);
            Ok(())
        })
    }
}

impl Operation {
    pub(crate) fn of(work: impl Future<Output = Result<Outcome, Error>> + Send + 'static) -> Self {
        Self { work: Mutex::new(Some(Box::pin(work))), wants: Mutex::default(), bell: Arc::default() }
    }
}

impl Bell {
    fn silence(&self) {
        self.has_rung.store(false, Ordering::SeqCst);
        let _ = self.descriptor.get().map(Chime::silence);
    }

    fn descriptor(&self) -> Result<i32, Problem> {
        if let Some(descriptor) = self.descriptor.get() {
            return Ok(descriptor.as_raw_fd());
        }
        let new = Chime::new().map_err(cannot_wait)?;
        let descriptor = self.descriptor.get_or_init(|| new).as_raw_fd();
        // Whoever rings either finds the descriptor, or is heard by the check that follows this.
        std::sync::atomic::fence(Ordering::SeqCst);
        Ok(descriptor)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Ordering::SeqCst);
        std::sync::atomic::fence(Ordering::SeqCst);
        let _ = self.descriptor.get().map(Chime::ring);
    }
}

/// The thread that watches sockets and timers for all operations. A forked process needs its own.
fn tasks() -> Result<Handle, Problem> {
    static TASKS: Mutex<Option<(u32, Handle)>> = Mutex::new(None);
    let (mut known, own) = (lock(&TASKS), std::process::id());
    if let Some((_, handle)) = known.as_ref().filter(|(process, _)| *process == own) {
        return Ok(handle.clone());
    }
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_wait)?;
    let (handle, thread) = (tasks.handle().clone(), std::thread::Builder::new().name("scabbard-io".into()));
    thread.spawn(move || tasks.block_on(std::future::pending::<()>())).map_err(cannot_wait)?;
    Ok(known.insert((own, handle)).1.clone())
}

fn cannot_wait(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!("cannot wait for anything: {error}")).hint("raise the limits on open files and threads")
}
