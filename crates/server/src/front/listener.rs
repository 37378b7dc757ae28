//! Takes connections, with TLS or without.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use scabbard_core::Problem;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::call::App;

const MOST_CONNECTIONS: usize = 16_384;
const LARGEST_HEAD: usize = 64 << 10;
/// For a handshake. An idle connection has longer, so that a client's pool gives it up first.
const PATIENCE: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(45);

pub(crate) struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub(crate) async fn bind(address: SocketAddr, tls: Option<&(PathBuf, PathBuf)>) -> Result<Self, Problem> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true).and_then(|()| socket.bind(address))?;
            socket.listen(4096).and_then(|socket| Ok((socket.local_addr()?, socket)))
        };
        let failed = |error| Problem::new(format!("cannot listen on {address}: {error}")).hint("choose another port");
        let (address, socket) = bind().map_err(failed)?;
        Ok(Self { address, socket, tls: tls.map(acceptor).transpose()? })
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Until a signal. Nothing is answered before it is stored, so there is nothing to finish.
    pub(crate) async fn serve(self, app: Arc<App>) -> Result<(), Problem> {
        let watch = |kind| signal(kind).map_err(|error| Problem::new(format!("cannot watch for signals: {error}")));
        let (mut terminate, mut interrupt) = (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
        // Each machine holds two connections, and the usual limit is 1,024 descriptors.
        let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: most, maximum: most },
        );
        tokio::spawn(self.accept(app));
        tokio::select! { _ = terminate.recv() => Ok(()), _ = interrupt.recv() => Ok(()) }
    }

    async fn accept(self, app: Arc<App>) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            let Ok((stream, peer)) = self.socket.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (app, tls, _) = (Arc::clone(&app), self.tls.clone(), stream.set_nodelay(true));
            tokio::spawn(async move {
                match tls {
                    None => attend(stream, &app, peer.ip()).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, tls.accept(stream)).await {
                            attend(stream, &app, peer.ip()).await;
                        }
                    }
                }
                drop(place);
            });
        }
    }
}

async fn attend(stream: impl AsyncRead + AsyncWrite + Unpin, app: &App, peer: IpAddr) {
    let service =
        hyper::service::service_fn(|request| async move { Ok::<_, Infallible>(app.answer(request, peer).await) });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LARGEST_HEAD);
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

fn acceptor((chain, key): &(PathBuf, PathBuf)) -> Result<TlsAcceptor, Problem> {
    let text = |path: &PathBuf| scabbard_runtime::read_text(path, 1).map_err(|error| Problem::io("read", path, error));
    let unreadable = |path, error| Problem::io("read", path, error).hint("give a file in PEM, with no passphrase");
    let certificates = Vec::from_iter(CertificateDer::pem_slice_iter(text(chain)?.as_bytes()));
    let certificates = certificates.into_iter().collect::<Result<_, _>>().map_err(|error| unreadable(chain, error))?;
    let private = PrivateKeyDer::from_pem_slice(text(key)?.as_bytes()).map_err(|error| unreadable(key, error))?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(certificates, private));
    let config = config
        .map_err(|error| Problem::io("use", chain, error).hint("give the certificate that belongs to the key"))?;
    Ok(Arc::new(config).into())
}
