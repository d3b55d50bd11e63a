//! Where on a pod its metrics page may be. Whatever the pod or the trigger says, the host is the pod's own IP.

use std::net::IpAddr;

use crate::model::{
    pod::PodNetwork,
    trigger::{PageLocation, Port},
};

const USUAL_PATHS: [&str; 3] = ["/metrics", "/v1/metrics", "/prometheus/metrics"];
const MAX_PORTS: usize = 8;
const MAX_RANK_PORTS: usize = 32;
/// Istio points the annotations at its own page, which has the server's metrics after thousands of its own.
const ISTIO_PORTS: std::ops::RangeInclusive<u16> = 15000..=15090;

pub struct Candidates {
    pub ip: IpAddr,
    /// With the paths to try on each, likeliest first.
    pub ports: Vec<(u16, Vec<String>)>,
    /// Where more ranks of the same server may be. None, if the trigger names a port.
    pub declared_ports: Vec<u16>,
}

impl PodNetwork {
    /// Inside a cluster, a loopback address would be the scaler's own pod.
    pub fn candidates(
        &self,
        location: &PageLocation,
        usual_ports: &[u16],
        allow_loopback: bool,
    ) -> Result<Candidates, &'static str> {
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
                    .filter(|path| PageLocation::is_safe_path(path) && self.annotated_port.is_none_or(|at| at == port));
                let usual = USUAL_PATHS.into_iter().filter(|path| Some(*path) != annotated);
                annotated.into_iter().chain(usual).map(Into::into).collect()
            }
        };
        let ports = self.ports(location, usual_ports)?.into_iter().map(|port| (port, paths(port))).collect();
        let declared = self
            .ports
            .iter()
            .map(|(_, port)| *port)
            .filter(|port| location.port.is_none() && !ISTIO_PORTS.contains(port));
        Ok(Candidates { ip, ports, declared_ports: declared.take(MAX_RANK_PORTS).collect() })
    }

    fn ports(&self, location: &PageLocation, usual_ports: &[u16]) -> Result<Vec<u16>, &'static str> {
        match &location.port {
            Some(Port::Number(port)) => return Ok(vec![*port]),
            Some(Port::Name(wanted)) => {
                let found = self.ports.iter().find(|(name, _)| **name == **wanted);
                return found.map(|(_, port)| vec![*port]).ok_or("it has no port with the name that the trigger gives");
            }
            None => {}
        }
        let mut declared: Vec<_> = self.ports.iter().filter(|(_, port)| !ISTIO_PORTS.contains(port)).collect();
        declared.sort_by_key(|(name, port)| (!name.contains("metrics"), !usual_ports.contains(port)));
        let (istio, annotated): (Vec<u16>, Vec<u16>) =
            self.annotated_port.iter().partition(|port| ISTIO_PORTS.contains(port));
        let mut ports = annotated;
        for port in declared.iter().map(|(_, port)| *port).chain(usual_ports.iter().copied()) {
            if !ports.contains(&port) && ports.len() < MAX_PORTS {
                ports.push(port);
            }
        }
        ports.extend(istio);
        Ok(ports)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(ip: &str) -> PodNetwork {
        PodNetwork { ip: ip.parse().ok(), ..PodNetwork::default() }
    }

    #[test]
    fn ports_are_tried_likeliest_first_and_istios_last() {
        let pod = PodNetwork {
            ports: std::sync::Arc::new([
                ("admin".into(), 81),
                ("http".into(), 8000),
                ("metrics".into(), 9000),
                ("http-envoy-prom".into(), 15090),
            ]),
            annotated_port: Some(15020),
            annotated_path: Some("/stats/prometheus".into()),
            ..reach("10.0.0.1")
        };
        let first = |location| {
            pod.candidates(&location, &[8000, 80], false)
                .unwrap()
                .ports
                .into_iter()
                .map(|(port, paths)| format!("{port}{}", paths[0]))
                .collect::<Vec<_>>()
        };
        let found = first(PageLocation::default());
        assert_eq!(
            [&found[0], &found[1], &found[2], found.last().unwrap()],
            ["9000/metrics", "8000/metrics", "81/metrics", "15020/stats/prometheus"]
        );
        assert_eq!(
            first(PageLocation { port: Some(Port::Name("admin".into())), path: Some("/x".into()), credentials: None }),
            ["81/x"]
        );
    }

    #[test]
    fn only_a_pods_own_address_is_ever_scraped() {
        let pods = ["127.0.0.1", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1", "0.0.0.0", "224.0.0.1", ""].map(reach);
        for pod in pods.into_iter().chain([PodNetwork { on_host: true, ..reach("10.0.0.1") }]) {
            assert!(pod.candidates(&PageLocation::default(), &[8000, 80], false).is_err(), "{pod:?}");
        }
        let sly = PodNetwork { annotated_path: Some("@elsewhere/".into()), ..reach("10.0.0.1") };
        assert_eq!(sly.candidates(&PageLocation::default(), &[8000, 80], false).unwrap().ports[0].1[0], "/metrics");
    }
}
