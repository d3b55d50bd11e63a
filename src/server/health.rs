//! `/healthz` and `/readyz`, each a list of named checks.

use std::{fmt::Write, sync::Arc};

use axum::{Router, routing::get};
use http::StatusCode;
use tokio::net::TcpListener;

type Check = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Checks(Vec<(&'static str, Check)>);

impl Checks {
    pub fn with(mut self, name: &'static str, check: impl Fn() -> Result<(), String> + Send + Sync + 'static) -> Self {
        self.0.push((name, Arc::new(check)));
        self
    }

    fn report(&self) -> (StatusCode, String) {
        let (mut passed, mut page) = (true, String::new());
        for (name, check) in &self.0 {
            let outcome = check();
            passed &= outcome.is_ok();
            let _ = match outcome {
                Ok(()) => writeln!(page, "[+] {name}"),
                Err(problem) => writeln!(page, "[-] {name}: {problem}"),
            };
        }
        if passed { (StatusCode::OK, page + "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, page + "failed\n") }
    }
}

/// Serves until the process ends, so that probes are answered while it drains.
pub async fn serve(listener: TcpListener, pages: Vec<(&'static str, Checks)>) -> std::io::Result<()> {
    let route = |router: Router, (path, checks): (&str, Checks)| router.route(path, get(async move || checks.report()));
    axum::serve(listener, pages.into_iter().fold(Router::new(), route)).await
}
