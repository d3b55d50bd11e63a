//! An HTTP connection to a pod. It has no task of its own, so all its work counts as that of the scrape which uses it.
//!
//! reqwest does not serve here: it reads in the background, into buffers that grow to 400 KiB and never shrink.

use std::{io, pin::Pin, sync::Arc, task::Poll, time::Duration};

use http::{Request, Response};
use http_body_util::Empty;
use hyper::{
    body::{Bytes, Incoming},
    client::conn::http1,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use reqwest::Url;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;

const CONNECT_TIME: Duration = Duration::from_secs(1);
/// uvicorn, which vLLM and SGLang run on, closes a connection that has been idle for 5 s.
const IDLE_TIME: Duration = Duration::from_millis(4500);
/// An answer's headers must fit into it.
pub const BUFFER_BYTES: usize = 16 << 10;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

type Transport = TokioIo<Box<dyn Socket>>;

/// Moves the bytes. `None` once the connection has ended.
pub struct Driver(Option<http1::Connection<Transport, Empty<Bytes>>>);

pub struct Connection {
    sender: http1::SendRequest<Empty<Bytes>>,
    pub driver: Driver,
}

impl Driver {
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| {
            if let Poll::Ready(outcome) = work.as_mut().poll(context) {
                return Poll::Ready(outcome);
            }
            // Its error reaches the request or the body.
            self.0.take_if(|connection| Pin::new(connection).poll(context).is_ready());
            work.as_mut().poll(context)
        })
        .await
    }
}

impl Connection {
    /// `tls` is used if the scheme is `https`.
    pub async fn open(url: &Url, tls: &Arc<ClientConfig>) -> io::Result<Self> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let stream = timeout(CONNECT_TIME, TcpStream::connect((host, url.port_or_known_default().unwrap_or(80))));
        let stream = stream.await??;
        stream.set_nodelay(true)?;
        let socket: Box<dyn Socket> = match url.scheme() {
            "https" => {
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                Box::new(TlsConnector::from(tls.clone()).connect(name, stream).await?)
            }
            _ => Box::new(stream),
        };
        let handshake = http1::Builder::new().max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(socket));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        Ok(Self { sender, driver: Driver(Some(connection)) })
    }

    pub async fn send(&mut self, request: Request<Empty<Bytes>>) -> hyper::Result<Response<Incoming>> {
        self.driver.during(self.sender.ready()).await?;
        self.driver.during(self.sender.send_request(request)).await
    }
}

/// The connections to one pod that wait for its next scrape.
#[derive(Default)]
pub struct IdleConnections(Mutex<Vec<Idle>>);

struct Idle {
    connection: Connection,
    port: Option<u16>,
    since: Instant,
    _place: OwnedSemaphorePermit,
}

impl IdleConnections {
    pub fn take(&self, url: &Url) -> Option<Connection> {
        let mut all = self.0.lock();
        all.retain(|idle| idle.since.elapsed() < IDLE_TIME);
        let position = all.iter().position(|idle| idle.port == url.port())?;
        Some(all.swap_remove(position).connection)
    }

    /// It is closed unless one of the `places` is free.
    pub fn keep(&self, url: &Url, connection: Connection, places: &Arc<Semaphore>) {
        if let Ok(place) = places.clone().try_acquire_owned() {
            let mut all = self.0.lock();
            all.reserve_exact(1);
            all.push(Idle { connection, port: url.port(), since: Instant::now(), _place: place });
        }
    }
}
