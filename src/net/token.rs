//! A bearer token, given outright or in a file that may be replaced at any time.

use std::path::PathBuf;

use base64::prelude::*;
use serde_json::Value;

#[derive(Clone)]
pub enum Token {
    Given(String),
    File(PathBuf),
}

impl Token {
    pub async fn read(&self) -> Result<String, String> {
        let (text, origin) = match self {
            Self::Given(text) => (text.clone(), "the token".into()),
            Self::File(path) => {
                let origin = format!("the token in {}", path.display());
                (
                    tokio::fs::read_to_string(path).await.map_err(|error| format!("cannot read {origin}: {error}"))?,
                    origin,
                )
            }
        };
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(format!("{origin} is empty")),
            token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.into()),
            _ => Err(format!("{origin} may have only ASCII letters, digits and punctuation")),
        }
    }
}

/// They are read without checking the signature.
pub fn jwt_claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}
