//! `wasi:http`'s outgoing requests. They are ordinary connections within the sandbox, where only the egress gate listens.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::uri::Scheme;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use wasmtime_wasi::runtime::spawn;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use crate::CERTIFICATES_VARIABLE;

/// For a guest that names none.
const PATIENCE: Duration = Duration::from_secs(600);

/// It trusts the sandbox's bundle, which holds the run's authority.
static TLS: LazyLock<Option<TlsConnector>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    let bundle = CertificateDer::pem_file_iter(std::env::var_os(CERTIFICATES_VARIABLE)?).ok()?;
    roots.add_parsable_certificates(bundle.flatten());
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder.with_safe_default_protocol_versions().ok()?.with_root_certificates(roots);
    Some(Arc::new(config.with_no_client_auth()).into())
});

pub(crate) struct Web;

/// The work on a connection, which ends when this is dropped.
type Driving = Box<dyn Future<Output = Result<(), Error>> + Send>;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl WasiHttpHooks for Web {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Driving,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Driving), Error>> + Send> {
        Box::new(send(request, options.unwrap_or_default()))
    }
}

async fn send(mut request: Request<WasiBody>, options: RequestOptions) -> Result<(Response<WasiBody>, Driving), Error> {
    let stream = timeout(options.connect_timeout.unwrap_or(PATIENCE), connect(request.uri())).await;
    let stream = TokioIo::new(stream.map_err(|_| Error::ConnectionTimeout)??);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let driving = spawn(async { Ok(connection.await?) });
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let response = timeout(options.first_byte_timeout.unwrap_or(PATIENCE), sender.send_request(request)).await;
    let (response, pause) = (response.map_err(|_| Error::ConnectionReadTimeout)??, options.between_bytes_timeout);
    Ok((response.map(|body| with_longest_pause(body, pause.unwrap_or(PATIENCE))), Box::new(driving)))
}

async fn connect(uri: &Uri) -> Result<Box<dyn Stream>, Error> {
    let host = uri.host().ok_or(Error::HttpRequestUriInvalid)?.trim_matches(['[', ']']);
    let is_secure = uri.scheme() == Some(&Scheme::HTTPS);
    let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let stream = TcpStream::connect((host, port)).await.map_err(Error::Connect)?;
    stream.set_nodelay(true).map_err(Error::Connect)?;
    if !is_secure {
        return Ok(Box::new(stream));
    }
    let tls = TLS.as_ref().ok_or_else(|| Error::Tls(io::Error::other("the sandbox has no certificates")))?;
    let name = ServerName::try_from(host.to_owned()).map_err(|_| Error::HttpRequestUriInvalid)?;
    Ok(Box::new(tls.connect(name, stream).await.map_err(Error::Tls)?))
}

fn with_longest_pause(body: Incoming, pause: Duration) -> WasiBody {
    let frames = futures_util::stream::try_unfold(body, move |mut body| async move {
        let frame = timeout(pause, body.frame()).await.map_err(|_| Error::ConnectionReadTimeout)?;
        Ok::<_, Error>(frame.transpose()?.map(|frame| (frame, body)))
    });
    StreamBody::new(futures_util::StreamExt::fuse(frames)).boxed_unsync()
}
