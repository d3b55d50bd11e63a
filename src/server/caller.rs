//! Who is calling on KEDA's port.

use tonic::Request;

use crate::net::connections::Standing;

#[derive(Clone, Copy)]
pub struct Caller {
    /// By its own word, so this must grant nothing.
    pub is_keda: bool,
    /// It is in the scaler's own pod, or may port-forward to it. Only such a caller may ask what no object declares.
    pub is_local: bool,
}

impl Caller {
    /// KEDA sends Go's plain user agent. grpcurl and other tools put their own name first.
    /// A connection of KEDA's is the last to be closed when the port is full.
    pub fn of<T>(request: &Request<T>) -> Self {
        let agent = request.metadata().get("user-agent");
        let is_keda = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"grpc-go/"));
        if is_keda {
            Standing::trust(request.extensions());
        }
        Self { is_keda, is_local: Standing::is_local(request.extensions()) }
    }
}
