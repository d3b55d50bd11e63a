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
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::Connected;
use tracing::debug;

use super::connections::{LimitedListener, Socket, Standing};
use crate::runtime::supervisor;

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
    standing: Standing,
}

pub fn incoming(
    mut listener: LimitedListener,
    tls: Option<ServerTls>,
) -> impl Stream<Item = Result<Connection, Infallible>> {
    let (opened, connections) = mpsc::channel(64);
    supervisor::spawn_essential("accepts connections", async move {
        loop {
            let (socket, peer) = tokio::select! {
                accepted = listener.accept() => accepted,
                () = opened.closed() => return,
            };
            let (opened, tls) = (opened.clone(), tls.clone());
            supervisor::spawn_for_request(async move {
                match timeout(OPENING_TIME, open(socket, tls)).await.map_err(io::Error::from).flatten() {
                    Ok(connection) => drop(opened.send(Ok(connection)).await),
                    Err(error) => debug!(%peer, %error, "a connection did not open"),
                }
            });
        }
    });
    ReceiverStream::new(connections)
}

async fn open(socket: Socket, tls: Option<ServerTls>) -> io::Result<Connection> {
    socket.set_nodelay()?;
    let standing = socket.standing.clone();
    let Some(tls) = tls else { return await_preface(socket, standing).await };
    let config = tls.borrow().clone().ok_or_else(|| io::Error::other("there is no certificate yet"))?;
    await_preface(TlsAcceptor::from(config).accept(socket).await?, standing).await
}

async fn await_preface(
    mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    standing: Standing,
) -> io::Result<Connection> {
    let mut preface = [0; PREFACE_LENGTH];
    stream.read_exact(&mut preface).await?;
    let (reader, writer) = tokio::io::split(stream);
    Ok(Connection { reader: Box::new(io::Cursor::new(preface).chain(reader)), writer: Box::pin(writer), standing })
}

impl Connected for Connection {
    type ConnectInfo = Standing;

    fn connect_info(&self) -> Standing {
        self.standing.clone()
    }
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
