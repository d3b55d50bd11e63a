//! The keys that only some sources, or some ways of finding pods, can follow.
//!
//! Their values are private, and a `KeyReader` notes which were asked for. A key that nothing has asked for is
//! refused, so a new key can never be silently ignored by a part that does not know it.

use super::{
    Aggregation, InvalidTrigger,
    entries::{Entries, Key},
    values,
};
use crate::model::{selector::Selector, series_selector::SeriesSelector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionalKey {
    Aggregation,
    Container,
    PodSelector,
    Port,
    Path,
    Credentials,
    Gateway,
    GatewayModel,
    GatewaySeries,
    GatewayCredentials,
    ActivationQuery,
    ActivationQueryName,
    Prometheus,
    ServerAddress,
    IgnoreNullValues,
}

impl OptionalKey {
    pub(super) fn advice_when_unused(self) -> &'static str {
        match self {
            Self::Port | Self::Path | Self::Credentials => "it applies only to source: pods; remove it",
            Self::ServerAddress => "it names a Prometheus server; the scaler's own is scalerAddress",
            Self::Prometheus => "the trigger does not use Prometheus; set source: prometheus, or remove it",
            _ => "the trigger's source does not use it; remove it",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Port {
    Number(u16),
    Name(String),
}

/// What a trigger says about where a pod's metrics page is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PageLocation {
    pub port: Option<Port>,
    pub path: Option<String>,
    /// The name of one of the operator's.
    pub credentials: Option<String>,
}

impl PageLocation {
    /// Such a path cannot end a URL's host, or put anything but a path and a query into a request.
    pub fn is_safe_path(text: &str) -> bool {
        text.starts_with('/')
            && text.len() <= 256
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~%?=&:,+".contains(c))
    }
}

/// The gateway in front of the workload.
#[derive(Clone, PartialEq)]
pub struct GatewayKeys {
    /// In the object's own namespace.
    pub service: String,
    pub location: PageLocation,
    /// The names under which the gateway counts this workload's requests. Empty if the trigger gives none.
    pub models: Vec<String>,
    pub series: Option<SeriesSelector>,
}

impl GatewayKeys {
    fn read(entries: &Entries<'_>) -> Result<Option<Self>, InvalidTrigger> {
        let [model, series, credentials] =
            [OptionalKey::GatewayModel, OptionalKey::GatewaySeries, OptionalKey::GatewayCredentials].map(Key::Optional);
        let Some((service, port)) = entries.get(Key::Optional(OptionalKey::Gateway), values::gateway)? else {
            let fix = "it applies only to a gateway; name that one's Service in gateway, or remove this";
            return [model, series, credentials]
                .into_iter()
                .try_for_each(|key| entries.forbid(key, fix))
                .map(|()| None);
        };
        let series = entries.get(series, values::series)?;
        if series.is_some() {
            entries
                .forbid(model, "gatewaySeries says what to count; put the model into its labels, and remove this")?;
        }
        let location = PageLocation { port, path: None, credentials: entries.get(credentials, values::text)? };
        Ok(Some(Self { service, location, models: entries.get(model, values::names)?.unwrap_or_default(), series }))
    }
}

/// A query that shows demand while there are no pods.
#[derive(Clone, PartialEq)]
pub enum ActivationQuery {
    Raw(String),
    /// One that the operator has defined.
    Named(String),
}

#[derive(Clone, PartialEq)]
pub struct OptionalKeys {
    given: Vec<OptionalKey>,
    aggregation: Aggregation,
    container: Option<String>,
    pod_selector: Option<Selector>,
    page_location: PageLocation,
    gateway: Option<GatewayKeys>,
    activation_query: Option<ActivationQuery>,
    prometheus: Option<String>,
    server_address: Option<String>,
    ignore_null_values: bool,
}

impl OptionalKeys {
    pub(super) fn read(entries: &Entries<'_>) -> Result<Self, InvalidTrigger> {
        let key = Key::Optional;
        let activation_query = match entries.get(key(OptionalKey::ActivationQuery), values::text)? {
            Some(query) => {
                entries.forbid(key(OptionalKey::ActivationQueryName), "activationQuery is set too; keep one")?;
                Some(ActivationQuery::Raw(query))
            }
            None => entries.get(key(OptionalKey::ActivationQueryName), values::text)?.map(ActivationQuery::Named),
        };
        Ok(Self {
            given: entries.optional_keys(),
            aggregation: entries.get(key(OptionalKey::Aggregation), values::aggregation)?.unwrap_or(Aggregation::Avg),
            container: entries.get(key(OptionalKey::Container), values::container)?,
            pod_selector: entries.get(key(OptionalKey::PodSelector), values::selector)?,
            page_location: PageLocation {
                port: entries.get(key(OptionalKey::Port), values::port)?,
                path: entries.get(key(OptionalKey::Path), values::path)?,
                credentials: entries.get(key(OptionalKey::Credentials), values::text)?,
            },
            gateway: GatewayKeys::read(entries)?,
            activation_query,
            prometheus: entries.get(key(OptionalKey::Prometheus), values::text)?,
            server_address: entries.get(key(OptionalKey::ServerAddress), values::text)?,
            ignore_null_values: entries.get(key(OptionalKey::IgnoreNullValues), values::flag)?.unwrap_or(false),
        })
    }
}

pub struct KeyReader<'a> {
    keys: &'a OptionalKeys,
    unread: Vec<OptionalKey>,
}

impl<'a> KeyReader<'a> {
    pub(super) fn new(keys: &'a OptionalKeys) -> Self {
        Self { keys, unread: keys.given.clone() }
    }

    /// A key that the trigger has, and that nothing has asked for.
    pub fn first_unread(&self) -> Option<OptionalKey> {
        self.unread.first().copied()
    }

    fn read(&mut self, keys: &[OptionalKey]) -> &'a OptionalKeys {
        self.unread.retain(|key| !keys.contains(key));
        self.keys
    }

    pub fn aggregation(&mut self) -> Aggregation {
        self.read(&[OptionalKey::Aggregation]).aggregation
    }

    pub fn container(&mut self) -> Option<&'a str> {
        self.read(&[OptionalKey::Container]).container.as_deref()
    }

    pub fn pod_selector(&mut self) -> Option<&'a Selector> {
        self.read(&[OptionalKey::PodSelector]).pod_selector.as_ref()
    }

    pub fn page_location(&mut self) -> &'a PageLocation {
        &self.read(&[OptionalKey::Port, OptionalKey::Path, OptionalKey::Credentials]).page_location
    }

    pub fn gateway(&mut self) -> Option<&'a GatewayKeys> {
        use OptionalKey::*;
        self.read(&[Gateway, GatewayModel, GatewaySeries, GatewayCredentials]).gateway.as_ref()
    }

    pub fn activation_query(&mut self) -> Option<&'a ActivationQuery> {
        self.read(&[OptionalKey::ActivationQuery, OptionalKey::ActivationQueryName]).activation_query.as_ref()
    }

    /// The two ways to choose among the operator's servers: by name, and by URL.
    pub fn server_choice(&mut self) -> (Option<&'a str>, Option<&'a str>) {
        let keys = self.read(&[OptionalKey::Prometheus, OptionalKey::ServerAddress]);
        (keys.prometheus.as_deref(), keys.server_address.as_deref())
    }

    pub fn ignore_null_values(&mut self) -> bool {
        self.read(&[OptionalKey::IgnoreNullValues]).ignore_null_values
    }
}
