//! Why a trigger was refused. KEDA copies the text into an Event, so each one names the fix.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTrigger {
    #[error("{entry}: unknown key; {fix}")]
    UnknownKey { entry: String, fix: String },
    #[error("{entry}: {fix}")]
    BadValue { entry: String, fix: String },
    #[error("{0} and {1} disagree; keep one of them")]
    Disagree(String, String),
    #[error("targetValue is required for {0}; set it to what one replica should carry")]
    NoTarget(&'static str),
    #[error("no source of this scaler offers that metric")]
    NoSource,
    #[error("the metadata has {count} keys, and the limit is {limit}")]
    TooManyKeys { count: usize, limit: usize },
}
