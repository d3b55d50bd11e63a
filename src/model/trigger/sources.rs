//! The sources that a trigger can name.

use std::time::Duration;

use super::{DEFAULT_WINDOW, Signal, SourceCatalog, SourceKind};
use crate::model::time::AGENT_FRESH;

/// The longest that one of Prometheus's scrapes can stand for the present.
pub const MAX_SCRAPE_AGE: Duration = Duration::from_secs(125);

pub static NVML: SourceKind = SourceKind {
    name: "nvml",
    default_window: DEFAULT_WINDOW,
    max_sample_age: AGENT_FRESH,
    measures: Signal::is_from_gpus,
    read_keys: |keys| _ = (keys.aggregation(), keys.container()),
};

pub static PODS: SourceKind = SourceKind {
    name: "pods",
    default_window: DEFAULT_WINDOW,
    // Of a page that is slow to come.
    max_sample_age: Duration::from_secs(30),
    measures: Signal::is_from_pages,
    read_keys: |keys| _ = keys.page_location(),
};

pub static PROMETHEUS: SourceKind = SourceKind {
    name: "prometheus",
    // Prometheus usually scrapes every 15 or 30 s.
    default_window: Duration::from_secs(60),
    max_sample_age: MAX_SCRAPE_AGE,
    measures: |_| true,
    read_keys: |keys| _ = (keys.aggregation(), keys.container(), keys.server_choice(), keys.ignore_null_values()),
};

/// The sources that every process can name, whether or not it has them.
pub fn built_in() -> SourceCatalog {
    SourceCatalog { kinds: vec![&NVML, &PODS, &PROMETHEUS], preferred: None }
}

/// For reading a manifest when the scaler's default source is not known. It accepts what either default accepts.
pub fn lenient() -> SourceCatalog {
    SourceCatalog { preferred: Some(&PROMETHEUS), ..built_in() }
}
