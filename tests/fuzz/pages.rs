//! Metrics pages, from their bytes to a decision.

use super::{
    decisions::{assert_printable, play, trigger},
    fuzz,
};
use crate::{
    collect::{
        engines::{page, table, timeline::PageQuery},
        gateways::page::{GatewayFigures, GatewayReader},
        scraping::PageReader,
    },
    model::{
        exposition::{Names, Parser, Sample},
        time::Moment,
        units::Milli,
    },
};

const VLLM: &str = r#"vllm:num_requests_running{engine="0"} 8
vllm:num_requests_waiting{engine="0"} 3
vllm:kv_cache_usage_perc{engine="0"} 0.4
vllm:request_success_total{finished_reason="stop"} 2
vllm:request_queue_time_seconds_sum 0.1
vllm:request_queue_time_seconds_count 2
vllm:time_to_first_token_seconds_sum 0.5
vllm:time_to_first_token_seconds_count 2
vllm:time_to_first_token_seconds_bucket{le="1.0"} 1
vllm:time_to_first_token_seconds_bucket{le="2.5"} 2
vllm:time_to_first_token_seconds_bucket{le="+Inf"} 2
vllm:inter_token_latency_seconds_sum 7.5
vllm:inter_token_latency_seconds_count 250
vllm:inter_token_latency_seconds_bucket{le="0.05"} 240
vllm:inter_token_latency_seconds_bucket{le="+Inf"} 250
"#;
const SGLANG: &str = r#"sglang:num_running_reqs{tp_rank="0",dp_rank="1"} 8
{"sglang:num_queue_reqs","é"="1",priority=""} 1e1
sglang:token_usage{tp_rank="0"} 0.5
sglang:num_requests_total 2
sglang:generation_tokens_total 250
sglang:time_to_first_token_seconds_sum{is_streaming="true"} 0.5
sglang:time_to_first_token_seconds_count{is_streaming="true"} 2
sglang:inter_token_latency_seconds_sum 7.5
sglang:inter_token_latency_seconds_count 250
"#;
const TRIGGERS: [&str; 6] = [
    "ttft:2s",
    "ttft:500ms\nitl:50ms",
    "metric:requests\ntargetValue:6\npolicy:forecast",
    "metric:request_rate\ntargetValue:1",
    "metric:queue_wait_ms\ntargetValue:100",
    "metric:kv_cache_used\ntargetValue:70",
];

/// The input's counters are what each second adds.
fn after(seconds: i64, samples: &[Sample]) -> Vec<Sample> {
    let is_counter = |name: &str| ["_total", "_sum", "_count", "_bucket"].iter().any(|end| name.ends_with(end));
    let grown = |sample: &Sample| sample.value * if is_counter(&sample.name) { seconds as f64 } else { 1.0 };
    samples.iter().map(|sample| Sample { value: grown(sample), ..sample.clone() }).collect()
}

/// What follows a `# EOF` is the page that the pod shows from the third block on.
#[test]
fn metrics_pages() {
    let seeds = [
        VLLM,
        SGLANG,
        &format!("{VLLM}# EOF\n{VLLM}"),
        "# TYPE x\nvllm:num_requests_running{a=\"b\\\"\",c=\"\"} 1 17 # {t=\"x\"} 2\r\nvllm:num_requests_waiting 2\n",
        "nv_inference_pending_request_count{model=\"a\"} 2\nnv_inference_request_success{model=\"a\"} 9\n",
        "llm_d_epp_flow_control_queue_size{model_name=\"a\"} 4\nllm_d_epp_request_total{model_name=\"a\"} 9\n",
    ];
    let names = Names::new(table::all_names(true).chain(GatewayReader::known_names(true)));
    let gateways = [GatewayReader { models: vec!["a".into()], series: None }];
    let triggers = TRIGGERS.map(trigger);
    fuzz(&seeds, 400, |input| {
        let parse = |bytes: &[u8], size: usize| {
            let mut parser = Parser::new(&names);
            bytes.chunks(size).try_for_each(|chunk| parser.feed(chunk)).and_then(|()| parser.finish())
        };
        // As text, since NaN does not equal itself.
        assert_eq!(format!("{:?}", parse(input, 7)), format!("{:?}", parse(input, usize::MAX)));
        let end = memchr::memmem::find(input, b"# EOF");
        let halves = [&input[..end.unwrap_or(input.len())], &input[end.unwrap_or(0)..]];
        let [Ok(early), Ok(late)] = halves.map(|half| parse(half, usize::MAX)) else { return false };
        if let Ok(figures) = gateways[0].read(&early) {
            let counts = |own: &GatewayFigures| [own.gauges.in_flight, own.gauges.before_first_token, own.counted()];
            assert!(counts(&figures).iter().all(|count| count.is_finite() && *count >= 0.0), "{figures:?}");
            // A scrape keeps only sums, which must say the same as the whole page.
            let mut parser = Parser::with_filter(&names, GatewayReader::filter(&gateways, &names));
            let kept = parser.feed(halves[0]).and_then(|()| parser.finish()).unwrap();
            for (summed, whole) in counts(&gateways[0].read(&kept).unwrap()).into_iter().zip(counts(&figures)) {
                assert!((summed - whole).abs() <= whole * 1e-9, "{summed} for {whole}");
            }
            return true;
        }
        if page::read(&early).is_none() {
            return false;
        }

        let at = |second: i64| page::interpret(&after(second, if second < 30 { &early } else { &late }), None, "");
        let pages: Vec<_> = (0..=75).step_by(5).map(|second| (Moment(second * 1000), at(second))).collect();
        let trigger = &triggers[input.len() % triggers.len()];
        let blocks = play(trigger, 5, |now| {
            let until_now = pages.iter().filter(|(at, _)| *at <= now && now.since(*at) <= trigger.history());
            let readings = PageQuery::of(trigger).unwrap().readings(until_now, now);
            for (_, sample) in &readings.samples {
                match sample {
                    Ok(value) => assert!(*value <= Milli::LARGEST),
                    Err(why) => assert_printable(&why.to_string()),
                }
            }
            readings
        });
        blocks > 0 || !trigger.signal.is_learned()
    });
}
