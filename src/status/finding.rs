//! What a check has found, and what to do about it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{time::Moment, trigger::InvalidTrigger};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// It could not be checked, usually for want of a permission.
    Skipped,
    #[default]
    Warning,
    Failure,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Finding {
    pub check: String,
    pub level: Level,
    pub message: String,
    pub fix: Option<String>,
    /// Set if it becomes a condition by lasting.
    #[serde(skip)]
    pub symptom: Option<Symptom>,
}

#[derive(Clone, Copy, Default)]
pub struct Symptom {
    /// The condition's type, from the check's row.
    pub condition: &'static str,
    /// One word that tells the condition's causes apart.
    pub reason: &'static str,
    /// How long it may last without being a condition.
    pub grace: Duration,
    /// When it began, where the pods tell. Otherwise it counts from when it was first seen.
    pub since: Option<Moment>,
    /// It is not shown during its grace.
    pub is_hidden: bool,
}

impl Finding {
    pub fn ok(message: impl Into<String>) -> Self {
        Self { level: Level::Ok, message: message.into(), ..Self::default() }
    }

    pub fn skipped(why: impl std::fmt::Display) -> Self {
        Self { level: Level::Skipped, ..Self::ok(format!("not checked: {why}")) }
    }

    pub fn warning(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Warning, fix: Some(fix.into()), ..Self::ok(cause) }
    }

    pub fn failure(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Failure, ..Self::warning(cause, fix) }
    }

    /// An error's text ends in its fix, after a semicolon. `otherwise` is for one that has none.
    pub fn of_error(level: Level, text: &str, otherwise: &str) -> Self {
        let (cause, fix) = text.rsplit_once("; ").unwrap_or((text, otherwise));
        Self { level, ..Self::warning(cause, fix) }
    }

    pub fn of_invalid_trigger(error: &InvalidTrigger) -> Self {
        match error {
            InvalidTrigger::BadValue { entry, fix } if !fix.contains("; ") => {
                Self::failure(format!("{entry} is not valid"), fix)
            }
            _ => Self::of_error(Level::Failure, &error.to_string(), "see docs/reference/trigger.md"),
        }
    }

    /// It is shown at once, and becomes its check's condition once it has lasted for `grace`.
    pub fn condition_after(self, grace: Duration, reason: &'static str) -> Self {
        Self { symptom: Some(Symptom { reason, grace, ..Symptom::default() }), ..self }
    }

    /// The same for what an ordinary cold start or roll-out has too. It is not shown until it is a condition.
    pub fn only_after(self, grace: Duration, reason: &'static str) -> Self {
        Self { symptom: Some(Symptom { reason, grace, is_hidden: true, ..Symptom::default() }), ..self }
    }

    pub fn since(self, since: Option<Moment>) -> Self {
        Self { symptom: self.symptom.map(|symptom| Symptom { since, ..symptom }), ..self }
    }
}
