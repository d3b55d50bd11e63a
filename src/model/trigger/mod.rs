//! A trigger's `metadata`, parsed once into values that cannot be wrong.

mod corrections;
mod entries;
mod error;
mod optional;
mod signal;
mod source;
pub mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::{
    entries::{Entries, Key},
    optional::OptionalKeys,
};
pub use self::{
    error::InvalidTrigger,
    optional::{ActivationQuery, KeyReader, OptionalKey, PageLocation, Port},
    signal::Signal,
    source::{SourceCatalog, SourceKind},
};
use super::{scaled_object::ObjectName, time::MAX_WINDOW, units::Milli};

pub type Metadata = BTreeMap<String, String>;

/// What KEDA asks about: one trigger of one object.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TriggerRequest {
    pub object: ObjectName,
    pub metadata: Arc<Metadata>,
}

/// What the HPA shows for a trigger that was refused.
pub const INVALID_METRIC_NAME: &str = "invalid-trigger";
pub const DEFAULT_TARGET: Milli = Milli::whole(70);
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(15);

/// It has no `Debug`, because any field may have come from a Secret.
#[derive(Clone, PartialEq)]
pub struct Trigger {
    pub signal: Signal,
    /// The name that the HPA shows.
    pub name: String,
    /// Above zero.
    pub target: Milli,
    pub activation: Milli,
    pub source: &'static SourceKind,
    pub window: Duration,
    pub policy: Policy,
    pub scale_to_zero: ScaleToZero,
    pub scale_in: ScaleIn,
    /// The models of a Triton server that clients call, once each. Empty if the trigger names none.
    pub triton_models: Vec<String>,
    /// Its PromQL comes from the environment, so it may be a Secret, and no error may quote it.
    pub has_secret_query: bool,
    pub role: Role,
    /// Only a `KeyReader` gives them out, so that a key which nothing reads can be refused.
    optional: OptionalKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// The load over the window.
    Plain,
    Forecast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Someone has written it.
    Own,
    /// It asks a source for the engines' work, on behalf of a trigger that reads their pages, or their GPUs.
    BesidePages,
    BesideGpus,
}

/// How one pod's GPUs become one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    Avg,
    Max,
    Min,
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleToZero {
    /// Only when something could wake the workload again.
    Auto,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleIn {
    /// Unless that is known to cut requests.
    Auto,
    Always,
}

impl Aggregation {
    pub fn apply(self, values: impl Iterator<Item = Milli>) -> Option<Milli> {
        match self {
            Self::Avg => Milli::mean(values),
            Self::Max => values.max(),
            Self::Min => values.min(),
            Self::Sum => values.reduce(|sum, value| sum + value),
        }
    }
}

impl Trigger {
    pub fn parse(metadata: &Metadata, catalog: &SourceCatalog) -> Result<Self, InvalidTrigger> {
        let entries = Entries::sort(metadata)?;
        let signal = Signal::read(&entries)?;
        let percent = signal.is_percent();
        let target = match entries.get(Key::Target, |text| values::target(text, percent))? {
            Some(target) => target,
            None if signal == Signal::DEFAULT => DEFAULT_TARGET,
            None if matches!(signal, Signal::Goal(_)) => super::goal::GOAL_TARGET,
            None => return Err(InvalidTrigger::NoTarget(signal.name())),
        };
        if !matches!(signal, Signal::Engine(metric) if metric.counts_requests_served()) {
            entries.forbid(Key::TritonModel, "it applies only to request_rate and queue_wait_ms; remove it")?;
        }
        let optional = OptionalKeys::read(&entries)?;
        let named_source = entries.get(Key::Source, |text| catalog.named(text, &signal))?;
        let source =
            named_source.or_else(|| catalog.default_for(&signal, &optional)).ok_or(InvalidTrigger::NoSource)?;
        if let Some(unused) = source.unused_key(&optional) {
            entries.forbid(Key::Optional(unused), unused.advice_when_unused())?;
        }
        Ok(Self {
            name: entries.get(Key::MetricName, values::metric_name)?.unwrap_or_else(|| signal.name().into()),
            activation: entries.get(Key::Activation, |text| values::number(text, percent))?.unwrap_or_default(),
            window: entries.get(Key::Window, values::window)?.unwrap_or(source.default_window),
            policy: entries.get(Key::Policy, |text| values::policy(text, &signal))?.unwrap_or(Policy::Plain),
            scale_to_zero: entries.get(Key::ScaleToZero, values::scale_to_zero)?.unwrap_or(ScaleToZero::Auto),
            scale_in: entries.get(Key::ScaleIn, values::scale_in)?.unwrap_or(ScaleIn::Auto),
            triton_models: entries.get(Key::TritonModel, values::names)?.unwrap_or_default(),
            has_secret_query: metadata.keys().any(|key| key.trim().to_ascii_lowercase().ends_with("queryfromenv")),
            role: Role::Own,
            signal,
            target,
            source,
            optional,
        })
    }

    /// As near as the ScaledObject alone tells: there, a `…FromEnv` key has the variable's name for a value.
    pub fn declared(metadata: &Metadata, catalog: &SourceCatalog) -> Result<Self, InvalidTrigger> {
        let mut known: Metadata = metadata.clone().into_iter().filter(|(key, _)| !key.ends_with("FromEnv")).collect();
        let parsed = Self::parse(&known, catalog);
        if known.len() < metadata.len() && matches!(parsed, Err(InvalidTrigger::NoTarget(_))) {
            known.insert("targetValue".into(), "1".into());
            return Self::parse(&known, catalog);
        }
        parsed
    }

    pub fn optional_keys(&self) -> KeyReader<'_> {
        KeyReader::new(&self.optional)
    }

    /// How far back a decision looks.
    pub fn history(&self) -> Duration {
        match self.policy {
            Policy::Forecast => MAX_WINDOW,
            Policy::Plain if self.signal.is_learned() => self.window.max(crate::model::block::PAGES_NEEDED),
            Policy::Plain => self.window,
        }
    }

    /// The target for KEDA before 2.17, which reads whole numbers only.
    pub fn whole_target(&self) -> u64 {
        ((self.target.thousandths() + 500) / 1000).max(1)
    }

    pub fn has_gateway(&self) -> bool {
        self.optional_keys().gateway().is_some()
    }

    /// Whether the trigger is sure to say something while the workload has no pods. Of a gateway, only its page tells.
    pub fn can_wake(&self) -> bool {
        !self.signal.is_per_pod() || self.optional_keys().activation_query().is_some()
    }
}

/// For metadata from a ScaledObject: whether a key is so unlike ours that it is probably another scaler's.
pub fn has_foreign_key(metadata: &Metadata) -> bool {
    metadata.iter().any(|(key, value)| entries::is_foreign(key.trim(), value.trim()))
}

/// For metadata from a ScaledObject: whether what to read, and not just the target, is in a `…FromEnv` key.
pub fn depends_on_environment(metadata: &Metadata) -> bool {
    let is_amount =
        |stem: &str| ["targetvalue", "threshold"].iter().any(|amount| stem.to_ascii_lowercase().ends_with(amount));
    metadata.keys().filter_map(|key| key.strip_suffix("FromEnv")).any(|stem| !is_amount(stem))
}
