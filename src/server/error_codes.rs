//! The one place where a missing answer becomes a gRPC code.

use tonic::{Code, Status};

use crate::model::error::{NotFound, ScalerError, Undecided};

impl From<ScalerError> for Status {
    fn from(reason: ScalerError) -> Self {
        Self::from(&reason)
    }
}

impl From<&ScalerError> for Status {
    fn from(reason: &ScalerError) -> Self {
        let code = match reason {
            ScalerError::Invalid(_)
            | ScalerError::NoObject
            | ScalerError::NotOffered(_)
            | ScalerError::NotForSidecar(_) => Code::InvalidArgument,
            ScalerError::OtherWorkload(_)
            | ScalerError::OtherNamespace(_)
            | ScalerError::NotFound(NotFound::Object(_) | NotFound::Target(_)) => Code::NotFound,
            ScalerError::NotSetUp(_)
            | ScalerError::NotFound(_)
            | ScalerError::Undecided(Undecided::Unsupported(_) | Undecided::GatewayMisconfigured(_)) => {
                Code::FailedPrecondition
            }
            ScalerError::Undeclared(_) => Code::PermissionDenied,
            ScalerError::OverLimit(_) => Code::ResourceExhausted,
            ScalerError::CacheStale(_) | ScalerError::NoCluster | ScalerError::Undecided(_) => Code::Unavailable,
        };
        Self::new(code, reason.to_string())
    }
}
