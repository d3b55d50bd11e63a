//! `HOST:PORT`, to listen on or to connect to.

use std::{
    collections::BTreeSet,
    fmt, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use tokio::net::{TcpListener, TcpSocket, lookup_host};

const LOOKUP_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Empty for every interface.
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write HOST:PORT, such as 127.0.0.1:6000, [::1]:6000 or my-service:6000";
        let (host, port) = text.trim().rsplit_once(':').ok_or(FORM)?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) => host,
            _ => return Err(FORM),
        };
        Ok(Self { host: host.into(), port: port.parse().map_err(|_| FORM)? })
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Address {
    pub async fn bind(&self) -> io::Result<TcpListener> {
        if !self.host.is_empty() {
            let mut outcome = Err(io::ErrorKind::NotFound.into());
            for address in lookup_host((self.host.as_str(), self.port)).await? {
                outcome = outcome.or_else(|_| listen(address));
            }
            return outcome;
        }
        // The IPv6 socket takes IPv4 too, but some kernels have no IPv6.
        listen((Ipv6Addr::UNSPECIFIED, self.port).into()).or_else(|_| listen((Ipv4Addr::UNSPECIFIED, self.port).into()))
    }

    /// One address for each host. A dual-stack name lists every host twice, so only one family is kept.
    pub async fn resolve(&self) -> Result<BTreeSet<SocketAddr>, String> {
        let found = tokio::time::timeout(LOOKUP_TIME, lookup_host((self.host.as_str(), self.port))).await;
        let found =
            found.map_err(io::Error::from).flatten().map_err(|error| format!("cannot resolve {self}: {error}"))?;
        let (v4, v6): (BTreeSet<_>, _) = found.partition(SocketAddr::is_ipv4);
        Ok(if v4.is_empty() { v6 } else { v4 })
    }
}

/// With room in the queue for a whole fleet of agents that connect at once.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_were_written() {
        for text in ["127.0.0.1:6000", "[::1]:0", ":6000", "chat-peers.ml.svc.:6001"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["6000", "host", "http://host:1", "::1:6000", "host:70000", "[x]:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
