//! The one place where a missing answer becomes a gRPC code.

use tonic::{Code, Status};

use crate::{
    core::{index::NotFound, policy::Undecided},
    engine::NoAnswer,
};

impl From<NoAnswer> for Status {
    fn from(reason: NoAnswer) -> Self {
        let code = match &reason {
            NoAnswer::Invalid(_) | NoAnswer::NoObject | NoAnswer::NotOffered(_) | NoAnswer::NotForSidecar(_) => {
                Code::InvalidArgument
            }
            NoAnswer::OtherWorkload(_)
            | NoAnswer::OtherNamespace(_)
            | NoAnswer::NotFound(NotFound::Object(_) | NotFound::Target(_)) => Code::NotFound,
            NoAnswer::NotSetUp(_) | NoAnswer::NotFound(_) | NoAnswer::Undecided(Undecided::Unsupported(_)) => {
                Code::FailedPrecondition
            }
            NoAnswer::Blind(_) | NoAnswer::NoCluster | NoAnswer::Undecided(_) => Code::Unavailable,
        };
        Self::new(code, reason.to_string())
    }
}
