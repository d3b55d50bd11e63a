//! Who may send readings.

use subtle::ConstantTimeEq;
use tonic::{Status, metadata::MetadataMap};
use tracing::warn;

use crate::{
    kube::api::token_review::{NodePass, Refusal, Reviewer},
    model::time::Moment,
    net::token::Token,
};

pub enum Auth {
    Anyone,
    Shared(Token),
    ServiceAccount(std::sync::Arc<Reviewer>),
}

/// What a sender's credentials allow.
#[derive(Clone, Default)]
pub struct Pass {
    /// The only node that it may report for.
    pub node: Option<String>,
    pub expires: Option<Moment>,
}

impl Auth {
    pub async fn check(&self, headers: &MetadataMap) -> Result<Pass, Status> {
        let offered = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let offered = offered.ok_or_else(|| Status::unauthenticated("a token is required; give it with --token-file"));
        match self {
            Self::Anyone => Ok(Pass::default()),
            Self::ServiceAccount(reviewer) => match reviewer.check(offered?).await {
                Ok(NodePass { node, expires }) => Ok(Pass { node: Some(node), expires: Some(expires) }),
                Err(refusal @ Refusal::Invalid) => Err(Status::unauthenticated(refusal.to_string())),
                Err(refusal @ Refusal::Unchecked(_)) => Err(Status::unavailable(refusal.to_string())),
                Err(refusal) => Err(Status::permission_denied(refusal.to_string())),
            },
            Self::Shared(token) => {
                let offered = offered?;
                let expected = token.read().await.map_err(|problem| {
                    warn!("{problem}");
                    Status::unavailable("the receiver cannot read its own token")
                })?;
                let same: bool = offered.as_bytes().ct_eq(expected.as_bytes()).into();
                if same {
                    Ok(Pass::default())
                } else {
                    Err(Status::unauthenticated("the tokens of the two ends differ"))
                }
            }
        }
    }
}
