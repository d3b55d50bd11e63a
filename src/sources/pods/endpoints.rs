//! Where on a pod its metrics page may be. Whatever the pod or the trigger says, the host is the pod's own IP.

use std::net::IpAddr;

const ENGINE_PORTS: [u16; 6] = [8000, 30000, 8002, 8080, 3000, 80];
const ENGINE_PATHS: [&str; 3] = ["/metrics", "/v1/metrics", "/prometheus/metrics"];
const MAX_PORTS: usize = 8;
/// Istio points the annotations at its own page, which has the server's metrics after thousands of its own.
const ISTIO_PORTS: std::ops::RangeInclusive<u16> = 15000..=15090;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Number(u16),
    Name(String),
}

/// What a trigger says about where to scrape.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageLocation {
    pub port: Option<Port>,
    pub path: Option<String>,
}

/// What a pod says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodNetwork {
    pub ip: Option<IpAddr>,
    /// It has its node's address.
    pub on_host: bool,
    /// TCP ports, with their names.
    pub ports: Box<[(Box<str>, u16)]>,
    /// From `prometheus.io/port` and `prometheus.io/path`.
    pub annotated_port: Option<u16>,
    pub annotated_path: Option<Box<str>>,
}

/// It cannot end the URL's host, or put anything but a path and a query into the request.
pub fn is_path(text: &str) -> bool {
    text.starts_with('/')
        && text.len() <= 256
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~%?=&:,+".contains(c))
}

/// A pod's address, and for each port the paths to try, likeliest first.
pub type Candidates = (IpAddr, Vec<(u16, Vec<String>)>);

impl PodNetwork {
    /// Inside a cluster, a loopback address would be the scaler's own pod.
    pub fn candidates(&self, location: &PageLocation, allow_loopback: bool) -> Result<Candidates, &'static str> {
        if self.on_host {
            return Err("it uses the host's network, and a node is never scraped; use source: prometheus");
        }
        let ip = self.ip.ok_or("it has no IP address")?.to_canonical();
        let link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        if link_local || ip.is_unspecified() || ip.is_multicast() || ip.is_loopback() && !allow_loopback {
            return Err("its IP address is not one that a pod can have");
        }

        let paths = |port: u16| match (&location.path, &self.annotated_path) {
            (Some(path), _) => vec![path.clone()],
            (None, annotated) => {
                let annotated = annotated
                    .as_deref()
                    .filter(|path| is_path(path) && self.annotated_port.is_none_or(|at| at == port));
                let usual = ENGINE_PATHS.into_iter().filter(|path| Some(*path) != annotated);
                annotated.into_iter().chain(usual).map(Into::into).collect()
            }
        };
        Ok((ip, self.ports(location)?.into_iter().map(|port| (port, paths(port))).collect()))
    }

    fn ports(&self, location: &PageLocation) -> Result<Vec<u16>, &'static str> {
        match &location.port {
            Some(Port::Number(port)) => return Ok(vec![*port]),
            Some(Port::Name(wanted)) => {
                let found = self.ports.iter().find(|(name, _)| **name == **wanted);
                return found.map(|(_, port)| vec![*port]).ok_or("it has no port with the name that the trigger gives");
            }
            None => {}
        }
        let mut declared: Vec<_> = self.ports.iter().filter(|(_, port)| !ISTIO_PORTS.contains(port)).collect();
        declared.sort_by_key(|(name, port)| (!name.contains("metrics"), !ENGINE_PORTS.contains(port)));
        let (istio, annotated): (Vec<u16>, Vec<u16>) =
            self.annotated_port.iter().partition(|port| ISTIO_PORTS.contains(port));
        let mut ports = annotated;
        for port in declared.iter().map(|(_, port)| *port).chain(ENGINE_PORTS) {
            if !ports.contains(&port) && ports.len() < MAX_PORTS {
                ports.push(port);
            }
        }
        ports.extend(istio);
        Ok(ports)
    }
}
