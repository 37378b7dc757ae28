//! The supervisor's end for the programs in its sandbox. Whatever they send is hostile.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use scabbard_monitor::{Monitor, Refusal};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use super::Error;
use super::exchange::Exchange;
use super::host::Host;
use super::order::{LARGEST_MESSAGE, Order, Reply};
use crate::frames::{receive_bytes, send};
use crate::tools::Toolbox;

const USUAL_MESSAGE: u32 = 1 << 20;

pub(crate) struct Lobby {
    toolbox: Arc<Toolbox>,
    /// By the id of each program's run.
    hosts: Mutex<HashMap<String, Host>>,
    /// Large messages take turns, so that many cannot fill the memory.
    room: Semaphore,
}

impl Lobby {
    pub(crate) fn new(toolbox: Arc<Toolbox>) -> Self {
        Self { toolbox, hosts: Mutex::default(), room: Semaphore::new(2) }
    }

    /// `monitor` is that of the token which came first on the stream. `readmit` judges that token again.
    pub(crate) async fn serve(
        &self,
        monitor: &Arc<Monitor>,
        readmit: impl Fn() -> Option<Box<Refusal>>,
        mut stream: UnixStream,
    ) -> io::Result<()> {
        let known = self.hosts().get(monitor.run()).cloned();
        let host = known.map_or_else(|| Host::inside(monitor, &self.toolbox), Ok).map_err(io::Error::other)?;
        let mut exchange = Exchange::with(host);
        let lapsed = || (!monitor.is_going()).then(&readmit).flatten();
        let result = self.answer(&mut exchange, lapsed, &mut stream).await;
        drop(exchange);
        self.hosts().retain(|_, host| host.monitor.is_going());
        result
    }

    async fn answer(
        &self,
        exchange: &mut Exchange,
        lapsed: impl Fn() -> Option<Box<Refusal>>,
        stream: &mut UnixStream,
    ) -> io::Result<()> {
        loop {
            let length = stream.read_u32().await?;
            let _turn = if length > USUAL_MESSAGE { self.room.acquire().await.ok() } else { None };
            let message = receive_bytes(&mut length.to_be_bytes().chain(&mut *stream), LARGEST_MESSAGE).await?;
            let order: Order = serde_json::from_slice(&message)?;
            drop(message);
            // A stream serves one call after another, and so may outlast its token.
            if let Some(refusal) = matches!(order, Order::Call { .. }).then(&lapsed).flatten() {
                return send(stream, &Err::<(), _>(Error::from(refusal))).await;
            }
            // A program that hangs up takes its ask back.
            let reply: Result<Reply, Error> = tokio::select! {
                biased;
                reply = exchange.serve(order) => reply,
                _ = stream.read_u8() => return Ok(()),
            };
            self.hosts().extend(exchange.branch.iter().map(|host| (host.monitor.run().into(), host.clone())));
            send(stream, &reply).await?;
        }
    }

    fn hosts(&self) -> MutexGuard<'_, HashMap<String, Host>> {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
