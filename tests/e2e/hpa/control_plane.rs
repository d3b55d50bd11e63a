//! One control plane for all the HPA's tests: an API server, its controllers, and the metrics adapter.

use serde_json::json;
use tokio::sync::{OnceCell, oneshot};

use super::adapter::{self, Reads};
use crate::support::{
    api_server::{Admin, ApiServer},
    eventually,
};

/// The other tests write every status themselves, so they cannot share it.
pub struct ControlPlane {
    pub server: &'static ApiServer,
    pub reads: Reads,
}

impl ControlPlane {
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<ControlPlane> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    async fn start() -> Self {
        let mut server = ApiServer::start();
        let admin = server.admin().await;
        server.start_controllers();

        let (server, reads) = (&*Box::leak(Box::new(server)), Reads::default());
        register_adapter(&admin, start_adapter(server, reads.clone()).await).await;
        Self { server, reads }
    }
}

/// Returns the port. The adapter has a thread of its own, because each test's runtime ends with that test.
async fn start_adapter(server: &'static ApiServer, reads: Reads) -> u16 {
    let (announce, port) = oneshot::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            announce.send(listener.local_addr().unwrap().port()).unwrap();
            adapter::serve(listener, server.admin().await, reads).await;
        });
    });
    port.await.unwrap()
}

/// Makes the API server pass requests for external metrics on to the adapter.
async fn register_adapter(admin: &Admin, port: u16) {
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "adapter", "namespace": "default"},
        "spec": {"type": "ExternalName", "externalName": "localhost"},
    });
    let api_service = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": "v1beta1.external.metrics.k8s.io"},
        "spec": {
            "group": "external.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"name": "adapter", "namespace": "default", "port": port},
        },
    });
    admin.apply(&service).await;
    admin.apply(&api_service).await;
    eventually(async || admin.send("GET", adapter::ROOT, "json", &json!(null)).await).await;
}
