//! SGLang on two nodes, where every node has a page.

use super::*;
use crate::model::{
    pod::{KubernetesPod, PodGroup, PodOrigin},
    replica::groups::{Groups, WORKER_LABEL},
    trigger::Aggregation,
};

fn gauges(labels: &str, running: u32, waiting: u32) -> String {
    format!("sglang:num_running_reqs{{{labels}}} {running};sglang:num_queue_reqs{{{labels}}} {waiting};")
}

/// The first node's, with the counters of the whole replica.
fn leader(labels: &str, waiting: u32) -> impl Fn(f64) -> String {
    move |time| {
        gauges(labels, 16, waiting)
            + &format!(
                "sglang:num_requests_total {0};sglang:time_to_first_token_seconds_count{{is_streaming=\"true\"}} {0};\
                 sglang:inter_token_latency_seconds_count {1};sglang:inter_token_latency_seconds_sum {2}",
                4.0 * time,
                800.0 * time,
                32.0 * time
            )
    }
}

/// What a decision sees of the group whose leader is the first of these.
fn as_one(trigger: &Trigger, pods: Vec<ObservedPod>) -> ObservedPod {
    let group_size = pods.len() as u16;
    let member = |(index, pod): (usize, ObservedPod)| {
        let id = index.to_string();
        let details =
            KubernetesPod { labels: [(WORKER_LABEL, &*id)].into_iter().collect(), group_size, ..Default::default() };
        let (group, origin) = (Some(PodGroup(1)), PodOrigin::Kubernetes(details));
        ObservedPod { record: Pod { id: id.into(), group, origin, ..Pod::clone(&pod) }.into(), ..pod }
    };
    let groups = Groups::new(pods.into_iter().enumerate().map(member).collect(), &trigger.signal);
    let (mut combined, pods_per_replica) = groups.combine(&trigger.signal, Aggregation::Avg);
    assert_eq!((combined.len(), pods_per_replica), (1, 1));
    combined.remove(0)
}

/// `requests` and `request_rate`, and the running and waiting requests in a goal's block.
fn read(leader: impl Fn(f64) -> String, workers: &[&str]) -> [f64; 4] {
    let group = |keys: &[(&str, &str)]| {
        let trigger = trigger(keys);
        let workers = workers.iter().map(|text| observed(&trigger, |_| text.to_string()));
        as_one(&trigger, [observed(&trigger, &leader)].into_iter().chain(workers).collect())
    };
    let value = |metric| group(&[("metric", metric), ("targetValue", "1")]).readings.value_at(END).unwrap().to_f64();
    let block = block_of(vec![group(GOAL)]).unwrap().replicas.remove(0);
    assert_eq!((block.share, block.batch()), (1.0, 32.0));
    [value("requests"), value("request_rate"), block.running.mean, block.waiting.mean]
}

const ONLY_WAITS: &str =
    r#"sglang:queue_time_seconds_sum{tp_rank="8"} 3;sglang:queue_time_seconds_count{tp_rank="8"} 90"#;

#[test]
fn a_worker_whose_page_has_no_gauges_is_like_one_with_no_page() {
    assert_eq!(read(leader(r#"tp_rank="0""#, 0), &[ONLY_WAITS]), [16.0, 4.0, 16.0, 0.0]);
}

#[test]
fn data_parallel_ranks_on_workers_add_their_requests() {
    let (first, second) = (leader(r#"tp_rank="0",dp_rank="0""#, 5), gauges(r#"tp_rank="16",dp_rank="1""#, 16, 7));
    assert_eq!(read(first, &[ONLY_WAITS, &second, ONLY_WAITS]), [44.0, 4.0, 32.0, 12.0]);
}

#[test]
fn pipeline_stages_on_workers_add_their_batch_and_repeat_the_queue() {
    let second = gauges(r#"tp_rank="0",pp_rank="1""#, 16, 50);
    assert_eq!(read(leader(r#"tp_rank="0",pp_rank="0""#, 50), &[&second]), [82.0, 4.0, 32.0, 50.0]);
}

#[test]
fn tensor_parallel_ranks_on_workers_add_nothing() {
    assert_eq!(read(leader(r#"tp_rank="0""#, 5), &[&gauges(r#"tp_rank="8""#, 16, 5)]), [21.0, 4.0, 16.0, 5.0]);
}

#[test]
fn a_worker_that_cannot_be_reached_silences_its_group() {
    let trigger = trigger(GOAL);
    let with_worker = |why: NoSampleReason| {
        let mut worker = observed(&trigger, |_| String::new());
        worker.readings.samples.iter_mut().for_each(|(_, value)| *value = Err(why.clone()));
        let group = as_one(&trigger, vec![observed(&trigger, leader("", 0)), worker]);
        (group.readings.value_at(END).is_some(), block_of(vec![group]).is_some())
    };
    assert_eq!(with_worker(NoSampleReason::Fault("nothing listens".into())), (true, true));
    assert_eq!(with_worker(NoSampleReason::Unreachable("no answer".into())), (false, false));
}

#[test]
fn a_worker_that_is_read_apart_from_its_leader_is_unread_and_not_hung() {
    let trigger = trigger(GOAL);
    let mut worker = observed(&trigger, |_| gauges(r#"pp_rank="1""#, 16, 0));
    std::sync::Arc::make_mut(&mut worker.record).id = "worker".into();
    let block = block_of(vec![observed(&trigger, leader("", 0)), worker]).unwrap();
    assert_eq!((block.replicas.len(), block.unread_replicas), (1, 1.0));
}
