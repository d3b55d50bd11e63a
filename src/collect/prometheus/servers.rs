//! What the operator offers: servers, named activation queries, and whether tenants may write PromQL.

use std::{collections::BTreeMap, sync::Arc};

use super::{config::Config, server::Server};
use crate::{
    collect::prometheus::probe::PrometheusServer,
    model::{error::ScalerError, trigger::KeyReader},
};

pub struct PrometheusServers {
    servers: Vec<Server>,
    activation_queries: BTreeMap<String, String>,
    allow_raw_queries: bool,
}

impl PrometheusServers {
    /// `None` when no server is configured.
    pub fn new(config: Config, allow_raw_queries: bool) -> Option<Arc<Self>> {
        let servers: Vec<_> = config.servers.into_iter().map(Server::new).collect();
        (!servers.is_empty())
            .then(|| Arc::new(Self { servers, activation_queries: config.activation_queries, allow_raw_queries }))
    }

    /// A trigger can only choose among the operator's servers. Returns the position to give to `get`.
    pub(super) fn choose(&self, keys: &mut KeyReader<'_>) -> Result<usize, ScalerError> {
        let (name, address) = keys.server_choice();
        let fits = |server: &Server| {
            name.is_none_or(|name| server.config.name.eq_ignore_ascii_case(name))
                && address.is_none_or(|url| server.config.is_at(url))
        };
        self.servers.iter().position(fits).ok_or_else(|| {
            let names: Vec<_> = self.servers.iter().map(|server| server.config.name.as_str()).collect();
            let key = if address.is_some() { "serverAddress is not the URL" } else { "prometheus is not the name" };
            ScalerError::NotOffered(format!(
                "{key} of a server that the operator has configured; remove it, or set prometheus to one of: {}",
                names.join(", ")
            ))
        })
    }

    pub(super) fn get(&self, position: usize) -> &Server {
        &self.servers[position]
    }

    pub(super) fn allow_raw_query(&self) -> Result<(), ScalerError> {
        let off =
            "raw PromQL is off; use a metric or an activationQueryName, or have the operator pass --allow-raw-queries";
        if self.allow_raw_queries { Ok(()) } else { Err(ScalerError::NotSetUp(off.into())) }
    }

    pub(super) fn activation_query(&self, name: &str) -> Result<&str, ScalerError> {
        let found = self.activation_queries.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, query)| query.as_str()).ok_or_else(|| {
            let names: Vec<_> = self.activation_queries.keys().map(String::as_str).collect();
            ScalerError::NotOffered(format!(
                "activationQueryName is none of those that the operator has defined: [{}]",
                names.join(", ")
            ))
        })
    }

    pub async fn probe(&self) -> Vec<PrometheusServer> {
        futures::future::join_all(self.servers.iter().map(super::probe::probe)).await
    }
}
