//! A page with the size and shape of vLLM's: a few gauges and counters among many histograms.

use std::fmt::Write;

pub fn vllm_page(running: u32) -> String {
    vllm_page_after(running, 0.0)
}

/// After this many more seconds, in each of which every running request has made 30 tokens.
pub fn vllm_page_after(running: u32, seconds: f64) -> String {
    let decoding = f64::from(running) * seconds;
    let labels = "engine=\"0\",model_name=\"meta-llama/Llama-3.1-8B-Instruct\"";
    let mut page = String::new();
    let mut family = |name: &str, kind: &str, lines: &[(String, String, f64)]| {
        let _ = writeln!(page, "# HELP {name} A sentence about as long as the usual help text.\n# TYPE {name} {kind}");
        for (suffix, more, value) in lines {
            let _ = writeln!(page, "{name}{suffix}{{{labels}{more}}} {value:?}");
        }
    };
    let one = |suffix: &str, value| (suffix.to_owned(), String::new(), value);
    for (name, value) in
        [("num_requests_running", running.into()), ("num_requests_waiting", 0.0), ("kv_cache_usage_perc", 0.4)]
    {
        family(&format!("vllm:{name}"), "gauge", &[one("", value)]);
    }
    let reasons =
        ["stop", "length", "abort"].map(|reason| ("_total".into(), format!(",finished_reason=\"{reason}\""), 9120.0));
    family("vllm:request_success", "counter", &reasons);
    for number in 0..14 {
        family(&format!("vllm:some_counter_{number}"), "counter", &[one("_total", 8.1e6), one("_created", 1.76e9)]);
    }
    let histograms = (0..17).map(|number| format!("vllm:request_stage_{number}_seconds"));
    let read =
        ["request_queue_time", "time_to_first_token", "inter_token_latency"].map(|name| format!("vllm:{name}_seconds"));
    for name in histograms.chain(read) {
        let (count, sum) = match name.contains("inter_token") {
            true => (27360.0 + 30.0 * decoding, 812.25 + decoding),
            false => (27360.0 + 0.3 * decoding, 812.25 + 0.03 * decoding),
        };
        let bounds = (1..22).map(|bound| format!("{bound}.5")).chain(["+Inf".into()]);
        let buckets = bounds.map(|bound| ("_bucket".into(), format!(",le=\"{bound}\""), count));
        family(
            &name,
            "histogram",
            &buckets.chain([one("_count", count), one("_sum", sum), one("_created", 1.76e9)]).collect::<Vec<_>>(),
        );
    }
    page
}
