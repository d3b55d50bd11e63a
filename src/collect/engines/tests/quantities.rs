//! Pages that do not say what they seem to.

use super::*;

#[test]
fn only_a_wait_for_room_is_load_but_any_wait_keeps_a_pod_busy() {
    for text in [
        "sglang:num_running_reqs 8;sglang:num_queue_reqs 1;sglang:num_decode_transfer_queue_reqs 4",
        "sglang:num_running_reqs 8;sglang:num_queue_reqs 1;sglang:num_prefill_bootstrap_queue_reqs 4",
        r#"vllm:num_requests_running 8;vllm:num_requests_waiting 5;vllm:num_requests_waiting_by_reason{reason="capacity"} 1;
        vllm:num_requests_waiting_by_reason{reason="deferred"} 4"#,
    ] {
        assert_eq!((latest(Requests, &[text]), latest(RequestsWaiting, &[text])), (Ok(9.0), Ok(1.0)), "{text}");
        let pod = observed(&trigger(GOAL), |_| {
            format!("{text};vllm:time_to_first_token_seconds_count 1;sglang:time_to_first_token_seconds_count 1")
        });
        assert_eq!(pod.readings.in_flight[0].requests, 13.0);
        let block = block_of(vec![pod]).unwrap().replicas.remove(0);
        assert_eq!((block.had_queue(), block.deferred.mean), (false, 4.0));
    }
}

#[test]
fn a_prefill_pods_finished_batch_counts_once() {
    let read = |in_transfer: u32| {
        let text = format!(
            "sglang:num_running_reqs 8;sglang:num_queue_reqs 0;sglang:num_prefill_inflight_queue_reqs {in_transfer}"
        );
        (latest(Requests, &[&text]), page(&text).unwrap().deferred)
    };
    assert_eq!([read(8), read(11)], [(Ok(8.0), 0.0), (Ok(8.0), 3.0)]);
}

#[test]
fn a_block_has_the_prompt_tokens_that_the_pod_computed_itself() {
    for (engine, name, computed, other) in [
        (
            "vllm:num_requests_running 0;vllm:num_requests_waiting 0",
            "vllm:prompt_tokens_by_source_total{source",
            "local_compute",
            "local_cache_hit",
        ),
        (
            "sglang:num_running_reqs 0;sglang:num_queue_reqs 0",
            "sglang:realtime_tokens_total{mode",
            "prefill_compute",
            "prefill_cache",
        ),
    ] {
        let text = |time: f64| {
            format!("{engine};{name}=\"{computed}\"}} {};{name}=\"{other}\"}} {}", 100.0 * time, 900.0 * time)
        };
        assert_eq!(block_of(vec![observed(&trigger(GOAL), text)]).unwrap().replicas[0].prompt_tokens, Some(1500.0));
    }
}

#[test]
fn sglang_times_the_requests_of_a_prefill_pod_and_of_an_embedding_server() {
    for (role, name) in [("prefill", "e2e_request_latency"), ("unified", "time_to_first_token")] {
        let text = |time: f64| {
            let (count, seconds) = (10.0 * time + 10.0, time + 1.0);
            format!(
                r#"sglang:num_running_reqs{{engine_type="{role}"}} 1;sglang:num_queue_reqs 0;
                sglang:num_requests_total {count};sglang:generation_tokens_total 0;
                sglang:{name}_seconds_count{{is_streaming="false"}} {count};
                sglang:{name}_seconds_sum{{is_streaming="false"}} {seconds}"#
            )
        };
        let block = block_of(vec![observed(&trigger(GOAL), text)]).unwrap().replicas.remove(0);
        assert_eq!((block.first_tokens.count, block.first_tokens.seconds, block.gaps.count), (150.0, 15.0, 0.0));
    }
}

#[test]
fn an_sglang_decode_pod_computes_no_prompt_tokens() {
    let tokens = |role| page(&format!(r#"sglang:num_running_reqs{{engine_type="{role}"}} 1"#)).unwrap().prompt_tokens;
    assert_eq!(["decode", "unified"].map(tokens), [Some(0.0), None]);
}

/// The batch and the gap of an SGLang that makes 1,200 tokens a second in steps of 20 ms.
fn batch_and_gap(tokens_each: f64, unstreamed_share: f64) -> (f64, f64) {
    let text = |time: f64| {
        let requests = 1200.0 / tokens_each * time;
        let (streamed, unstreamed) = (requests * (1.0 - unstreamed_share), requests * unstreamed_share);
        let gaps = streamed * tokens_each + unstreamed * (tokens_each - 50.0).max(0.0);
        format!(
            r#"sglang:num_running_reqs 24;sglang:num_queue_reqs 0;sglang:generation_tokens_total {};
            sglang:time_to_first_token_seconds_count{{is_streaming="true"}} {streamed};
            sglang:time_to_first_token_seconds_count{{is_streaming="false"}} {unstreamed};
            sglang:inter_token_latency_seconds_count {gaps};sglang:inter_token_latency_seconds_sum {}"#,
            1200.0 * time,
            gaps * 0.02
        )
    };
    let block = block_of(vec![observed(&trigger(GOAL), text)]).unwrap().replicas.remove(0);
    (block.batch().round(), (block.gap().unwrap() * 1000.0).round())
}

#[test]
fn answers_that_are_not_streamed_are_the_same_work() {
    for (tokens, unstreamed_share) in [(60.0, 0.0), (60.0, 1.0), (60.0, 0.5), (20.0, 1.0), (400.0, 1.0)] {
        assert_eq!(batch_and_gap(tokens, unstreamed_share), (24.0, 20.0), "{tokens}, {unstreamed_share}");
    }
}

#[test]
fn an_empty_label_is_a_total_only_on_a_gauge() {
    let text = |time: f64| {
        format!(
            r#"sglang:num_queue_reqs 0;sglang:num_requests_total{{priority=""}} 1;sglang:num_requests_total{{priority="1"}} {}"#,
            7.0 * time
        )
    };
    assert_eq!(load("request_rate", text), Ok(7.0));
}

#[test]
fn a_ray_pod_that_has_lost_its_gauges_is_idle() {
    for counter in ["ray_vllm_request_success_total", "ray_vllm_request_success"] {
        for metric in ["requests", "requests_waiting", "request_rate", "kv_cache_used"] {
            assert_eq!(load(metric, |_| format!("{counter} 90")), Ok(0.0), "{metric}");
        }
    }
}

#[test]
fn rays_counter_is_read_once_under_either_name() {
    for names in [&["request_success"][..], &["request_success", "request_success_total"]] {
        let text = |time: f64| names.iter().map(|name| format!("ray_vllm_{name} {};", 3.0 * time)).collect();
        assert_eq!(load("request_rate", text), Ok(3.0));
    }
}

#[test]
fn a_wait_within_rays_first_bucket_is_no_wait() {
    let text = |time: f64| {
        let name = "ray_vllm_request_queue_time_seconds";
        format!("ray_vllm_num_requests_waiting 0;{name}_count {};{name}_sum {}", 20.0 * time, 3.0 * time)
    };
    assert_eq!(load("queue_wait_ms", text), Ok(0.0));
}

#[test]
fn triton_with_vllm_names_the_hidden_queue_and_a_metric_that_works() {
    let text = |time: f64| {
        format!(
            "nv_inference_pending_request_count 0;nv_inference_request_success {};nv_inference_queue_duration_us {};\
             vllm:time_to_first_token_seconds_count {time};vllm:time_to_first_token_seconds_sum {}",
            4.0 * time,
            400.0 * time,
            30.0 * time
        )
    };
    for metric in ["requests", "requests_waiting", "queue_wait_ms"] {
        let why = load(metric, text).unwrap_err();
        assert!(
            why.is_lasting()
                && why.to_string().contains("which its page hides; it has request_rate; use metric: request_rate"),
            "{why}"
        );
    }
    let why = observed(&trigger(GOAL), text).readings.samples.remove(0).1.unwrap_err();
    assert!(why.is_lasting() && why.to_string().contains("use metric: request_rate"), "{why}");
    assert_eq!(load("request_rate", text), Ok(4.0));
}

#[test]
fn independent_triton_models_whose_counts_cross_are_added_up() {
    for crossing in [0.0, 7.0, 15.0] {
        let text = |time: f64| {
            let model = |(name, rate): (&str, f64)| {
                let count = 5000.0 + rate * (time - crossing);
                format!(
                    "nv_inference_request_success{{model=\"{name}\"}} {count};nv_inference_queue_duration_us{{model=\"{name}\"}} {};",
                    count * 900.0
                )
            };
            [("faces", 10.0), ("plates", 12.0)].map(model).concat()
        };
        assert_eq!(load("request_rate", text), Ok(22.0));
    }
}

#[test]
fn trtllm_serve_is_idle_once_it_takes_no_more_steps() {
    let text = |waiting: u32, step_time: f64| {
        format!(
            "trtllm_num_requests_running 2;trtllm_num_requests_waiting {waiting};trtllm_iteration_latency_seconds {step_time}"
        )
    };
    assert_eq!(load("requests", |_| text(0, 0.013)), Ok(0.0));
    assert_eq!(load("requests", |time| text(0, 0.013 + (time / 3.0).floor() / 1e4)), Ok(2.0));
    assert_eq!(load("requests", |_| text(5, 0.013)), Ok(7.0));
}

#[test]
fn a_queue_gauge_that_the_waits_contradict_is_not_zero_load() {
    let text = |queue: u32, wait: f64, time: f64| {
        let name = "te_request_queue_duration";
        format!(
            "te_queue_size {queue};te_request_count {0};{name}_count {0};{name}_sum {1}",
            100.0 * time,
            100.0 * time * wait
        )
    };
    let why = load("requests_waiting", |time| text(0, 0.4, time)).unwrap_err();
    assert!(why.to_string().contains("shows a queue of 0, although"), "{why}");
    assert_eq!(load("requests_waiting", |time| text(0, 0.001, time)), Ok(0.0));
    assert_eq!(load("requests_waiting", |time| text(40, 0.4, time)), Ok(40.0));
}
