//! An HTTP server on loopback whose answer a test can change.

use std::sync::Arc;

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::spare_address;

type Handler = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

#[derive(Clone)]
pub struct Site {
    pub address: String,
    handler: Arc<Mutex<Handler>>,
    /// The path of each request so far.
    pub requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub async fn new(page: &str) -> Self {
        let nothing: Handler = Arc::new(|_| Box::pin(async { Response::default() }));
        let site = Self { address: spare_address(), handler: Arc::new(Mutex::new(nothing)), requests: Arc::default() };
        site.show(page);
        let this = site.clone();
        let router = axum::Router::new().fallback(async move |request: Request| {
            this.requests.lock().push(request.uri().path().into());
            let handler = this.handler.lock().clone();
            handler(request).await
        });
        tokio::spawn(axum::serve(TcpListener::bind(&site.address).await.unwrap(), router).into_future());
        site
    }

    /// A semicolon ends a line.
    pub fn show(&self, page: &str) {
        let page: String = page.split(';').map(|line| format!("{}\n", line.trim())).collect();
        self.answer(move |_| std::future::ready(page.clone()));
    }

    pub fn answer<F: Future<Output: IntoResponse> + Send + 'static>(
        &self,
        handler: impl Fn(Request) -> F + Send + Sync + 'static,
    ) {
        *self.handler.lock() = Arc::new(move |request| {
            let response = handler(request);
            Box::pin(async move { response.await.into_response() })
        });
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
