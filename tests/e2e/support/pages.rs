//! An HTTP server on loopback whose answer a test can change.

use std::sync::Arc;

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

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
        Self::at(spare_address(), page).await
    }

    /// Another site at another IP address, as a second pod of one template is.
    pub async fn on_same_port(&self, page: &str) -> Self {
        let (spare, port) = (spare_address(), self.address.split_once(':').unwrap().1);
        Self::at(format!("{}:{port}", spare.split_once(':').unwrap().0), page).await
    }

    async fn at(address: String, page: &str) -> Self {
        let nothing: Handler = Arc::new(|_| Box::pin(async { Response::default() }));
        let site = Self { address, handler: Arc::new(Mutex::new(nothing)), requests: Arc::default() };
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

    /// The same site at another address, where it speaks TLS with this certificate and key.
    pub async fn behind_tls(&self, (certificate, key): (String, String)) -> Self {
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let versions = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = versions.unwrap().with_no_client_auth();
        let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap()).unwrap();
        let (acceptor, plain, address) = (TlsAcceptor::from(Arc::new(config)), self.address.clone(), spare_address());
        let listener = TcpListener::bind(&address).await.unwrap();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (handshake, plain) = (acceptor.accept(socket), plain.clone());
                tokio::spawn(async move {
                    copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(plain).await?).await
                });
            }
        });
        Self { address, ..self.clone() }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
