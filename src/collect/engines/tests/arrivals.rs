//! `request_rate` on a replica that can serve 10 requests a second.

use super::*;

/// `served` have had their first token, each after `wait` seconds.
fn vllm(served: f64, finished: f64, waiting: f64, wait: f64) -> String {
    format!(
        "vllm:num_requests_running 30;vllm:num_requests_waiting {waiting};vllm:request_success_total {finished};\
         vllm:time_to_first_token_seconds_count {served};vllm:time_to_first_token_seconds_sum {};",
        served * wait
    )
}

fn rate(text: impl Fn(f64) -> String) -> f64 {
    load("request_rate", text).unwrap().round()
}

#[test]
fn a_queue_that_grows_has_arrived() {
    assert_eq!(rate(|time| vllm(10.0 * time, 10.0 * time, 30.0 * time, 0.0)), 40.0);
    let triton = |time| {
        format!("nv_inference_request_success {};nv_inference_pending_request_count {}", 10.0 * time, 30.0 * time)
    };
    assert_eq!(rate(triton), 40.0);
}

#[test]
fn a_batch_that_grows_has_arrived() {
    assert_eq!(
        rate(|time| format!("num_requests_running {};num_requests_waiting 0;request_success_total 5", 6.0 * time)),
        6.0
    );
}

#[test]
fn refused_requests_have_arrived() {
    let text =
        |time| vllm(10.0 * time, 10.0 * time, 0.0, 0.1) + &format!("vllm:admission_rejections_total {}", 30.0 * time);
    assert_eq!(rate(text), 40.0);
    assert_eq!(block_of(vec![observed(&trigger(GOAL), text)]).unwrap().gateway.refused_per_second, 30.0);
}

#[test]
fn requests_that_clients_give_up_have_arrived() {
    // They give up after 10 s in the queue, or else in the middle of their answer.
    assert_eq!(rate(|time| vllm(10.0 * time, 10.0 * time, 400.0, 10.0)), 40.0);
    assert_eq!(rate(|time| vllm(900.0 + 10.0 * time, 2.0 * time, 0.0, 0.1)), 10.0);
}

#[test]
fn a_queue_that_everyone_waits_out_is_no_more_arrivals_and_one_that_drains_is_not_idle() {
    assert_eq!(rate(|time| vllm(10.0 * time, 10.0 * time, 100.0, 10.0)), 10.0);
    assert_eq!(rate(|time| vllm(10.0 * time, 10.0 * time, 200.0 - 10.0 * time, 30.0)), 10.0);
}

#[test]
fn an_engine_that_counts_arrivals_has_its_queue_counted_once() {
    let text = |time| {
        format!(
            "tgi_queue_size {};tgi_request_input_length_count {};tgi_request_failure{{err=\"overloaded\"}} {};\
             tgi_request_failure{{err=\"validation\"}} {time}",
            20.0 * time,
            30.0 * time,
            10.0 * time
        )
    };
    assert_eq!(rate(text), 40.0);
}

#[test]
fn a_gauge_that_swings_adds_no_arrivals() {
    let text = |time: f64| {
        let running = if time % 3.0 == 0.0 { 40 } else { 5 };
        format!("sglang:num_running_reqs {running};sglang:num_queue_reqs 0;sglang:num_requests_total {}", 10.0 * time)
    };
    assert_eq!(rate(text), 10.0);
}

#[test]
fn a_rate_and_the_growth_of_a_queue_do_not_add_up_to_more_than_the_largest_value() {
    assert_eq!(rate(|time| vllm(1e9 * time, 0.0, 30.0 * time, 0.0)), 1e9);
}
