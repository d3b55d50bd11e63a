//! Sorts the metadata's keys, however they are spelled, and keeps secrets out of errors.

use std::fmt;

use super::{InvalidTrigger, Metadata, OptionalKey};
use crate::model::text::{nearest, printable, quoted};

const MAX_KEYS: usize = 64;
const MAX_VALUE: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Metric,
    Target,
    Activation,
    Source,
    Window,
    Policy,
    MetricName,
    Query,
    ScaleToZero,
    ScaleIn,
    Series,
    TritonModel,
    Ttft,
    Itl,
    Percentile,
    Optional(OptionalKey),
    /// KEDA reads it, and passes it on as well.
    Keda,
}

pub const SPELLINGS: &[(&str, Key)] = &[
    ("metric", Key::Metric),
    ("targetValue", Key::Target),
    ("threshold", Key::Target),
    ("activationTargetValue", Key::Activation),
    ("activationThreshold", Key::Activation),
    ("ttft", Key::Ttft),
    ("itl", Key::Itl),
    ("percentile", Key::Percentile),
    ("source", Key::Source),
    ("window", Key::Window),
    ("policy", Key::Policy),
    ("aggregation", Key::Optional(OptionalKey::Aggregation)),
    ("container", Key::Optional(OptionalKey::Container)),
    ("podSelector", Key::Optional(OptionalKey::PodSelector)),
    ("metricName", Key::MetricName),
    ("query", Key::Query),
    ("activationQuery", Key::Optional(OptionalKey::ActivationQuery)),
    ("scaleToZero", Key::ScaleToZero),
    ("scaleIn", Key::ScaleIn),
    ("activationQueryName", Key::Optional(OptionalKey::ActivationQueryName)),
    ("prometheus", Key::Optional(OptionalKey::Prometheus)),
    ("series", Key::Series),
    ("tritonModel", Key::TritonModel),
    ("port", Key::Optional(OptionalKey::Port)),
    ("path", Key::Optional(OptionalKey::Path)),
    ("credentials", Key::Optional(OptionalKey::Credentials)),
    ("gateway", Key::Optional(OptionalKey::Gateway)),
    ("gatewayModel", Key::Optional(OptionalKey::GatewayModel)),
    ("gatewaySeries", Key::Optional(OptionalKey::GatewaySeries)),
    ("gatewayCredentials", Key::Optional(OptionalKey::GatewayCredentials)),
    ("serverAddress", Key::Optional(OptionalKey::ServerAddress)),
    ("ignoreNullValues", Key::Optional(OptionalKey::IgnoreNullValues)),
    ("scalerAddress", Key::Keda),
    ("enableTLS", Key::Keda),
    ("unsafeSsl", Key::Keda),
    ("tlsCertFile", Key::Keda),
    ("caCert", Key::Keda),
    ("tlsClientCert", Key::Keda),
    ("tlsClientKey", Key::Keda),
];

/// Fields of the trigger itself, which a slip of indentation puts into `metadata`.
const MISPLACED: [&str; 4] = ["metricType", "name", "useCachedMetrics", "authenticationRef"];

/// Keys of KEDA's Prometheus trigger that a tenant may not set here.
const OPERATORS: [&str; 9] = [
    "authModes",
    "awsRegion",
    "azureManagedPrometheusResourceURL",
    "cloud",
    "cortexOrgID",
    "customHeaders",
    "identityOwner",
    "namespace",
    "queryParameters",
];

impl fmt::Display for OptionalKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spelling = SPELLINGS.iter().find(|(_, key)| *key == Key::Optional(*self));
        f.write_str(spelling.map_or("", |(name, _)| name))
    }
}

pub struct Entries<'a>(Vec<(Key, Entry<'a>)>);

struct Entry<'a> {
    key: &'a str,
    value: &'a str,
}

impl<'a> Entries<'a> {
    pub fn sort(metadata: &'a Metadata) -> Result<Self, InvalidTrigger> {
        if metadata.len() > MAX_KEYS {
            return Err(InvalidTrigger::TooManyKeys { count: metadata.len(), limit: MAX_KEYS });
        }
        let entries = metadata.iter().map(|(key, value)| Entry { key: key.trim(), value: value.trim() });
        entries.map(|entry| Ok((entry.identify()?, entry))).collect::<Result<_, _>>().map(Self)
    }

    /// The key's value, provided that all of its spellings agree. `parse` fails with the fix to offer.
    pub fn get<T: PartialEq>(
        &self,
        key: Key,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, InvalidTrigger> {
        let mut found: Option<(&Entry<'_>, T)> = None;
        for entry in self.spellings_of(key) {
            let value = match entry.value.len() {
                0 => Err("give it a value, or remove the key".into()),
                1..=MAX_VALUE => parse(entry.value),
                _ => Err(format!("a value may have {MAX_VALUE} bytes at most")),
            }
            .map_err(|fix| entry.refuse(fix))?;
            if let Some((first, _)) = found.filter(|(_, earlier)| *earlier != value) {
                return Err(InvalidTrigger::Disagree(first.to_string(), entry.to_string()));
            }
            found = Some((entry, value));
        }
        Ok(found.map(|(_, value)| value))
    }

    pub fn forbid(&self, key: Key, fix: &str) -> Result<(), InvalidTrigger> {
        self.spellings_of(key).next().map_or(Ok(()), |entry| Err(entry.refuse(fix.into())))
    }

    pub fn optional_keys(&self) -> Vec<OptionalKey> {
        self.0.iter().filter_map(|(key, _)| if let Key::Optional(key) = key { Some(*key) } else { None }).collect()
    }

    fn spellings_of(&self, key: Key) -> impl Iterator<Item = &Entry<'a>> {
        self.0.iter().filter(move |(known, _)| *known == key).map(|(_, entry)| entry)
    }
}

pub fn is_foreign(key: &str, value: &str) -> bool {
    let entry = Entry { key, value };
    let is_near_ours = nearest(entry.env_stem().unwrap_or(key), SPELLINGS.iter().map(|(name, _)| *name)).is_some();
    let is_unknown = matches!(entry.identify(), Err(InvalidTrigger::UnknownKey { .. })) && !is_near_ours;
    // KEDA's own field of that name has these values, and can slip in by its indentation.
    is_unknown || key == "metricType" && !["AverageValue", "Value"].contains(&value)
}

impl Entry<'_> {
    /// The key without `FromEnv`, if it ends so.
    fn env_stem(&self) -> Option<&str> {
        let (stem, suffix) = self.key.split_at_checked(self.key.len().checked_sub("FromEnv".len())?)?;
        suffix.eq_ignore_ascii_case("FromEnv").then_some(stem)
    }

    fn identify(&self) -> Result<Key, InvalidTrigger> {
        let stem = self.env_stem().unwrap_or(self.key);
        if let Some((_, key)) = SPELLINGS.iter().find(|(name, _)| name.eq_ignore_ascii_case(stem)) {
            return Ok(*key);
        }
        if let Some(field) = MISPLACED.iter().find(|field| field.eq_ignore_ascii_case(stem)) {
            return Err(self.refuse(format!("{field} belongs beside metadata, not inside it; move it up one level")));
        }
        if OPERATORS.iter().any(|key| key.eq_ignore_ascii_case(stem)) {
            let fix = "a server's credentials, headers and tenant are the operator's to set; remove it, and choose a server with prometheus";
            // A header may well be a credential.
            return Err(InvalidTrigger::BadValue { entry: printable(self.key, 80), fix: fix.into() });
        }
        if stem.eq_ignore_ascii_case("timeout") {
            return Err(self.refuse("queries run in the background, and KEDA never waits for them; remove it".into()));
        }
        let fix = match nearest(stem, SPELLINGS.iter().map(|(name, _)| *name)) {
            Some(name) if self.env_stem().is_some() => format!("did you mean {name}FromEnv?"),
            Some(name) => format!("did you mean {name}?"),
            None => "remove it; docs/reference/trigger.md lists the keys".into(),
        };
        Err(InvalidTrigger::UnknownKey { entry: self.to_string(), fix })
    }

    fn refuse(&self, fix: String) -> InvalidTrigger {
        InvalidTrigger::BadValue { entry: self.to_string(), fix }
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = printable(self.key, 80);
        match self.env_stem() {
            Some(_) => write!(f, "{key} (its value is not shown)"),
            None => write!(f, "{key}: {}", quoted(self.value)),
        }
    }
}
