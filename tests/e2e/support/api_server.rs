//! A real etcd and kube-apiserver. Unless a test starts the controllers, it writes every status itself.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::SystemTime,
};

use base64::prelude::*;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use super::{eventually, pki::Authority, spare_address};

/// Its shell waits for our end of a pipe to close, so it is cleaned up even after a static's owner has exited.
struct Tethered(Child);

impl Tethered {
    fn start(script: &str, args: &[String], log: File) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", script, "sh"]).args(args).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        Self(shell.spawn().unwrap())
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

pub struct ApiServer {
    pub address: String,
    controllers: Option<Tethered>,
    server: Option<Tethered>,
    _etcd: Tethered,
    _cleaner: Tethered,
    etcd_address: String,
    folder: PathBuf,
    signing_key: KeyPair,
}

/// For tests that do it no harm. Each keeps to its own namespaces.
pub static SHARED: LazyLock<ApiServer> = LazyLock::new(ApiServer::start);

impl ApiServer {
    pub fn start() -> Self {
        for program in ["etcd", "kube-apiserver"] {
            assert!(Command::new(program).arg("--version").output().is_ok(), "{program} is not on PATH");
        }
        let folder = tempfile::TempDir::new().unwrap().keep();
        let (address, etcd_address) = (spare_address(), spare_address());
        let signing_key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        fs::write(folder.join("signing.key"), signing_key.serialize_pem()).unwrap();
        fs::write(folder.join("tokens"), "admin,admin,admin,system:masters\n").unwrap();
        Authority::new().write(&folder, "localhost");

        let log = || File::create(folder.join("etcd.log")).unwrap();
        let cleaner = Tethered::start("read _; sleep 1; rm -rf \"$1\"", &[folder.display().to_string()], log());
        let etcd = [
            "etcd".into(),
            "--unsafe-no-fsync".into(),
            format!("--data-dir={}/etcd", folder.display()),
            format!("--listen-client-urls=http://{etcd_address}"),
            format!("--advertise-client-urls=http://{etcd_address}"),
            format!("--listen-peer-urls=http://{}", spare_address()),
        ];
        let etcd = Tethered::start(RUN, &etcd, log());
        let mut server = Self {
            address,
            controllers: None,
            server: None,
            _etcd: etcd,
            _cleaner: cleaner,
            etcd_address,
            folder,
            signing_key,
        };
        server.resume();
        server
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn resume(&mut self) {
        let ((host, port), folder) = (self.address.split_once(':').unwrap(), self.folder.display());
        let line = format!(
            "kube-apiserver --etcd-servers=http://{} --bind-address={host} --secure-port={port} \
             --advertise-address=192.0.2.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/16 \
             --authorization-mode=RBAC --allow-privileged --disable-admission-plugins=ServiceAccount \
             --token-auth-file={folder}/tokens --tls-cert-file={folder}/tls.crt --tls-private-key-file={folder}/tls.key \
             --service-account-issuer=https://localhost --service-account-key-file={folder}/signing.key \
             --service-account-signing-key-file={folder}/signing.key",
            self.etcd_address
        );
        let args: Vec<String> = line.split(' ').map(Into::into).collect();
        self.server = Some(Tethered::start(RUN, &args, File::create(self.folder.join("api.log")).unwrap()));
    }

    /// Those for Deployments, ReplicaSets and HPAs. The HPA syncs every second, with no stabilization.
    /// The server must be up, because they wait only briefly for it.
    pub fn start_controllers(&mut self) {
        let program = "kube-controller-manager";
        assert!(Command::new(program).arg("--version").output().is_ok(), "{program} is not on PATH");
        let line = format!(
            "{program} --kubeconfig={} --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=200 \
             --controllers=deployment,replicaset,horizontalpodautoscaling \
             --horizontal-pod-autoscaler-sync-period=1s --horizontal-pod-autoscaler-downscale-stabilization=0s",
            self.kubeconfig(&self.address, "admin").display()
        );
        let args: Vec<String> = line.split(' ').map(Into::into).collect();
        let log = File::create(self.folder.join("controllers.log")).unwrap();
        self.controllers = Some(Tethered::start(RUN, &args, log));
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// `address` may be that of a proxy.
    pub fn kubeconfig(&self, address: &str, token: &str) -> PathBuf {
        self.kubeconfig_for(&format!("https://{address}"), token)
    }

    pub fn kubeconfig_for(&self, url: &str, token: &str) -> PathBuf {
        let cluster = json!({
            "server": url, "tls-server-name": "localhost", "certificate-authority": self.folder.join("ca.crt"),
        });
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let path = self.folder.join(format!("kubeconfig-{}", fastrand::u64(..)));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// With the rights of this token.
    pub async fn client(&self, token: &str) -> Admin {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let file = Kubeconfig::read_from(self.kubeconfig(&self.address, token)).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        Admin(config.try_into().unwrap())
    }

    /// Waits until the server is up.
    pub async fn admin(&self) -> Admin {
        let admin = self.client("admin").await;
        eventually(async || admin.0.request_text(http::Request::get("/readyz").body(vec![]).unwrap()).await).await;
        admin
    }

    /// The same token with a shorter life than the API server will issue. It may be negative.
    pub fn expiring(&self, token: &str, seconds: i64) -> String {
        let parts: Vec<&str> = token.split('.').collect();
        let mut claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(parts[1]).unwrap()).unwrap();
        claims["exp"] = json!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds);
        let signed = format!("{}.{}", parts[0], BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(self.signing_key.sign(signed.as_bytes()).unwrap()))
    }
}

const RUN: &str = "\"$@\" & read _; kill -9 $!; wait";

#[derive(Clone)]
pub struct Admin(kube::Client);

fn path_of(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let version = text(&object["apiVersion"]);
    let root = if version.contains('/') { "apis" } else { "api" };
    let within = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let plural =
        (text(&object["kind"]).to_lowercase() + "s").replace("policys", "policies").replace("classs", "classes");
    format!("/{root}/{version}{within}/{plural}/{}", text(&object["metadata"]["name"]))
}

impl Admin {
    pub async fn send(&self, method: &str, path: &str, kind: &str, body: &Value) -> Result<Value, kube::Error> {
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", format!("application/{kind}"));
        self.0.request(request.body(if body.is_null() { vec![] } else { body.to_string().into() }).unwrap()).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.send("GET", path, "json", &Value::Null).await.unwrap()
    }

    pub async fn read(&self, object: &Value) -> Value {
        self.get(&path_of(object)).await
    }

    /// With its status, if it has one. It retries, as a new CRD is not served at once.
    pub async fn apply(&self, object: &Value) -> Value {
        let mut applied = Value::Null;
        for part in ["", "/status"].into_iter().take(1 + usize::from(object.get("status").is_some())) {
            let path = format!("{}{part}?fieldManager=test&force=true&fieldValidation=Strict", path_of(object));
            applied = eventually(async || self.send("PATCH", &path, "apply-patch+yaml", object).await).await;
        }
        applied
    }

    pub async fn patch(&self, object: &Value, patch: Value) {
        self.send("PATCH", &path_of(object), "merge-patch+json", &patch).await.unwrap();
    }

    /// With no kubelet, a pod that is given any grace stays Terminating.
    pub async fn delete(&self, object: &Value, grace: u32) {
        self.send("DELETE", &path_of(object), "json", &json!({"gracePeriodSeconds": grace})).await.unwrap();
    }

    pub async fn token(&self, namespace: &str, account: &str, mut spec: Value) -> String {
        // No kubelet renews it, and the soak can outlast the usual hour.
        spec["expirationSeconds"] = 86_400.into();
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let answer = self.send("POST", &path, "json", &json!({"spec": spec})).await.unwrap();
        answer["status"]["token"].as_str().unwrap().into()
    }
}
