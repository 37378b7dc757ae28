//! Serves the MCP clients inside a sandbox. Whatever they send is hostile.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_core::tool::Manifest;
use scabbard_mcp::{Gateway, HttpFront, Pins, Reach, Server, Way, serve_stdio};
use scabbard_monitor::Monitor;
use scabbard_sandbox::files::trace;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc};

use super::Toolbox;
use crate::config::ServerSettings;
use crate::frames::send;
use crate::nest::{Choice, Guest};

/// Each starts its own servers.
const MOST_CLIENTS: usize = 16;
const MOST_GUESTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct Counter {
    pub toolbox: Arc<Toolbox>,
    clients: Semaphore,
    front: OnceLock<Result<Arc<HttpFront>, Problem>>,
    /// Where the streams to each guest go, by its ticket.
    lenders: Mutex<HashMap<String, mpsc::Sender<UnixStream>>>,
    guests: Mutex<BTreeSet<(String, String)>>,
}

struct Lent(tokio::sync::Mutex<mpsc::Receiver<UnixStream>>);

impl From<Arc<Toolbox>> for Counter {
    fn from(toolbox: Arc<Toolbox>) -> Self {
        let (front, lenders, guests) = Default::default();
        Self { toolbox, clients: Semaphore::new(MOST_CLIENTS), front, lenders, guests }
    }
}

impl Counter {
    pub(crate) async fn serve(&self, run: &Arc<Monitor>, choice: Choice, mut stream: UnixStream) -> io::Result<()> {
        let busy = |_| Problem::new(format!("{MOST_CLIENTS} MCP clients are connected to this run")).hint("close one");
        let opened = self.clients.try_acquire().map_err(busy).and_then(|place| Ok((place, self.gateway(&choice)?)));
        send(&mut stream, &opened.as_ref().map(drop)).await?;
        let Ok((_place, gateway)) = opened else { return Ok(()) };
        if choice.untrusted {
            run.label(Label::Untrusted, "an input of an MCP client");
        }
        let (input, output) = stream.split();
        serve_stdio(&gateway, run, input, output).await.map_err(io::Error::other)
    }

    pub(crate) async fn serve_http(&self, outermost: &Arc<Monitor>, stream: UnixStream) -> io::Result<()> {
        let open =
            || self.toolbox.gateway(&Choice::default()).map(|gateway| HttpFront::new(gateway, Arc::clone(outermost)));
        self.front.get_or_init(open).clone().map_err(io::Error::other)?.serve(stream).await;
        Ok(())
    }

    pub(crate) fn borrow(&self, ticket: &str, stream: UnixStream) -> io::Result<()> {
        let lenders = self.lenders.lock().unwrap_or_else(PoisonError::into_inner);
        lenders.get(ticket).and_then(|lender| lender.try_send(stream).ok()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn gateway(&self, choice: &Choice) -> Result<Arc<Gateway>, Problem> {
        let Some(Guest { name, identity, manifest, ticket }) = &choice.guest else {
            return self.toolbox.gateway(choice);
        };
        let name = ServerSettings::plain_name(name);
        if self.toolbox.settings.servers.contains_key(&name) {
            return Err(Problem::new(format!("the run has a server {name} already"))
                .hint(format!("use `scabbard mcp --server {name}`")));
        }
        let mut guests = self.guests.lock().unwrap_or_else(PoisonError::into_inner);
        if guests.len() >= MOST_GUESTS && !guests.contains(&(name.clone(), identity.clone())) {
            return Err(Problem::new(format!("a run can start {MOST_GUESTS} different servers"))
                .hint("name them in its settings"));
        }
        guests.insert((name.clone(), identity.clone()));
        let mut manifest = manifest
            .as_ref()
            .map_or_else(|| Ok(Manifest::bare(&name)), |text| Manifest::parse("the manifest", text))?;
        manifest.only_narrows = true;
        let (launches, (lender, lent)) = (&self.toolbox.launches, mpsc::channel(1));
        let mut lenders = self.lenders.lock().unwrap_or_else(PoisonError::into_inner);
        lenders.retain(|_, lender| !lender.is_closed());
        lenders.insert(ticket.clone(), lender);
        // Its pins are its own, so that it cannot be the first use of a server that the user starts later.
        let pins =
            Some(Pins::new(&launches.state, &name, Some(&launches.place.workspace), &format!("guest\0{identity}"))?);
        let [root, path] = [(); 2].map(|()| {
            let workspace = launches.place.workspace.clone();
            Box::new(move |path: &str| trace(&workspace.join(path)).end)
        });
        let reach = Box::new(Lent(lent.into()));
        self.toolbox.gateway_of(vec![Arc::new(Server {
            name,
            manifest,
            permissions: None,
            patience: PATIENCE,
            pins,
            reach,
            root,
            path,
            succession: Default::default(),
        })])
    }
}

impl Reach for Lent {
    fn open(&self) -> BoxFuture<'_, Result<(Way, Vec<String>), Problem>> {
        Box::pin(async {
            let gone = || Problem::new("the command that lends it is gone");
            let (output, mut input) = self.0.lock().await.recv().await.ok_or_else(gone)?.into_split();
            input.write_all(&[0]).await.map_err(|_| gone())?;
            Ok((Way::Process { input: Box::new(input), output: Box::new(output), life: Box::new(()) }, Vec::new()))
        })
    }
}
