//! What the parser knows of sources. Each source describes itself with a `SourceKind`.

use std::time::Duration;

use super::{KeyReader, OptionalKey, Signal, optional::OptionalKeys, values};

/// What holds for a source however the operator has set it up, so that the spec depends on the metadata alone.
pub struct SourceKind {
    /// As the key `source` spells it.
    pub name: &'static str,
    pub default_window: Duration,
    /// The longest that one of its samples can stand for the present.
    pub max_sample_age: Duration,
    pub measures: fn(&Signal) -> bool,
    /// Reads every optional key that the source can follow.
    pub read_keys: fn(&mut KeyReader<'_>),
}

impl PartialEq for SourceKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl SourceKind {
    /// A key that would have no effect is a mistake, not something to pass over.
    pub(super) fn unused_key(&self, optional: &OptionalKeys) -> Option<OptionalKey> {
        let mut keys = KeyReader::new(optional);
        (self.read_keys)(&mut keys);
        // These choose the pods and wake the workload, beside any source.
        keys.pod_selector();
        keys.gateway();
        if keys.activation_query().is_some() {
            keys.server_choice();
        }
        keys.first_unread()
    }
}

/// The sources that a trigger may name.
#[derive(Clone)]
pub struct SourceCatalog {
    /// The first that measures a signal is its default source.
    pub kinds: Vec<&'static SourceKind>,
    /// The operator's choice of default, for every trigger whose keys it can follow.
    pub preferred: Option<&'static SourceKind>,
}

impl SourceCatalog {
    fn measuring(&self, signal: &Signal) -> impl Iterator<Item = &'static SourceKind> {
        self.kinds.iter().copied().filter(|kind| (kind.measures)(signal))
    }

    pub(super) fn named(&self, name: &str, signal: &Signal) -> Result<&'static SourceKind, String> {
        let choices: Vec<_> = self.measuring(signal).map(|kind| (kind.name, kind)).collect();
        values::choice(name, &choices).map_err(|fix| format!("for this metric, {fix}"))
    }

    pub(super) fn default_for(&self, signal: &Signal, optional: &OptionalKeys) -> Option<&'static SourceKind> {
        let fits = |kind: &&SourceKind| (kind.measures)(signal) && kind.unused_key(optional).is_none();
        self.preferred.filter(fits).or_else(|| self.measuring(signal).next())
    }
}
