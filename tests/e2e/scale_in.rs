//! Deletion costs, the policy that confines them, and the patch that lets a pod drain.

use serde_json::{Value, json};

use crate::{
    engines::{pod_at, vllm},
    manifests::documents,
    support::{
        api_server::{Admin, SHARED},
        ensure, eventually,
        keda::Keda,
        objects::{Space, crd, helm},
        pages::Site,
        process::{Process, gpu_scaler},
    },
};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const MARK: &str = "gpu-scaler.dev/deletion-cost";

fn annotations(entries: Value) -> Value {
    json!({"metadata": {"annotations": entries}})
}

async fn is_allowed(account: &Admin, path: &str, patch: &Value) -> bool {
    match account.send("PATCH", &format!("{path}?dryRun=All"), "merge-patch+json", patch).await {
        Err(error) if error.to_string().contains("gpu-scaler may") => false,
        Err(error) => panic!("{patch}: {error}"),
        Ok(_) => true,
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn the_scalers_account_can_change_only_its_own_annotations() {
    let space = Space::new(&SHARED).await;
    space.pods("chat", &["a", "a"]).await;
    space.admin.patch(&space.pod("chat-1", "a", true), annotations(json!({COST: "7", "note": "x"}))).await;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"});
    let spec = json!({"spec": {"maxReplicas": 4, "scaleTargetRef": target}});
    space.admin.apply(&space.object("autoscaling/v2", "HorizontalPodAutoscaler", "chat", spec)).await;
    let account = SHARED.client(&space.token).await;
    let [pod, annotated] = [0, 1].map(|number| format!("/api/v1/namespaces/{}/pods/chat-{number}", space.name));
    let hpa = |version| format!("/apis/autoscaling/{version}/namespaces/{}/horizontalpodautoscalers/chat", space.name);
    let label = json!({"metadata": {"labels": {"app": "other"}}});
    // The API server takes a moment to load a policy.
    eventually(async || ensure(is_allowed(&account, &pod, &label).await, |is_allowed| !is_allowed)).await;

    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1"});
    let own_cost = annotations(json!({COST: "-5", MARK: "-5 for chat"}));
    for (path, patch, expected) in [
        (&pod, own_cost.clone(), true),
        (&pod, json!({"spec": {"containers": [{"name": "main", "image": "other"}]}}), false),
        (&pod, json!({"metadata": {"ownerReferences": [owner]}}), false),
        (&pod, json!({"metadata": {"finalizers": ["example.com/stay"]}}), false),
        (&pod, annotations(json!({"note": "y"})), false),
        (&annotated, annotations(json!({"note": null})), false),
        (&annotated, own_cost, false),
        (&hpa("v2"), annotations(json!({"gpu-scaler/healed-at": "now"})), true),
        (&hpa("v2"), json!({"spec": {"maxReplicas": 40}}), false),
        (&hpa("v1"), json!({"spec": {"minReplicas": 3}}), false),
        (&hpa("v2"), json!({"spec": {"scaleTargetRef": {"name": "other"}}}), false),
        (&hpa("v2"), label, false),
    ] {
        assert_eq!(is_allowed(&account, path, &patch).await, expected, "{path}: {patch}");
    }
}

#[test]
#[ignore = "needs helm"]
fn an_install_without_the_policy_may_not_patch_pods() {
    for (values, expected) in [
        ("--set=logLevel=info", true),
        ("--set=admissionPolicy=false", false),
        ("--api-versions=v1/Pod", false),
        ("--set=namespaces={ml},agent.enabled=false", false),
        ("--set=namespaces={ml},agent.enabled=false,admissionPolicy=true", true),
    ] {
        let chart = helm("template", &[values]).unwrap();
        for part in ["kind: ValidatingAdmissionPolicy", "resources: [pods], verbs: [patch]", "--deletion-costs"] {
            assert_eq!(chart.contains(part), expected, "{values}: {part}");
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn the_least_busy_pod_has_a_cost_for_as_long_as_its_object_exists() {
    let space = Space::new(&SHARED).await;
    let mut pods = Vec::new();
    for (number, running) in [6, 2, 5].into_iter().enumerate() {
        // With full caches, no replica could go.
        let page = vllm(running, 0).replace("perc 0.9", "perc 0.1");
        let mut pod = pod_at(&space, &format!("chat-{number}"), &Site::new(&page).await);
        pod["metadata"]["labels"]["pod-template-hash"] = "a".into();
        space.admin.apply(&pod).await;
        pods.push(pod);
    }
    space.admin.apply(&space.workload("Deployment", "chat", 3, 3)).await;
    let trigger = [("metric", "requests"), ("targetValue", "8"), ("window", "1s")];
    let metadata = Value::from_iter(trigger);
    let mut object = space.scaled_object("chat", &[json!({"type": "external", "metadata": metadata})]);
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 30}});
    object["spec"]["advanced"] = json!({"horizontalPodAutoscalerConfig": {"behavior": behavior}});
    space.admin.apply(&object).await;
    let scaler =
        Process::start(space.serve(&space.scaler_flags(&["--deletion-costs"])).args(["--namespace", &space.name]));
    let keda = Keda::introducing_itself(&scaler.address("--listen").await).about(&space.name, "chat");
    keda.with(&trigger).becomes(13.0).await;

    let marked = async || {
        let each =
            pods.iter().map(async |pod| space.admin.read(pod).await["metadata"]["annotations"][COST].is_string());
        futures::future::join_all(each).await
    };
    eventually(async || ensure(marked().await, |marked| *marked == [false, true, false])).await;
    space.admin.delete(&object, 0).await;
    eventually(async || ensure(marked().await, |marked| *marked == [false; 3])).await;
}

/// The JSON patch that `doctor -f` prints for the workload, if it prints one.
fn advised_patch(workload: &Value) -> Option<Value> {
    let target = json!({"apiVersion": workload["apiVersion"], "kind": workload["kind"], "name": "chat"});
    let trigger = json!({"type": "external", "metadata": {"scalerAddress": "gpu-scaler.keda:6000", "ttft": "2s"}});
    let metadata = json!({"name": "chat", "namespace": workload["metadata"]["namespace"]});
    let object = json!({"kind": "ScaledObject", "metadata": metadata, "spec": {"scaleTargetRef": target, "triggers": [trigger]}});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!([workload, object]).to_string()).unwrap();
    let output = gpu_scaler(&["doctor", "-f"]).arg(file.path()).output().unwrap();
    Some(
        serde_json::from_str(String::from_utf8(output.stdout).unwrap().split(" -p '").nth(1)?.split('\'').next()?)
            .unwrap(),
    )
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn the_printed_patch_is_accepted_and_ends_the_warning() {
    let space = Space::new(&SHARED).await;
    space.admin.apply(&crd("example.com", "LeaderWorkerSet", json!({}))).await;
    let containers = "[
        [{name: a, image: vllm/vllm-openai}],
        [{name: proxy, image: a}, {name: b, image: a, command: [vllm, serve], args: [m, --shutdown-timeout, '0']}],
        [{name: a, image: a, command: [sh, -c, vllm serve m], lifecycle: {postStart: {exec: {command: [a]}}}}],
        [{name: a, image: a, command: [sglang, serve]}],
        [{name: a, image: a, args: [tritonserver, --exit-timeout-secs=40]}],
        [{name: a, image: text-generation-inference}]]";
    let all = documents(&containers.replace('\n', ""));
    for (containers, is_group) in all[0].as_array().unwrap().iter().flat_map(|own| [(own, false), (own, true)]) {
        let mut workload = space.workload("Deployment", "chat", 0, 0);
        workload["spec"]["template"]["spec"]["containers"] = containers.clone();
        let mut path = format!("/apis/apps/v1/namespaces/{}/deployments/chat", space.name);
        if is_group {
            let template = &workload["spec"]["template"];
            let spec =
                json!({"spec": {"leaderWorkerTemplate": {"leaderTemplate": template, "workerTemplate": template}}});
            workload = space.object("example.com/v1alpha1", "LeaderWorkerSet", "chat", spec);
            path = format!("/apis/example.com/v1alpha1/namespaces/{}/leaderworkersets/chat", space.name);
        }
        let patch = advised_patch(&space.admin.apply(&workload).await).unwrap_or_else(|| panic!("{containers}"));
        let patched = space.admin.send("PATCH", &path, "json-patch+json", &patch).await.unwrap();
        assert_eq!(advised_patch(&patched), None, "{patch}");
        space.admin.delete(&workload, 0).await;
    }
}
