//! The examples of gateways, groups and pools, against stand-in pages.

use std::{collections::BTreeMap, fs};

use axum::{extract::Request, response::IntoResponse};
use http::StatusCode;
use serde_json::{Value, json};
use tonic::Code;

use crate::{
    chart::pod_spec,
    engines::{pod_at, serve, vllm},
    manifests::{documents, in_project},
    service::next,
    start_up::caller,
    support::{
        api_server::SHARED,
        ensure, eventually,
        keda::Keda,
        objects::{Space, crd, helm},
        pages::Site,
        pki::Authority,
        process::Process,
    },
};

const PICKER: &str = "llm_d_epp_info 1";

fn picker_holding(model: &str, count: u32) -> String {
    format!("{PICKER}; llm_d_epp_flow_control_queue_size{{model_name=\"{model}\"}} {count}")
}

async fn gateway(space: &Space, service: &str, page: &str) -> Site {
    let (site, spec) = (Site::new(page).await, json!({"selector": {"app": service}, "ports": [{"port": 80}]}));
    space.admin.apply(&space.object("v1", "Service", service, json!({"spec": spec}))).await;
    space.admin.apply(&pod_at(space, &format!("{service}-0"), &site)).await;
    site
}

/// Applies the example's ScaledObjects with a short window, and returns what KEDA would ask of each.
async fn apply_example(space: &Space, scaler: &Process, file: &str) -> Vec<Keda> {
    let mut callers = Vec::new();
    let objects = documents(&fs::read_to_string(in_project("deploy/examples").join(file)).unwrap());
    for mut object in objects.into_iter().filter(|object| object["kind"] == "ScaledObject") {
        object["metadata"]["namespace"] = space.name.as_str().into();
        // Dynamo's operator is not installed here.
        if object["spec"]["scaleTargetRef"]["kind"] == "DynamoGraphDeploymentScalingAdapter" {
            object["spec"]["scaleTargetRef"] = json!({"name": "chat"});
        }
        object["spec"]["triggers"][0]["metadata"]["window"] = "1s".into();
        space.admin.apply(&object).await;
        let mut keda =
            caller(scaler, "grpc-go/1").await.about(&space.name, object["metadata"]["name"].as_str().unwrap());
        keda.object.scaler_metadata =
            serde_json::from_value(object["spec"]["triggers"][0]["metadata"].clone()).unwrap();
        callers.push(keda);
    }
    callers
}

fn start(space: &Space, flags: &[&str]) -> Process {
    Process::start(space.serve(&["--namespace", &space.name]).args(flags))
}

async fn is_woken_by(keda: &Keda, gateway: &Site, page: &str) {
    keda.becomes_active(false).await;
    let mut pushes = keda.activity().await;
    gateway.show(page);
    assert_eq!(next(&mut pushes).await, Some(true));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn llm_d_is_read_with_the_examples_token_and_wakes_the_workload() {
    let (space, folder) = (Space::new(&SHARED).await, tempfile::tempdir().unwrap());
    let chart = documents(
        &helm("template", &["-f", in_project("deploy/examples/gateway-llm-d-values.yaml").to_str().unwrap()]).unwrap(),
    );
    assert!(pod_spec(&chart, "Deployment").to_string().contains("--scrape-config"));
    let config = chart.iter().find_map(|object| object["data"]["config.yaml"].as_str()).unwrap();
    let config = config
        .replace("- ml", &format!("- {}", space.name))
        .replace("/etc/gpu-scaler-scraping", folder.path().to_str().unwrap());
    fs::write(folder.path().join("config"), config + "- {name: theirs, namespaces: [other], bearerTokenFile: /none}\n")
        .unwrap();
    fs::write(folder.path().join("token"), "s3cret\n").unwrap();
    serve(&space, "chat", &[]).await;
    let picker = gateway(&space, "chat-epp", "").await;
    picker.answer(async |request: Request| match request.headers().get("authorization") {
        Some(token) if token == "Bearer s3cret" => PICKER.into_response(),
        _ => StatusCode::UNAUTHORIZED.into_response(),
    });
    let scaler = start(&space, &["--scrape-config", folder.path().join("config").to_str().unwrap()]);
    let keda = apply_example(&space, &scaler, "gateway-llm-d.yaml").await.remove(0);
    keda.becomes(0.0).await;

    let without_token = keda.only(&[("ttft", "2s"), ("gateway", "chat-epp")]);
    without_token.fails(Code::Unavailable, "401 Unauthorized; set gatewayCredentials").await;
    keda.with(&[("gatewayCredentials", "theirs")]).fails(Code::InvalidArgument, "belongs to other namespaces").await;
    is_woken_by(&keda, &picker, &picker_holding("chat", 1)).await;

    // While the model loads, a backlog adds a bounded number of replicas.
    space.admin.apply(&space.workload("Deployment", "chat", 1, 1)).await;
    picker.show(&picker_holding("chat", 5000));
    keda.becomes(400.0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_request_that_the_router_refuses_wakes_the_workload() {
    let space = Space::new(&SHARED).await;
    serve(&space, "chat", &[]).await;
    let (router, scaler) =
        (gateway(&space, "vllm-router-service", "router_cpu_usage_percent 2").await, start(&space, &[]));
    let keda = apply_example(&space, &scaler, "gateway-production-stack.yaml").await.remove(0);
    is_woken_by(&keda, &router, "vllm:num_incoming_requests_total{model=\"chat\"} 1").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn behind_dynamo_requests_count_once_and_the_workload_stays_active() {
    let space = Space::new(&SHARED).await;
    let engines = serve(&space, "chat", &[&vllm(32, 18), &vllm(32, 18)]).await;
    let frontend = gateway(&space, "chat-frontend", "dynamo_frontend_inflight_requests{model=\"chat\"} 100").await;
    let scaler = start(&space, &[]);
    let keda = apply_example(&space, &scaler, "gateway-dynamo.yaml").await.remove(0);
    keda.becomes(100.0).await;
    frontend.show("dynamo_frontend_inflight_requests{model=\"chat\"} 300");
    keda.becomes(300.0).await;
    frontend.show("dynamo_frontend_disconnected_clients 0");
    engines.iter().for_each(|engine| engine.show(&vllm(0, 0)));
    keda.becomes(0.0).await;
    keda.becomes_active(true).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn two_models_scale_apart_and_a_gateway_that_is_down_shrinks_neither() {
    let space = Space::new(&SHARED).await;
    let _busy = serve(&space, "chat", &[vllm(10, 0).as_str(); 4]).await;
    let _idle = serve(&space, "code", &[vllm(0, 0).as_str(); 4]).await;
    let picker = gateway(&space, "epp", &(picker_holding("chat", 200) + ";" + &picker_holding("code", 0))).await;
    let scaler = start(&space, &[]);
    let unnamed = scaler.keda().await.about(&space.name, "chat").with(&[
        ("metric", "requests"),
        ("targetValue", "24"),
        ("gateway", "epp"),
    ]);
    let [chat, code] = ["chat", "code"].map(|model| unnamed.about(&space.name, model).with(&[("gatewayModel", model)]));
    tokio::join!(chat.becomes(240.0), code.becomes(0.0), unnamed.becomes(240.0));

    picker.answer(async |_| StatusCode::SERVICE_UNAVAILABLE);
    tokio::join!(chat.becomes(96.0), code.becomes(96.0), code.becomes_active(true));
    // It has restarted, and has no series of either model.
    picker.show(PICKER);
    tokio::join!(code.becomes(0.0), code.becomes_active(false));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_unusable_gateway_fails_only_its_own_trigger_and_says_why() {
    let space = Space::new(&SHARED).await;
    let _engines = serve(&space, "chat", &[&vllm(3, 0)]).await;
    space
        .admin
        .apply(&space.object(
            "v1",
            "Service",
            "outside",
            json!({"spec": {"type": "ExternalName", "externalName": "a.invalid"}}),
        ))
        .await;
    let own = gateway(&space, "own", "other 1").await;
    let scaler = start(&space, &[]);
    let plain = space.keda(&scaler, "chat").await.metric("requests");
    let behind = |service| plain.with(&[("gateway", service)]);
    let refusals = [
        ("epp.other", Code::InvalidArgument, "own namespace"),
        ("other/epp", Code::InvalidArgument, "own namespace"),
        ("kubernetes", Code::FailedPrecondition, "is not in the ScaledObject's own namespace"),
        ("outside", Code::FailedPrecondition, "has no selector"),
    ];
    futures::future::join_all(refusals.map(async |(service, code, cause)| behind(service).fails(code, cause).await))
        .await;

    let unlisted = behind("own").with(&[("gatewaySeries", "parked{route=\"chat\"}")]);
    unlisted.becomes(3.0).await;
    own.show("parked{route=\"chat\"} 40; parked{route=\"code\"} 9");
    unlisted.becomes(43.0).await;

    let mut role = space
        .chart
        .iter()
        .find(|object| object["kind"] == "ClusterRole" && object.to_string().contains("services"))
        .unwrap()
        .to_string();
    role = role.replace(",\"services\"", "");
    space.admin.apply(&serde_json::from_str(&role).unwrap()).await;
    let denied = start(&space, &[]);
    let plain = space.keda(&denied, "chat").await.metric("requests");
    plain.with(&[("gateway", "own")]).fails(Code::FailedPrecondition, "cannot list resource \"services\"").await;
    plain.becomes(3.0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_engines_page_is_read_over_tls_if_its_authority_is_trusted() {
    let (space, folder, authority) = (Space::new(&SHARED).await, tempfile::tempdir().unwrap(), Authority::new());
    let site = Site::new(&vllm(7, 0)).await;
    serve(&space, "chat", &[]).await;
    space.admin.apply(&space.workload("Deployment", "chat", 1, 1)).await;
    space.admin.apply(&pod_at(&space, "chat-0", &site.behind_tls(authority.issue("engine")).await)).await;
    let mut credentials = vec![json!({"name": "any", "namespaces": [space.name], "tls": {"insecureSkipVerify": true}})];
    for (name, pem) in [("right", authority.pem()), ("wrong", Authority::new().pem())] {
        fs::write(folder.path().join(name), pem).unwrap();
        credentials
            .push(json!({"name": name, "namespaces": [space.name], "tls": {"caFile": folder.path().join(name)}}));
    }
    fs::write(folder.path().join("config"), json!({"credentials": credentials}).to_string()).unwrap();
    let scaler = start(&space, &["--scrape-config", folder.path().join("config").to_str().unwrap()]);
    let keda = space.keda(&scaler, "chat").await.metric("requests");
    let [any, right, wrong] = ["any", "right", "wrong"].map(|name| keda.with(&[("credentials", name)]));
    tokio::join!(
        any.becomes(7.0),
        right.becomes(7.0),
        wrong.fails(Code::Unavailable, "its certificate is not trusted"),
        keda.fails(Code::Unavailable, "speaks TLS, and not plain HTTP; set credentials")
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn beside_the_http_add_on_an_idle_workload_may_sleep() {
    let space = Space::new(&SHARED).await;
    let (_engines, scaler) = (serve(&space, "chat", &[&vllm(0, 0)]).await, start(&space, &[]));
    apply_example(&space, &scaler, "http-add-on.yaml").await[0].becomes_active(false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_leaderworkerset_scales_on_its_leaders_pages() {
    const PREFIX: &str = "leaderworkerset.sigs.k8s.io";
    let space = Space::new(&SHARED).await;
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.hpaPodSelector"});
    let mut definition = crd("leaderworkerset.x-k8s.io", "LeaderWorkerSet", json!({"status": {}, "scale": scale}));
    definition["spec"]["versions"][0]["name"] = "v1".into();
    space.admin.apply(&definition).await;
    let status = json!({"replicas": 2, "hpaPodSelector": format!("{PREFIX}/name=chat,{PREFIX}/worker-index=0")});
    space
        .admin
        .apply(&space.object(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            "chat",
            json!({"spec": {"replicas": 2}, "status": status}),
        ))
        .await;
    let leaders = Site::new(&vllm(100, 0)).await;
    let workers = leaders.on_same_port("").await;
    for (group, worker) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut pod = pod_at(&space, &format!("chat-{group}-{worker}"), if worker == 0 { &leaders } else { &workers });
        let labels = [
            ("name", "chat".into()),
            ("group-index", group.to_string()),
            ("worker-index", worker.to_string()),
            ("template-revision-hash", "a".into()),
        ];
        pod["metadata"]["labels"] =
            json!(BTreeMap::from(labels.map(|(key, value)| (format!("{PREFIX}/{key}"), value))));
        pod["metadata"]["annotations"] = json!({format!("{PREFIX}/size"): "2"});
        space.admin.apply(&pod).await;
    }
    let scaler = start(&space, &[]);
    let keda = apply_example(&space, &scaler, "leaderworkerset.yaml").await.remove(0);
    keda.becomes(200.0).await;
    let is_measured = |page: &String| page.contains(r#""state":"headless""#) && !page.contains(r#""state":"silent""#);
    eventually(async || ensure(scaler.page("/status").await.1, is_measured)).await;
    // A worker's empty page is no idle engine, which would halve its group's mean.
    keda.with(&[("metric", "kv_cache_used")]).becomes(180.0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_gateway_series_that_one_pod_lacks_is_not_zero() {
    let space = Space::new(&SHARED).await;
    serve(&space, "chat", &[]).await;
    gateway(&space, "proxy", "held 0").await;
    let scaler = start(&space, &[]);
    let keda =
        space.keda(&scaler, "chat").await.with(&[("ttft", "2s"), ("gateway", "proxy"), ("gatewaySeries", "held")]);
    keda.becomes_active(false).await;
    space.admin.apply(&pod_at(&space, "proxy-1", &Site::new("something_else 1").await)).await;
    let is_refused = |active: &Result<bool, tonic::Status>| {
        active.as_ref().is_err_and(|status| status.message().contains("where gatewaySeries was last found"))
    };
    eventually(async || ensure(keda.active().await, is_refused)).await.unwrap_err();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn of_two_pools_only_the_full_one_counts_the_gateways_requests() {
    let space = Space::new(&SHARED).await;
    let mut sites = Vec::new();
    for role in ["decode", "prefill"] {
        let site = serve(&space, &format!("chat-{role}"), &[""]).await.remove(0);
        crate::goals::play_vllm(&site);
        let mut pod = pod_at(&space, &format!("chat-{role}-0"), &site);
        pod["metadata"]["labels"]["llm-d.ai/role"] = role.into();
        space.admin.apply(&pod).await;
        sites.push(site);
    }
    let saturation = |stage, share| format!("llm_d_epp_flow_control_pool_saturation{{stage=\"{stage}\"}} {share}");
    let page = [picker_holding("chat", 200), saturation("prefill", 1.4), saturation("decode", 0.3)].join("; ");
    let (_picker, scaler) = (gateway(&space, "pools-epp", &page).await, start(&space, &[]));
    apply_example(&space, &scaler, "prefill-decode.yaml").await;
    for (name, expected) in [("chat-prefill", 208.0), ("chat-decode", 8.0)] {
        eventually(async || {
            let status: Value = serde_json::from_str(&scaler.page(&format!("/status?name={name}")).await.1).unwrap();
            ensure(status["workloads"][0]["pods"][0]["value"].clone(), |requests| *requests == expected)
        })
        .await;
    }
}
