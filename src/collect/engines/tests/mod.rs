mod arrivals;
mod groups;
mod quantities;

use super::{page, table, timeline};
use crate::model::{
    block::{BlockCutter, WorkloadBlock},
    exposition::{BadPage, Names, Parser, Sample},
    metric::{EngineMetric, EngineMetric::*},
    observation::{NoSampleReason, Observation, ObservedPod, Replicas},
    page::Page,
    pod::Pod,
    series_selector::SeriesSelector,
    time::Moment,
    trigger::{Trigger, sources},
    units::Milli,
    window,
};

fn parse_with(names: &Names, page: &str) -> Result<Vec<Sample>, BadPage> {
    let mut parser = Parser::new(names);
    page.as_bytes().chunks(7).try_for_each(|chunk| parser.feed(chunk))?;
    parser.finish()
}

/// A semicolon ends a line.
fn page(text: &str) -> Page {
    let samples = parse_with(&Names::new(table::all_names(true)), &text.replace(';', "\n")).unwrap();
    page::interpret(&samples, None, "")
}

/// The samples from pages that are a second apart.
fn over_time(metric: EngineMetric, texts: &[&str]) -> Vec<Result<f64, NoSampleReason>> {
    let pages: Vec<Page> = texts.iter().map(|text| page(text)).collect();
    let dated: Vec<_> = (0..).map(|second| Moment(second * 1000)).zip(&pages).collect();
    timeline::samples(&dated, metric, Moment(0))
        .into_iter()
        .map(|(_, value)| value.map(|value| value.to_f64()))
        .collect()
}

fn trigger(keys: &[(&str, &str)]) -> Trigger {
    let metadata = keys.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    Trigger::parse(&metadata.collect(), &sources::built_in()).unwrap()
}

const GOAL: &[(&str, &str)] = &[("ttft", "2s")];
const END: Moment = Moment(15_000);

/// A Ready pod that has shown a page for each of the seconds up to `END`.
fn observed(trigger: &Trigger, text: impl Fn(f64) -> String) -> ObservedPod {
    let pages: Vec<_> = (0..=15).map(|second| (Moment(second * 1000), page(&text(second as f64)))).collect();
    let mut pod = Pod::default();
    pod.ready.set(true, Moment(-60_000));
    ObservedPod { record: pod.into(), readings: timeline::PageQuery::of(trigger).unwrap().readings(&pages, END) }
}

/// The mean of those seconds.
fn load(metric: &str, text: impl Fn(f64) -> String) -> Result<f64, NoSampleReason> {
    let trigger = trigger(&[("metric", metric), ("targetValue", "1")]);
    window::summarize(&[observed(&trigger, text)], END, trigger.window, None).pods.remove(0).map(Milli::to_f64)
}

fn block_of(pods: Vec<ObservedPod>) -> Option<WorkloadBlock> {
    BlockCutter::default().cut(&Observation { pods, ..Observation::of_nothing(END, Replicas::Alone) })
}

fn latest(metric: EngineMetric, texts: &[&str]) -> Result<f64, NoSampleReason> {
    over_time(metric, texts).pop().unwrap()
}

#[test]
fn every_engine_gives_each_metric_that_it_has() {
    // `$` is 1 on the first page and 2 on the second. Expected: requests, waiting, rate, wait and cache.
    let all = [Some(5.0), Some(2.0), Some(10.0), Some(100.0), Some(25.0)];
    let cases = [
        (
            "vllm:num_requests_running{engine=\"0\"} 1;vllm:num_requests_running{engine=\"1\"} 2;vllm:num_requests_waiting 2;\
          vllm:request_success_total{finished_reason=\"stop\"} $0;vllm:request_queue_time_seconds_sum $;\
          vllm:request_queue_time_seconds_count $0;vllm:kv_cache_usage_perc{engine=\"0\"} 0.5;\
          vllm:kv_cache_usage_perc{engine=\"1\"} 0;vllm:gpu_cache_usage_perc 0.9",
            all,
        ),
        (
            "vllm_num_requests_running 3;vllm_num_requests_waiting 1;vllm_num_requests_swapped 1;vllm_gpu_cache_usage_perc 0.25",
            [all[0], all[1], None, None, all[4]],
        ),
        (
            "sglang:num_running_reqs{tp_rank=\"0\"} 3;sglang:num_running_reqs{tp_rank=\"1\"} 3;sglang:num_queue_reqs 1;\
          sglang:num_decode_prealloc_queue_reqs 1;sglang:num_requests_total $0;sglang:token_usage 0.25;\
          sglang:queue_time_seconds_sum $;sglang:queue_time_seconds_count $0",
            all,
        ),
        (
            "tgi_batch_current_size 3;tgi_queue_size 2;tgi_request_count $0;tgi_request_queue_duration_sum $;\
          tgi_request_queue_duration_count $0",
            [all[0], all[1], all[2], all[3], None],
        ),
        (
            "nv_inference_pending_request_count 2;nv_inference_request_success $0;nv_inference_queue_duration_us $000000",
            [None, all[1], all[2], all[3], None],
        ),
        (
            "nv_inference_pending_request_count 0;nv_inference_request_success $0;nv_inference_queue_duration_us $000000;\
          nv_trt_llm_request_metrics{request_type=\"waiting\"} 2;nv_trt_llm_request_metrics{request_type=\"scheduled\"} 3;\
          nv_trt_llm_request_metrics{request_type=\"max\"} 64;nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type=\"used\"} 7;\
          nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type=\"fraction\"} 0.25",
            all,
        ),
        (
            "trtllm_num_requests_running 3;trtllm_num_requests_waiting 2;trtllm_kv_cache_utilization 0.25;\
          trtllm_request_success_total $0;trtllm_request_queue_time_seconds_sum $;trtllm_request_queue_time_seconds_count $0",
            all,
        ),
        (
            "num_requests_running 3;num_requests_waiting 2;gpu_cache_usage_perc 0.25;request_success_total $0",
            [all[0], all[1], all[2], None, all[4]],
        ),
        (
            "te_queue_size 2;te_request_count{method=\"single\"} $0;te_request_queue_duration_sum $;te_request_queue_duration_count $0",
            [None, all[1], all[2], all[3], None],
        ),
        (
            "ray_vllm_num_requests_running{WorkerId=\"a\"} 3;ray_vllm_num_requests_waiting 2;ray_vllm_kv_cache_usage_perc 0.25;\
          ray_vllm_request_success_total $0;ray_vllm_request_queue_time_seconds_sum $0;ray_vllm_request_queue_time_seconds_count $0",
            [all[0], all[1], all[2], Some(850.0), all[4]],
        ),
        (
            "nv_inference_pending_request_count 0;nv_inference_request_success $0;vllm:time_to_first_token_seconds_count $",
            [None, None, all[2], None, None],
        ),
        ("llamacpp:requests_processing 3;llamacpp:requests_deferred 2", [all[0], all[1], None, None, None]),
    ];
    for (text, expected) in cases {
        let pages = [text.replace('$', "1"), text.replace('$', "2")];
        assert_eq!(EngineMetric::ALL.map(|metric| latest(metric, &[&pages[0], &pages[1]]).ok()), expected, "{text}");
    }
    let seen: std::collections::BTreeSet<_> =
        cases.iter().map(|(text, _)| page(&text.replace('$', "1")).unwrap().engine).collect();
    assert_eq!(seen.len(), table::ENGINES.len());
}

#[test]
fn a_metric_that_an_engine_lacks_lists_those_it_has() {
    let reason = latest(RequestRate, &["llamacpp:requests_processing 0;llamacpp:requests_deferred 0"]).unwrap_err();
    assert!(reason.is_lasting());
    let expected = "its llama.cpp does not offer request_rate; it has requests, requests_waiting; use metric: requests";
    assert!(reason.to_string().starts_with(expected), "{reason}");
}

#[test]
fn a_longer_name_is_another_metric() {
    let text = "vllm:num_requests_waiting 4;vllm:num_requests_waiting_by_reason{r=\"a\"} 3;vllm:num_requests_waiting_by_reason{r=\"b\"} 1";
    assert_eq!(latest(RequestsWaiting, &[text]), Ok(4.0));
}

#[test]
fn queue_wait_is_over_requests_and_survives_a_reset() {
    let triton = |time: u64, count: u64| {
        let model = |name, time, count| {
            format!(
                "nv_inference_queue_duration_us{{model=\"{name}\"}} {time};nv_inference_request_success{{model=\"{name}\"}} {count};\
                 nv_inference_pending_request_count{{model=\"{name}\"}} 0;"
            )
        };
        model("busy", time, count) + &model("a", 0, 0) + &model("b", 70, 1) + &model("c", 0, 0)
    };
    let (before, after, reset) = (triton(90_000_000, 900), triton(94_000_000, 950), triton(5_000_000, 1));
    assert_eq!(latest(QueueWaitMs, &[&before, &before, &after, &after]), Ok(80.0));
    assert_eq!(latest(QueueWaitMs, &[&after, &after]), Ok(0.0));
    assert_eq!(latest(QueueWaitMs, &[&before, &after, &reset]), Ok(80.0));
    assert_eq!(over_time(RequestRate, &[&before, &after, &reset, &reset]), [Ok(50.0), Ok(0.0)]);
}

#[test]
fn a_queue_that_does_not_move_is_not_a_wait_of_zero() {
    let stuck = "tgi_queue_size 9;tgi_request_queue_duration_sum 1;tgi_request_queue_duration_count 5";
    assert_eq!(latest(QueueWaitMs, &[stuck; 4]), Ok(3000.0));
}

#[test]
fn a_counter_that_is_absent_is_zero_only_before_the_first_request() {
    assert_eq!(latest(RequestRate, &["sglang:num_running_reqs 0;sglang:num_queue_reqs 0"; 2]), Ok(0.0));
    assert!(!latest(RequestRate, &["sglang:num_running_reqs 4;sglang:num_queue_reqs 0"; 2]).unwrap_err().is_lasting());
}

#[test]
fn a_total_is_not_added_to_its_parts() {
    let text = "sglang:num_queue_reqs{priority=\"\"} 7;sglang:num_queue_reqs{priority=\"0\"} 4;sglang:num_queue_reqs{priority=\"1\"} 3";
    assert_eq!(latest(RequestsWaiting, &[text]), Ok(7.0));
}

#[test]
fn an_unknown_page_is_silence_that_lists_what_was_looked_for() {
    for text in ["go_goroutines 8;request_success_total 3", "<html>", "{\"a\": 1}", ""] {
        let reason = latest(Requests, &[text]).unwrap_err();
        assert!(
            !reason.is_lasting() && reason.to_string().contains("vllm:num_requests_waiting, sglang:num_queue_reqs")
        );
    }
}

#[test]
fn impossible_values_are_not_load() {
    for value in ["NaN", "+Inf", "-1", "1e300"] {
        assert!(latest(RequestsWaiting, &[&format!("tgi_queue_size {value}")]).is_err(), "{value}");
    }
}

#[test]
fn the_parser_reads_both_formats_in_any_chunks() {
    let text = "\u{feff}a:b 1\r\n# HELP a:b x\n\nother{broken 9\n  a:b { l = \"q\\\"\\\\\\n}\" , } 2e0 1700000000000\r\n\
                a_b{l=\"é\"}\t3 1.5 # {trace=\"x\"} 9\n{\"ü.x\",\"k.8\"=\"v\"} 4\n{\"other.x\"} 9\n# EOF";
    let samples = parse_with(&Names::new(["a:b", "ü.x"].into_iter()), text).unwrap();
    let seen: Vec<_> = samples.iter().map(|s| (s.name.as_str(), s.label("l"), s.label("k.8"), s.value)).collect();
    assert_eq!(
        seen,
        [("a:b", "", "", 1.0), ("a:b", "q\"\\\n}", "", 2.0), ("a_b", "é", "", 3.0), ("ü.x", "", "v", 4.0)]
    );
}

#[test]
fn a_wanted_line_that_cannot_be_read_fails_the_page() {
    let names = Names::new(["a"].into_iter());
    for line in ["a", "a x", "a{l=\"v} 1", "a{l} 1", "a{l=\"v\" m=\"w\"} 1"] {
        assert_eq!(parse_with(&names, &format!("#\n{line}")), Err(BadPage::Malformed(2)), "{line}");
    }
    let long = |name| format!("{name}{{l=\"{}\"}} 1\n", "x".repeat(70_000));
    assert_eq!(parse_with(&names, &long("b")), Ok(vec![]));
    assert_eq!(parse_with(&names, &long("a")), Err(BadPage::LongLine(1)));
    let with_labels = |count| format!("a{{{}}} 1", "l=\"\",".repeat(count));
    assert!(parse_with(&names, &with_labels(64)).is_ok());
    assert_eq!(parse_with(&names, &with_labels(13_000)), Err(BadPage::ManyLabels(1)));
    assert_eq!(parse_with(&names, &"a 1\n".repeat(10_001)), Err(BadPage::TooMany));
}

#[test]
fn a_named_series_adds_up_what_matches() {
    let samples =
        parse_with(&Names::new(["jobs"].into_iter()), "jobs{q=\"a.b\"} 1\njobs{q=\"axb\"} 2\njobs 4").unwrap();
    for (text, sum) in [
        ("jobs", Some(7.0)),
        ("jobs{q=\"a.b\"}", Some(1.0)),
        ("rate(jobs{ q =~ \"a.b\", })", Some(3.0)),
        ("{\"jobs\", q!=\"\"}", Some(3.0)),
        ("jobs{q!~\"a.*\"}", Some(4.0)),
        ("jobs{q=~\"a\"}", None),
    ] {
        assert_eq!(
            page::interpret(&samples, Some(&text.parse().unwrap()), "")
                .ok()
                .and_then(|figures| figures.waiting.xor(figures.requests)),
            sum,
            "{text}"
        );
    }
    for text in ["", "sum(jobs)", "rate(jobs[1m])", "jobs{q=~\"(\"}", "jobs{q}", "{q=\"a\"}", "jobs or up"] {
        assert!(text.parse::<SeriesSelector>().is_err(), "{text}");
    }
}

#[test]
fn latency_histograms_add_up_and_are_read_under_former_names() {
    let latency = page(
        "vllm:num_requests_running 1; vllm:num_requests_waiting 0;
        vllm:time_to_first_token_seconds_count{engine=\"0\"} 4; vllm:time_to_first_token_seconds_count{engine=\"1\"} 6;
        vllm:time_to_first_token_seconds_sum{engine=\"0\"} 2; vllm:time_to_first_token_seconds_sum{engine=\"1\"} 3;
        vllm:time_to_first_token_seconds_bucket{engine=\"0\",le=\"+Inf\"} 4; vllm:time_to_first_token_seconds_bucket{engine=\"0\",le=\"1.0\"} 3;
        vllm:time_to_first_token_seconds_bucket{engine=\"1\",le=\"1\"} 5; vllm:time_to_first_token_seconds_bucket{engine=\"1\",le=\"+Inf\"} 6;
        vllm:time_per_output_token_seconds_count 100; vllm:time_per_output_token_seconds_sum 4",
    ).unwrap().latency.unwrap();
    let (lateness, _) = latency.first_token.lateness(1.0).unwrap();
    assert_eq!((latency.first_token.seconds, lateness.total, lateness.surely_late), (5.0, 10.0, 2.0));
    assert_eq!((latency.between_tokens.seconds, latency.between_tokens.count), (4.0, 100.0));
}

#[test]
fn sglang_is_judged_on_streamed_requests_where_a_label_tells() {
    let latency = |labels: [&str; 2]| {
        let series = |(label, count)| {
            format!(
                "sglang:time_to_first_token_seconds_count{{{label}}} {count}; sglang:time_to_first_token_seconds_bucket{{{label},le=\"+Inf\"}} {count};"
            )
        };
        let series: String = labels.into_iter().zip([7, 3]).map(series).collect();
        let latency =
            page(&format!("sglang:num_running_reqs 1; sglang:num_queue_reqs 0; {series}")).unwrap().latency.unwrap();
        (latency.first_token.count, latency.first_token.lateness(2.0).unwrap().0.total, latency.mixes_unstreamed)
    };
    assert_eq!(latency(["is_streaming=\"true\"", "is_streaming=\"false\""]), (10.0, 7.0, false));
    assert_eq!(latency(["model_name=\"a\"", "model_name=\"b\""]), (10.0, 10.0, true));
}

#[test]
fn absent_histograms_are_zero_only_on_an_idle_engine() {
    assert!(page("vllm:num_requests_running 0; vllm:num_requests_waiting 0").unwrap().latency.is_some());
    assert!(page("vllm:num_requests_running 5; vllm:num_requests_waiting 0").unwrap().latency.is_none());
}

/// What a trigger reads from a Triton whose models each get 2 requests a second, which wait so many microseconds.
fn through_triton(keys: &[(&str, &str)], models: &[(&str, u64)], more: &str) -> Result<f64, NoSampleReason> {
    let page_at = |second: u64| {
        let count = 100 + 2 * second;
        let lines = models.iter().map(|(name, wait)| {
            format!(
                "nv_inference_request_success{{model=\"{name}\"}} {count};nv_inference_pending_request_count{{model=\"{name}\"}} 0;\
                 nv_inference_queue_duration_us{{model=\"{name}\"}} {};",
                count * wait
            )
        });
        (Moment(second as i64 * 1000), page(&(lines.collect::<String>() + more)))
    };
    let trigger = trigger(&[keys, &[("targetValue", "1")]].concat());
    let mut readings = timeline::PageQuery::of(&trigger).unwrap().readings(&[page_at(0), page_at(1)], Moment(1000));
    readings.samples.pop().unwrap().1.map(|value| value.to_f64())
}

#[test]
fn a_request_through_an_ensemble_counts_once_or_the_model_is_asked_for() {
    let ensemble = [("pipeline", 0), ("decode", 0), ("detect", 400_000), ("label", 0)];
    let scripted = [("script", 50), ("detect", 399_950)];
    for (models, entry) in [(&ensemble[..], "pipeline"), (&scripted, "script")] {
        for (metric, right) in [("request_rate", 2.0), ("queue_wait_ms", 400.0)] {
            let unnamed = through_triton(&[("metric", metric)], models, "").unwrap_err();
            assert!(unnamed.is_lasting() && unnamed.to_string().contains("set tritonModel"), "{unnamed}");
            assert_eq!(through_triton(&[("metric", metric), ("tritonModel", entry)], models, ""), Ok(right));
        }
    }
    assert_eq!(through_triton(&[("metric", "requests_waiting")], &ensemble, ""), Ok(0.0));
    assert_eq!(
        through_triton(&[("metric", "request_rate"), ("tritonModel", "script, detect")], &scripted, ""),
        Ok(4.0)
    );
    let misspelled = through_triton(&[("metric", "request_rate"), ("tritonModel", "pipe")], &ensemble, "");
    assert!(misspelled.unwrap_err().to_string().contains("no model \"pipe\""));
}

#[test]
fn tritons_queue_counts_for_tensorrt_llms_model() {
    let engine = |kind, count| format!("nv_trt_llm_request_metrics{{model=\"llm\",request_type=\"{kind}\"}} {count};");
    let held = "nv_inference_pending_request_count{model=\"llm\",version=\"2\"} 192;nv_inference_pending_request_count{model=\"post\",version=\"2\"} 50";
    let more = engine("scheduled", 8) + &engine("waiting", 0) + held;
    let read = |metric| through_triton(&[("metric", metric)], &[("ensemble", 0), ("llm", 1000), ("post", 0)], &more);
    assert_eq!((read("requests"), read("request_rate")), (Ok(200.0), Ok(2.0)));
}

#[test]
fn a_chat_completion_of_tgi_counts_once() {
    for once in ["tgi_request_input_length_count", "tgi_request_success"] {
        let page = |count: u32| format!("tgi_queue_size 0;tgi_request_count {};{once} {count}", count * 2);
        assert_eq!(latest(RequestRate, &[&page(7), &page(8)]), Ok(1.0));
    }
}

#[test]
fn sglangs_pipeline_ranks_each_run_a_part_but_share_one_queue() {
    let rank = |number: u32| {
        let labels = format!("{{pp_rank=\"{}\",tp_rank=\"{}\"}}", number / 2, number % 2);
        format!(
            "sglang:num_running_reqs{labels} 16;sglang:num_queue_reqs{labels} 3;sglang:num_grammar_queue_reqs{labels} 2;"
        )
    };
    assert_eq!(latest(Requests, &[&(0..8).map(rank).collect::<String>()]), Ok(69.0));
}

#[test]
fn a_dynamo_worker_is_idle_only_until_it_counts_a_request() {
    let worker = |count: u32| {
        let labels = "{dynamo_endpoint=\"generate\"}";
        format!("dynamo_component_inflight_requests{labels} 0;dynamo_component_requests_total{labels} {count}")
    };
    assert_eq!(latest(Requests, &[&worker(0)]), Ok(0.0));
    assert!(latest(Requests, &[&worker(1)]).is_err());
}
