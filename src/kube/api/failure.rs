//! Why a request to the API server failed, in words that say what to do.

use std::time::Duration;

use http::{StatusCode, response::Parts};
use kube::core::Status;

use crate::{
    model::text::{printable, with_causes},
    net::http::retry_after,
};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    pub retry_after: Option<Duration>,
    /// With a 410 in the middle of a list, the token that goes on with the objects as they are now.
    pub continue_token: Option<String>,
    text: String,
}

impl Failure {
    pub fn other(text: impl Into<String>) -> Self {
        Self { code: None, retry_after: None, continue_token: None, text: text.into() }
    }

    pub fn late() -> Self {
        Self::other("the API server does not answer in time")
    }

    pub fn behind() -> Self {
        Self::other("the watch is behind the API server, or has stalled")
    }

    pub fn unreachable(error: &dyn std::error::Error) -> Self {
        Self::other(format!("cannot reach the API server ({})", with_causes(error)))
    }

    /// The body is a Status, or else plain text, as from priority and fairness or from a proxy.
    pub fn of_response(head: &Parts, body: &[u8]) -> Self {
        let plain = || Status { message: String::from_utf8_lossy(body).into(), ..Status::default() };
        let status = Status { code: head.status.as_u16(), ..serde_json::from_slice(body).unwrap_or_else(|_| plain()) };
        Self { retry_after: retry_after(&head.headers), ..status.into() }
    }

    pub fn saying(self, text: &str) -> Self {
        Self { text: text.into(), ..self }
    }

    pub fn is_server_error(&self) -> bool {
        matches!(self.code, Some(500..))
    }

    /// Someone has to change something: waiting will not mend it.
    pub fn is_lasting(&self) -> bool {
        matches!(self.code, Some(401 | 403 | 404))
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let message = printable(status.message.trim(), 400);
        let detail = if message.is_empty() { String::new() } else { format!(" ({message})") };
        let text = match StatusCode::from_u16(status.code) {
            Ok(StatusCode::FORBIDDEN) => format!("{message}; an administrator can grant this permission"),
            Ok(StatusCode::TOO_MANY_REQUESTS) => format!("the API server is limiting requests with 429{detail}"),
            Ok(code) if code.is_server_error() => format!("the API server answered {code}{detail}"),
            _ => message,
        };
        let continue_token = status.metadata.and_then(|list| list.continue_).filter(|token| !token.is_empty());
        Self { code: Some(status.code), retry_after: None, continue_token, text }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => (*status).into(),
            other => Self::unreachable(&other),
        }
    }
}
