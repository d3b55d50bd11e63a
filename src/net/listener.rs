//! Accepts connections for a gRPC server, so that no client can stall or end the loop.

use std::{
    convert::Infallible,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::Stream;
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::Connected;
use tracing::debug;

use crate::runtime::{error_log::ErrorLog, supervisor};

/// For the TLS handshake and HTTP/2's opening bytes. After them, pings find dead clients.
const OPENING_TIME: Duration = Duration::from_secs(10);
const PREFACE_LENGTH: usize = 24;

/// The certificate in force. While there is none, connections are dropped.
pub type ServerTls = watch::Receiver<Option<Arc<ServerConfig>>>;

trait Reader: AsyncRead + Send + Unpin {}
impl<T: AsyncRead + Send + Unpin> Reader for T {}

pub struct Connection {
    reader: Box<dyn Reader>,
    writer: Pin<Box<dyn AsyncWrite + Send>>,
    _slot: OwnedSemaphorePermit,
}

pub fn incoming(
    listener: TcpListener,
    tls: Option<ServerTls>,
    most: usize,
) -> impl Stream<Item = Result<Connection, Infallible>> {
    let (opened, connections) = mpsc::channel(64);
    let slots = Arc::new(Semaphore::new(most));
    supervisor::spawn_essential("accepts connections", async move {
        let mut error_log = ErrorLog::about("accepting connections");
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = opened.closed() => return,
            };
            let (socket, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    error_log.note(Some(&error.to_string()));
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let Ok(slot) = slots.clone().try_acquire_owned() else {
                error_log.note(Some(&format!("{most} are open, which is the limit")));
                continue;
            };
            error_log.note(None);
            let (opened, tls) = (opened.clone(), tls.clone());
            supervisor::spawn_for_request(async move {
                match timeout(OPENING_TIME, open(socket, tls, slot)).await.map_err(io::Error::from).flatten() {
                    Ok(connection) => drop(opened.send(Ok(connection)).await),
                    Err(error) => debug!(%peer, %error, "a connection did not open"),
                }
            });
        }
    });
    ReceiverStream::new(connections)
}

async fn open(socket: TcpStream, tls: Option<ServerTls>, slot: OwnedSemaphorePermit) -> io::Result<Connection> {
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return await_preface(socket, slot).await };
    let config = tls.borrow().clone().ok_or_else(|| io::Error::other("there is no certificate yet"))?;
    await_preface(TlsAcceptor::from(config).accept(socket).await?, slot).await
}

async fn await_preface(
    mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    slot: OwnedSemaphorePermit,
) -> io::Result<Connection> {
    let mut preface = [0; PREFACE_LENGTH];
    stream.read_exact(&mut preface).await?;
    let (reader, writer) = tokio::io::split(stream);
    Ok(Connection { reader: Box::new(io::Cursor::new(preface).chain(reader)), writer: Box::pin(writer), _slot: slot })
}

impl Connected for Connection {
    type ConnectInfo = ();
    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.writer.as_mut().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.as_mut().poll_shutdown(cx)
    }
}
