//! Requests to the Kubernetes API server, and the parts of the agent port's security that depend on it.

pub mod access;
pub mod certificate;
pub mod client;
pub mod connection;
pub mod event;
pub mod failure;
mod json;
pub mod token_review;
