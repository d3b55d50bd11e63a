pub mod api_server;
pub mod front;
pub mod gpus;
pub mod keda;
pub mod node;
pub mod objects;
pub mod pages;
pub mod pki;
pub mod process;
pub mod prometheus;
pub mod proxy;

use std::{fmt::Debug, time::Duration};

use tokio::time::{Instant, sleep};

pub mod wire {
    use tonic_prost::ProstCodec as Codec;

    tonic::include_proto!("externalscaler");
    tonic::include_proto!("v1");
}

/// It only bounds a failure, so it is several times the longest wait: a goal's first figures take two or three
/// blocks of 15 s, even on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Retries until `attempt` succeeds, and otherwise fails with its last error.
///
/// A scenario that must fit one of the scaler's own deadlines goes in here whole, with new processes in each attempt.
pub async fn eventually<T, E: Debug>(mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let began = Instant::now();
        match attempt().await {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "gave up waiting; the last result was {last:?}"),
        }
        // Costly attempts, such as running a command, leave most of the machine to what they wait for.
        sleep((began.elapsed() * 4).clamp(Duration::from_millis(50), Duration::from_millis(250))).await;
    }
}

pub fn ensure<T>(value: T, test: impl FnOnce(&T) -> bool) -> Result<T, T> {
    if test(&value) { Ok(value) } else { Err(value) }
}

/// A loopback address for a server whose address must be known before it starts. Each has an IP of its own, so
/// that no other test can take the port. The ports are above Istio's, which are not scraped.
pub fn spare_address() -> String {
    format!("127.{}.{}.{}:{}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255), fastrand::u16(16_000..30_000))
}

/// No reader ever sees half of the file.
pub fn replace_file(path: &std::path::Path, content: &str) {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, content).unwrap();
    std::fs::rename(draft, path).unwrap();
}

pub fn http() -> reqwest::Client {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}
