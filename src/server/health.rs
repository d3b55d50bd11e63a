//! `/healthz` and `/readyz`, each a list of named checks.

use std::{fmt::Write, sync::Arc};

use http::StatusCode;

type Check = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Checks {
    required: Vec<(&'static str, Check)>,
    /// Shown, but never the cause of a failure.
    noted: Vec<(&'static str, Check)>,
}

impl Checks {
    pub fn with(mut self, name: &'static str, check: impl Fn() -> Result<(), String> + Send + Sync + 'static) -> Self {
        self.required.push((name, Arc::new(check)));
        self
    }

    pub fn noting(
        mut self,
        name: &'static str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.noted.push((name, Arc::new(check)));
        self
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, Result<(), String>)> {
        self.required.iter().chain(&self.noted).map(|(name, check)| (*name, check()))
    }

    pub fn report(&self) -> (StatusCode, String) {
        let (mut passed, mut page) = (true, String::new());
        let marked = self.required.iter().map(|check| (check, '-')).chain(self.noted.iter().map(|check| (check, '!')));
        for ((name, check), mark) in marked {
            let outcome = check();
            passed &= outcome.is_ok() || mark == '!';
            let _ = match outcome {
                Ok(()) => writeln!(page, "[+] {name}"),
                Err(problem) => writeln!(page, "[{mark}] {name}: {problem}"),
            };
        }
        if passed { (StatusCode::OK, page + "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, page + "failed\n") }
    }
}
