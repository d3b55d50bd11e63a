//! Logs a recurring problem when it starts, changes and ends, and not on every retry.

use tracing::{info, warn};

pub struct ErrorLog {
    subject: String,
    current: Option<String>,
}

impl ErrorLog {
    pub fn about(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), current: None }
    }

    pub fn note(&mut self, problem: Option<&str>) {
        if self.current.as_deref() != problem {
            match problem {
                Some(problem) => warn!("{}: {problem}", self.subject),
                None => info!("{}: working now", self.subject),
            }
            self.current = problem.map(Into::into);
        }
    }
}
