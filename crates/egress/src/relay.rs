//! The network of a nested run. It decides nothing: each connection goes to the outermost run's gate.

use std::io;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::host::Endpoint;
use scabbard_core::listing::Listing;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpStream, UnixStream};

use crate::Inside;
use crate::doors::Doors;

/// Serves a nested sandbox until the Tokio runtime ends. `connect` gives a stream that the gate serves as an endpoint.
pub fn relay<F>(
    listing: Listing,
    publish: &[u16],
    inside: Box<dyn Inside>,
    connect: impl Fn(Endpoint) -> F + Send + Sync + 'static,
) -> Result<(), Problem>
where
    F: Future<Output = io::Result<UnixStream>> + Send + 'static,
{
    let forward = listing.forward.clone();
    let serve = move |endpoint, mut inner: TcpStream| -> futures_util::future::BoxFuture<'static, ()> {
        let outer = connect(endpoint);
        Box::pin(async move { drop(async { copy_bidirectional(&mut inner, &mut outer.await?).await }.await) })
    };
    let doors = Doors::new(inside, listing, Box::new(serve));
    doors.start()?;
    for port in forward {
        doors.open_loopback(port).map_err(|error| Problem::new(format!("cannot forward port {port}: {error}")))?;
    }
    publish.iter().copied().try_for_each(|port| {
        let shared = Arc::clone(&doors);
        doors.publish(port, move |mut outer| {
            let doors = Arc::clone(&shared);
            async move { drop(async { copy_bidirectional(&mut doors.enter(port).await?, &mut outer).await }.await) }
        })
    })
}
