//! Limits the connections on one port. When it is full, a newcomer takes the place of an idle or greedy client, so
//! that no number of open connections locks KEDA, an agent or the kubelet out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::sleep,
};

use crate::runtime::error_log::ErrorLog;

pub struct LimitedListener {
    pub listener: TcpListener,
    limit: usize,
    open: Arc<Mutex<OpenConnections>>,
    accepted: u64,
    error_log: ErrorLog,
}

#[derive(Default)]
struct OpenConnections {
    /// Oldest first.
    by_number: BTreeMap<u64, (IpAddr, Standing)>,
    count_by_peer: HashMap<IpAddr, usize>,
}

/// One connection's claim to its place. A service finds it among each request's extensions.
#[derive(Clone, Default)]
pub struct Standing(Arc<StandingState>);

#[derive(Default)]
struct StandingState {
    is_local: bool,
    is_trusted: AtomicBool,
    is_evicted: AtomicBool,
    task: AtomicWaker,
}

impl Standing {
    /// For a connection of KEDA's, or of an agent whose credentials are good. The peer's others are closed first.
    pub fn trust(extensions: &http::Extensions) {
        extensions.get::<Self>().inspect(|standing| standing.0.is_trusted.store(true, Relaxed));
    }

    pub fn is_local(extensions: &http::Extensions) -> bool {
        extensions.get::<Self>().is_some_and(|standing| standing.0.is_local)
    }
}

/// Not the rest of the loopback range: Istio's proxy passes other pods' connections on from 127.0.0.6.
pub fn is_local(peer: IpAddr) -> bool {
    [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&peer.to_canonical())
}

/// It fails once it has been evicted.
pub struct Socket {
    stream: TcpStream,
    pub standing: Standing,
    number: u64,
    open: Arc<Mutex<OpenConnections>>,
}

impl LimitedListener {
    pub fn new(listener: TcpListener, limit: usize) -> Self {
        let error_log = ErrorLog::about("accepting connections");
        Self { listener, limit, open: Arc::default(), accepted: 0, error_log }
    }

    pub async fn accept(&mut self) -> (Socket, SocketAddr) {
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) => {
                    if let Some(socket) = self.admit(stream, peer.ip()) {
                        return (socket, peer);
                    }
                }
                Err(error) => {
                    self.error_log.note(Some(&error.to_string()));
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn admit(&mut self, stream: TcpStream, peer: IpAddr) -> Option<Socket> {
        let mut open = self.open.lock();
        let is_full = open.by_number.len() >= self.limit;
        let problem = is_full.then(|| format!("{} are open, which is the limit, so some are closed", self.limit));
        self.error_log.note(problem.as_deref());
        if is_full {
            let number = open.least_deserving(peer)?;
            let Standing(evicted) = open.remove(number)?;
            evicted.is_evicted.store(true, SeqCst);
            evicted.task.wake();
        }
        self.accepted += 1;
        let standing = Standing(StandingState { is_local: is_local(peer), ..StandingState::default() }.into());
        open.by_number.insert(self.accepted, (peer, standing.clone()));
        *open.count_by_peer.entry(peer).or_default() += 1;
        Some(Socket { stream, standing, number: self.accepted, open: self.open.clone() })
    }
}

impl OpenConnections {
    /// The peer with the most connections loses one: an untrusted one if it has any, and the oldest of those. A trusted
    /// one gives way only to a peer that has fewer, or a full port would never stop changing its clients.
    fn least_deserving(&self, newcomer: IpAddr) -> Option<u64> {
        let count = |peer| self.count_by_peer.get(peer).copied().unwrap_or(0);
        let ranked = self
            .by_number
            .iter()
            .map(|(number, (peer, standing))| (Reverse(count(peer)), standing.0.is_trusted.load(Relaxed), *number));
        let may_go =
            |(Reverse(peers_count), is_trusted, _): &(_, bool, _)| !is_trusted || *peers_count > count(&newcomer) + 1;
        ranked.filter(may_go).min().map(|(.., number)| number)
    }

    fn remove(&mut self, number: u64) -> Option<Standing> {
        let (peer, standing) = self.by_number.remove(&number)?;
        let count = self.count_by_peer.get_mut(&peer)?;
        *count -= 1;
        if *count == 0 {
            self.count_by_peer.remove(&peer);
        }
        Some(standing)
    }
}

impl Socket {
    pub fn set_nodelay(&self) -> io::Result<()> {
        self.stream.set_nodelay(true)
    }

    fn unless_evicted(&mut self, cx: &Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        self.standing.0.task.register(cx.waker());
        if self.standing.0.is_evicted.load(SeqCst) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.open.lock().remove(self.number);
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.unless_evicted(cx)?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.unless_evicted(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_evicted(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_evicted(cx)?.poll_shutdown(cx)
    }
}

impl axum::serve::Listener for LimitedListener {
    type Io = Socket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Socket, SocketAddr) {
        Self::accept(self).await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each connection is its peer's last byte, and whether it is trusted.
    fn evicted_for(newcomer: u8, connections: &[(u8, bool)]) -> Option<u64> {
        let (mut open, address) = (OpenConnections::default(), |peer| IpAddr::from([10, 0, 0, peer]));
        for (number, (peer, is_trusted)) in (0..).zip(connections) {
            let standing = Standing::default();
            standing.0.is_trusted.store(*is_trusted, Relaxed);
            open.by_number.insert(number, (address(*peer), standing));
            *open.count_by_peer.entry(address(*peer)).or_default() += 1;
        }
        open.least_deserving(address(newcomer))
    }

    #[test]
    fn the_greediest_peer_loses_its_oldest_untrusted_connection() {
        assert_eq!(evicted_for(9, &[(1, false), (2, true), (2, false), (2, false)]), Some(2));
    }

    #[test]
    fn posing_as_keda_keeps_no_other_peer_out() {
        assert_eq!(evicted_for(9, &[(1, false), (2, true), (2, true)]), Some(1));
    }

    #[test]
    fn a_port_that_is_full_of_agents_refuses_the_newcomer() {
        assert_eq!(evicted_for(9, &[(1, true), (2, true), (3, true)]), None);
    }
}
