//! Who may report, who may ask, and what a tenant can reach.

use base64::prelude::*;
use serde_json::json;
use tonic::{
    Code,
    transport::{Certificate, Channel, ClientTlsConfig, Identity},
};

use crate::{
    cluster::{chat, start},
    engines::serve,
    support::{
        api_server::{ApiServer, SHARED},
        ensure, eventually,
        keda::Keda,
        node::Node,
        objects::{Space, crd, keda_crd},
        pki::Authority,
        process::{Process, gpu_scaler, refusal},
        prometheus::Prometheus,
        replace_file,
    },
};

/// With the chart's flags for the agent port.
pub fn secured(space: &Space) -> Process {
    Process::start(&mut space.serve(&space.scaler_flags(&["--agent-service", "--agent-tls", "--agent-ca"])))
}

async fn published_ca(space: &Space, other_than: &str) -> String {
    let map = space.object("v1", "ConfigMap", "gpu-scaler-agent-ca", json!({}));
    eventually(async || {
        space.admin.read(&map).await["data"]["ca.crt"]
            .as_str()
            .filter(|ca| *ca != other_than)
            .map(Into::into)
            .ok_or("no CA")
    })
    .await
}

pub fn agent(node: &Node, scalers: &str, ca: &str, token: Option<&str>) -> Process {
    replace_file(&node.gpus.path("ca.crt"), ca);
    let mut command = node.agent(scalers);
    command.arg("--server-name=gpu-scaler").arg("--ca-file").arg(node.gpus.path("ca.crt"));
    if let Some(token) = token {
        replace_file(&node.gpus.path("token"), token);
        command.arg("--token-file").arg(node.gpus.path("token"));
    }
    Process::start(&mut command)
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_agent_needs_a_live_token_for_its_own_node() {
    let space = Space::new(&SHARED).await;
    let node = chat(&space, &[50]).await;
    let scaler = secured(&space);
    let (address, ca) = (scaler.address("--agent-listen").await, published_ca(&space, "").await);
    let keda = space.keda(&scaler, "chat").await;

    let good = space.node_token("gpu-scaler-agent", "a", "gpu-scaler").await;
    let forged = format!("{}.{}", good.rsplit_once('.').unwrap().0, BASE64_URL_SAFE_NO_PAD.encode([0; 256]));
    for (token, reason) in [
        (None, "a token is required"),
        (Some(space.node_token("gpu-scaler", "a", "gpu-scaler").await), "not that of the agents' service account"),
        (Some(SHARED.expiring(&good, -5)), "is not valid"),
        (Some(forged), "is not valid"),
        (Some(space.node_token("gpu-scaler-agent", "a", "another-service").await), "is not valid"),
        (
            Some(space.admin.token(&space.name, "gpu-scaler-agent", json!({"audiences": ["gpu-scaler"]})).await),
            "names no node",
        ),
    ] {
        let refused = agent(&node, &address, &ca, token.as_deref());
        refused.logs(reason).await;
        assert_eq!(refused.page("/readyz").await.0, 503);
    }
    agent(&node, &address, &Authority::new().pem(), Some(&good)).logs("invalid peer certificate").await;
    Process::start(node.agent(&address).args(["--token", &good])).logs("sending readings to").await;

    // It says that it is node "a", and has the pod's readings, but its token is from node "b".
    let impostor = agent(&node, &address, &ca, Some(&space.node_token("gpu-scaler-agent", "b", "gpu-scaler").await));
    impostor.page_becomes("/readyz", 200).await;
    keda.fails(Code::Unavailable, "no agent has reported from node a").await;

    let honest = agent(&node, &address, &ca, Some(&SHARED.expiring(&good, 8)));
    // However late it connects, its token has a few seconds left.
    eventually(async || {
        replace_file(&node.gpus.path("token"), &SHARED.expiring(&good, 8));
        ensure(keda.value().await.ok().flatten(), |value| *value == Some(50.0))
    })
    .await;
    honest.logs("is not valid").await;
    keda.fails(Code::Unavailable, "no agent has reported").await;
    replace_file(&node.gpus.path("token"), &good);
    keda.becomes(50.0).await;
    assert!(!(scaler.log() + &honest.log()).contains(&good[..40]));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn replicas_share_a_generated_certificate_until_the_secret_is_emptied() {
    let space = Space::new(&SHARED).await;
    let node = chat(&space, &[50]).await;
    let token = space.node_token("gpu-scaler-agent", "a", "gpu-scaler").await;
    let mut ca = String::new();
    for percent in [51, 52] {
        let scalers = [secured(&space), secured(&space)];
        let addresses =
            format!("{},{}", scalers[0].address("--agent-listen").await, scalers[1].address("--agent-listen").await);
        ca = published_ca(&space, &ca).await;
        node.gpus.play(&format!("gpu GPU-0 util={percent}"));
        let _agent = agent(&node, &addresses, &ca, Some(&token));
        for scaler in &scalers {
            space.keda(scaler, "chat").await.becomes(f64::from(percent)).await;
        }
        space
            .admin
            .patch(&space.object("v1", "Secret", "gpu-scaler-agent-tls", json!({})), json!({"data": null}))
            .await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn the_users_own_secret_may_come_late() {
    let space = Space::without_keda(&SHARED, &["agent.tls.source=secret", "agent.tls.secretName=own"]).await;
    space.admin.apply(&keda_crd()).await;
    let node = chat(&space, &[50]).await;
    let scaler = secured(&space);
    scaler.logs("\"own\" not found").await;
    let keda = space.keda(&scaler, "chat").await;
    assert_eq!(keda.spec().await.unwrap().target_size, 70);

    let authority = Authority::new();
    let ((cert, key), ca) = (authority.issue("gpu-scaler"), authority.pem());
    let data = json!({"stringData": {"tls.crt": cert, "tls.key": key, "ca.crt": ca}});
    space.admin.apply(&space.object("v1", "Secret", "own", data)).await;
    assert_eq!(published_ca(&space, "").await, ca);
    let token = space.node_token("gpu-scaler-agent", "a", "gpu-scaler").await;
    let _agent = agent(&node, &scaler.address("--agent-listen").await, &ca, Some(&token));
    keda.becomes(50.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_trigger_cannot_read_another_namespace() {
    let (theirs, ours) = (Space::new(&SHARED).await, Space::without_keda(&SHARED, &["namespaces={{}}"]).await);
    let node = chat(&theirs, &[90]).await;
    ours.deploy("spy", &["a"]).await;
    let (everywhere, _agents) = {
        let scaler = Process::start(&mut theirs.serve(&[]));
        let agent = Process::start(&mut node.agent(&scaler.address("--agent-listen").await));
        (scaler, agent)
    };
    theirs.keda(&everywhere, "chat").await.becomes(90.0).await;
    let spy = ours.keda(&everywhere, "spy").await;
    spy.with(&[("podSelector", "app=chat")]).fails(Code::FailedPrecondition, "matches none").await;
    spy.with(&[("namespace", &theirs.name)]).fails(Code::InvalidArgument, "namespace").await;
    // A pod of the same name on the same node does not get the other's GPU.
    ours.deploy("chat", &["a"]).await;
    ours.keda(&everywhere, "chat").await.fails(Code::Unavailable, "it has no GPU").await;

    // With `namespaces`, the chart grants only Roles, and they are enough.
    let (confined, _agents) = start(&ours, &[&node]).await;
    ours.keda(&confined, "chat").await.fails(Code::Unavailable, "it has no GPU").await;
    theirs.keda(&confined, "chat").await.fails(Code::NotFound, "outside the namespaces").await;
    Process::start(&mut ours.serve(&[])).logs("forbidden").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn another_pod_is_answered_only_what_an_object_declares() {
    let space = Space::without_keda(&SHARED, &["namespaces={{}}"]).await;
    space.admin.apply(&keda_crd()).await;
    space.admin.apply(&crd("keda.sh", "ScaledJob", json!({}))).await;
    let _sites = serve(&space, "chat", &["jobs 3;revenue 900"]).await;
    let declare = async |series: &[&str]| {
        let metadata = |series| json!({"series": series, "port": "http", "targetValueFromEnv": "TARGET"});
        let triggers = series.iter().map(|own| json!({"type": "external-push", "metadata": metadata(own)}));
        space.admin.apply(&space.scaled_object("chat", &triggers.collect::<Vec<_>>())).await;
    };
    declare(&["jobs"]).await;
    let scaler = Process::start(&mut space.serve(&["--namespace", &space.name]));
    let afar = Keda::from_afar(&scaler.address("--listen").await).about(&space.name, "chat");
    let reading = |keda: &Keda, series| keda.only(&[("series", series), ("port", "http"), ("targetValueFromEnv", "1")]);
    reading(&afar, "jobs").becomes(3.0).await;

    let undeclared = reading(&afar, "revenue");
    undeclared.fails(Code::PermissionDenied, "on loopback only").await;
    // Nor does it matter that a local caller has had the series collected.
    reading(&space.keda(&scaler, "chat").await, "revenue").becomes(900.0).await;
    undeclared.fails(Code::PermissionDenied, "on loopback only").await;
    undeclared.with(&[("credentials", "any")]).fails(Code::PermissionDenied, "on loopback only").await;
    undeclared.about("other", "chat").fails(Code::NotFound, "outside the namespaces").await;

    // KEDA may be quicker than the scaler's watch.
    assert_eq!(undeclared.spec().await.unwrap().target_size, 1);
    let mut stream = undeclared.activity().await;
    assert!(tokio::time::timeout(std::time::Duration::from_secs(1), stream.message()).await.is_err());
    declare(&["jobs", "revenue"]).await;
    assert!(stream.message().await.unwrap().unwrap().result);
    undeclared.becomes(900.0).await;

    declare(&["jobs"]).await;
    let ending = async { while stream.message().await.unwrap().is_some() {} };
    tokio::time::timeout(crate::support::PATIENCE, ending).await.unwrap();
    undeclared.fails(Code::PermissionDenied, "on loopback only").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, helm and prometheus"]
async fn a_scaled_job_is_answered_once_kedas_resources_exist() {
    let server = ApiServer::start();
    let (space, prometheus) = (Space::without_keda(&server, &[]).await, Prometheus::start(&[], &[]));
    let scaler = Process::start(&mut space.serve(&["--prometheus-url", &prometheus.url(), "--allow-raw-queries"]));
    let entries = [("query", "vector(5)"), ("targetValue", "1")];
    let job = Keda::from_afar(&scaler.address("--listen").await).about(&space.name, "batch").only(&entries);
    assert_eq!(job.spec().await.unwrap().target_size, 1);
    job.fails(Code::Unavailable, "is KEDA installed").await;

    space.admin.apply(&keda_crd()).await;
    space.admin.apply(&crd("keda.sh", "ScaledJob", json!({}))).await;
    job.fails(Code::PermissionDenied, "no ScaledObject or ScaledJob").await;
    let trigger = json!({"type": "external", "metadata": std::collections::BTreeMap::from(entries)});
    let spec = json!({"spec": {"jobTargetRef": {"template": {}}, "triggers": [trigger]}});
    space.admin.apply(&space.object("keda.sh/v1alpha1", "ScaledJob", "batch", spec)).await;
    job.becomes(5.0).await;
    job.with(&[("query", "vector(6)")]).fails(Code::PermissionDenied, "exactly this metadata").await;
}

#[tokio::test]
async fn mutual_tls_towards_keda_follows_replaced_files() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let folder = tempfile::TempDir::new().unwrap();
    let (first, second) = (Authority::new(), Authority::new());
    let serve = || {
        let mut command = gpu_scaler(&["serve"]);
        for (flag, file) in
            [("--tls-cert-file", "tls.crt"), ("--tls-key-file", "tls.key"), ("--tls-client-ca-file", "ca.crt")]
        {
            command.arg(flag).arg(folder.path().join(file));
        }
        command
    };
    assert!(refusal(&mut serve()).contains("cannot read"));
    first.write(folder.path(), "localhost");
    let scaler = Process::start(&mut serve());
    let address = scaler.address("--listen").await;
    let answers = async |trusted: &Authority, issuer: Option<&Authority>| {
        let mut tls =
            ClientTlsConfig::new().domain_name("localhost").ca_certificate(Certificate::from_pem(trusted.pem()));
        if let Some((cert, key)) = issuer.map(|issuer| issuer.issue("keda")) {
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let endpoint = Channel::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap();
        Keda::over(endpoint.connect_lazy()).spec().await.is_ok()
    };
    assert!(answers(&first, Some(&first)).await);
    assert!(!answers(&first, None).await && !answers(&first, Some(&second)).await);
    assert!(Keda::to(&address).spec().await.is_err());

    replace_file(&folder.path().join("tls.key"), "half written");
    scaler.logs("not a private key").await;
    assert!(answers(&first, Some(&first)).await);
    second.write(folder.path(), "localhost");
    eventually(async || ensure(answers(&second, Some(&second)).await, |answered| *answered)).await;
    assert!(!answers(&second, Some(&first)).await);
}
