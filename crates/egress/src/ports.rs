//! Ports of localhost that are forwarded to the user's, or published there.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use scabbard_core::Problem;
use scabbard_core::action::{Action, Fact, Request};
use scabbard_core::host::{Endpoint, Host};
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::Step;
use scabbard_monitor::{FORWARD, Monitor, Offer};
use tokio::net::TcpStream;

use crate::doors::LOOPBACK;
use crate::stream::{Stream, quick};
use crate::{Gate, lock, tunnel};

/// The forwarded ports that are carried as bytes. With each is the offer that a person must have taken, unless the
/// settings name it.
#[derive(Default)]
pub(crate) struct Ports(Mutex<BTreeMap<u16, Option<Offer>>>);

impl Ports {
    pub(crate) fn is_forwarded(&self, port: u16) -> bool {
        lock(&self.0).contains_key(&port)
    }
}

/// The offer to forward `port`, which `source` names.
pub fn forward_offer(port: u16, source: &str) -> Offer {
    Offer {
        rules: vec![FORWARD.into(), port.to_string()],
        covers: Step::of(vec![Pattern::all(localhost(port).into())]),
        what: format!("forward port {port} to the server on your localhost"),
        why: format!("{source} names it; a forwarded port stays open whatever the run reads"),
    }
}

pub(crate) fn open(gate: &Gate, port: u16, offer: Option<Offer>) -> io::Result<()> {
    // A port that the proxy serves, for a local model or registry, stays with it.
    if !gate.doors.listing().ports(&Host::localhost()).contains(&port) {
        gate.doors.open_loopback(port)?;
        lock(&gate.ports.0).entry(port).or_insert(offer);
    }
    Ok(())
}

/// Carries a connection from the sandbox to `port` on the user's localhost.
pub(crate) async fn forward(gate: &Gate, monitor: &Arc<Monitor>, port: u16, inner: impl Stream) {
    let (action, offer) = (action(gate, port), lock(&gate.ports.0).get(&port).cloned().flatten());
    if let Some(offer) = offer
        && !monitor.offer(&action, &offer).await
    {
        lock(&gate.ports.0).remove(&port);
        gate.doors.close_loopback(port);
        return monitor.decline(action, &format!("--forward {port}"));
    }
    let addresses = LOOPBACK.map(|address| SocketAddr::new(address, port));
    let connect = async |_: &_| {
        addresses.into_iter().try_for_each(crate::console::check)?;
        Ok((inner, quick(TcpStream::connect(addresses.as_slice()).await?)))
    };
    tunnel::carry(monitor, action, connect).await;
}

/// Lets the user reach the sandbox's `port` on localhost. What they send there is their own, and adds no label.
pub(crate) fn publish(gate: &Arc<Gate>, port: u16) -> Result<(), Problem> {
    let shared = Arc::clone(gate);
    gate.doors.publish(port, move |outer| {
        let gate = Arc::clone(&shared);
        async move {
            let action = action(&gate, port).with(Fact::Forwarded).with(Fact::Trusted);
            tunnel::carry(&gate.monitor, action, async |_| Ok((gate.doors.enter(port).await?, outer))).await;
        }
    })
}

fn action(gate: &Gate, port: u16) -> Action {
    gate.doors.listing().action(Request::tcp(localhost(port)))
}

fn localhost(port: u16) -> Endpoint {
    Endpoint { host: Host::localhost(), port }
}
