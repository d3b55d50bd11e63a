//! What each inference engine calls its metrics. A new engine is a row here, and a test.

use crate::model::{exposition::same_name, metric::EngineMetric};

pub struct Engine {
    pub name: &'static str,
    /// A page is this engine's if it has one of these. With none, a gauge or a counter of requests does.
    pub signs: &'static [&'static str],
    /// The page must have this too.
    pub only_with: Option<&'static str>,
    /// Each of these lists is added up.
    pub running: &'static [Term],
    pub waiting: &'static [Term],
    /// Requests that wait for something other than room: those that no other gauge has, those that `waiting` has too,
    /// and those that `running` may have too.
    pub deferred: &'static [Term],
    pub deferred_among_waiting: &'static [Term],
    pub deferred_among_running: &'static [Term],
    /// The first list of which the page has any is added up.
    pub requests: &'static [&'static [Term]],
    /// `requests` rises when one arrives, and not when it ends.
    pub counts_on_arrival: bool,
    pub refused: &'static [Term],
    pub prompt_tokens: &'static [Term],
    pub output_tokens: &'static [Term],
    /// From 0 to 1. The first that is present counts.
    pub kv_cache: &'static [Term],
    /// The counter of time spent queueing, its unit in milliseconds, and the counter of the requests concerned.
    pub wait: Option<(&'static str, f64, &'static str)>,
    /// Only engines that have these can have a latency goal.
    pub latency: Option<LatencySeries>,
    /// The histogram of whole requests, in seconds.
    pub durations: &'static [HistogramNames],
    /// The label of each data-parallel rank, which has requests of its own.
    pub data_rank: Option<&'static str>,
    /// Labels that tell apart processes which all report the same figure.
    pub repeats: &'static [&'static str],
    /// The one of those whose processes each report a different part of the running requests.
    pub pipeline_stage: Option<&'static str>,
    /// The label of each model, for a server on which one request can pass through several.
    pub chained_models: Option<&'static str>,
    /// A label that is empty on a gauge's total, and set on the parts of that total.
    pub parts: Option<&'static str>,
    pub flaw: Option<Flaw>,
}

/// A way in which an engine's page does not say what it seems to.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// It hands requests on at once to this engine, whose queue is not on the page.
    HidesQueueOf(&'static str),
    /// Its gauges vanish while it is idle, and each wait counts as the middle of its bucket: this many ms at least.
    Resampled { least_wait_ms: f64 },
    /// Its gauges are set only by a step, which also sets the one that is named here.
    KeepsLastStep(&'static str),
    /// Its queue's gauge can stay at 0 while requests wait.
    MissesQueue,
}

/// Each histogram under its present name, and then under former ones.
pub struct LatencySeries {
    pub first_token: &'static [HistogramNames],
    pub between_tokens: &'static [HistogramNames],
    /// For an engine that records the first token late when a request is not streamed: the label that tells.
    pub streaming_label: Option<&'static str>,
    /// For an engine whose prefill pods record no first token: the label that reads `prefill` or `decode`.
    pub role_label: Option<&'static str>,
}

pub struct HistogramNames {
    pub sum: &'static str,
    pub count: &'static str,
    pub bucket: &'static str,
}

macro_rules! histograms {
    ($($name:literal),+) => {
        &[$(HistogramNames { sum: concat!($name, "_sum"), count: concat!($name, "_count"), bucket: concat!($name, "_bucket") }),+]
    };
}
pub(crate) use histograms;

impl HistogramNames {
    /// Buckets are most of a page, so they are left out unless they are asked for.
    pub fn parts(&self, with_buckets: bool) -> impl Iterator<Item = &'static str> + use<> {
        [self.sum, self.count].into_iter().chain(with_buckets.then_some(self.bucket))
    }
}

/// A name, and a label that must have a certain value.
pub type Term = (&'static str, Option<(&'static str, &'static str)>);

const BLANK: Engine = Engine {
    name: "",
    signs: &[],
    only_with: None,
    running: &[],
    waiting: &[],
    deferred: &[],
    deferred_among_waiting: &[],
    deferred_among_running: &[],
    requests: &[],
    counts_on_arrival: false,
    refused: &[],
    prompt_tokens: &[],
    output_tokens: &[],
    kv_cache: &[],
    wait: None,
    latency: None,
    durations: &[],
    data_rank: None,
    repeats: &[],
    pipeline_stage: None,
    chained_models: None,
    parts: None,
    flaw: None,
};

const TRITON: Engine = Engine {
    name: "Triton",
    waiting: &[("nv_inference_pending_request_count", None)],
    requests: &[&[("nv_inference_request_success", None), ("nv_inference_request_failure", None)]],
    chained_models: Some("model"),
    wait: Some(("nv_inference_queue_duration_us", 0.001, "nv_inference_request_success")),
    ..BLANK
};

/// The first row that fits a page is taken.
pub static ENGINES: [Engine; 11] = [
    Engine {
        name: "vLLM",
        durations: histograms!("vllm:e2e_request_latency_seconds"),
        running: &[("vllm:num_requests_running", None)],
        waiting: &[("vllm:num_requests_waiting", None), ("vllm:num_requests_swapped", None)],
        deferred_among_waiting: &[("vllm:num_requests_waiting_by_reason", Some(("reason", "deferred")))],
        requests: &[&[("vllm:request_success_total", None)]],
        refused: &[("vllm:admission_rejections_total", None)],
        prompt_tokens: &[("vllm:prompt_tokens_by_source_total", Some(("source", "local_compute")))],
        data_rank: Some("engine"),
        kv_cache: &[("vllm:kv_cache_usage_perc", None), ("vllm:gpu_cache_usage_perc", None)],
        wait: Some(("vllm:request_queue_time_seconds_sum", 1000.0, "vllm:request_queue_time_seconds_count")),
        latency: Some(LatencySeries {
            first_token: histograms!("vllm:time_to_first_token_seconds"),
            between_tokens: histograms!("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"),
            streaming_label: None,
            role_label: None,
        }),
        ..BLANK
    },
    Engine {
        name: "SGLang",
        durations: histograms!("sglang:e2e_request_latency_seconds"),
        running: &[("sglang:num_running_reqs", None)],
        waiting: &[
            ("sglang:num_queue_reqs", None),
            ("sglang:num_grammar_queue_reqs", None),
            ("sglang:num_decode_prealloc_queue_reqs", None),
        ],
        deferred: &[
            ("sglang:num_prefill_prealloc_queue_reqs", None),
            ("sglang:num_prefill_bootstrap_queue_reqs", None),
            ("sglang:num_decode_transfer_queue_reqs", None),
        ],
        // A prefill pod shows the batch that has just finished as running, and its caches are then on their way.
        deferred_among_running: &[("sglang:num_prefill_inflight_queue_reqs", None)],
        requests: &[&[("sglang:num_requests_total", None)]],
        prompt_tokens: &[("sglang:realtime_tokens_total", Some(("mode", "prefill_compute")))],
        output_tokens: &[("sglang:generation_tokens_total", None)],
        kv_cache: &[("sglang:token_usage", None)],
        wait: Some(("sglang:queue_time_seconds_sum", 1000.0, "sglang:queue_time_seconds_count")),
        latency: Some(LatencySeries {
            first_token: histograms!("sglang:time_to_first_token_seconds"),
            between_tokens: histograms!("sglang:inter_token_latency_seconds", "sglang:time_per_output_token_seconds"),
            streaming_label: Some("is_streaming"),
            role_label: Some("engine_type"),
        }),
        data_rank: Some("dp_rank"),
        repeats: &["tp_rank", "pp_rank", "moe_ep_rank"],
        pipeline_stage: Some("pp_rank"),
        parts: Some("priority"),
        ..BLANK
    },
    Engine {
        name: "TGI",
        durations: histograms!("tgi_request_duration"),
        running: &[("tgi_batch_current_size", None)],
        waiting: &[("tgi_queue_size", None)],
        // The OpenAI routes add to the last one twice. The length of every request is noted once, on its arrival.
        requests: &[
            &[("tgi_request_input_length_count", None)],
            &[("tgi_request_success", None)],
            &[("tgi_request_count", None)],
        ],
        counts_on_arrival: true,
        refused: &[("tgi_request_failure", Some(("err", "overloaded")))],
        wait: Some(("tgi_request_queue_duration_sum", 1000.0, "tgi_request_queue_duration_count")),
        ..BLANK
    },
    Engine {
        name: "Triton with TensorRT-LLM",
        signs: &["nv_trt_llm_request_metrics"],
        running: &[("nv_trt_llm_request_metrics", Some(("request_type", "scheduled")))],
        waiting: &[
            ("nv_trt_llm_request_metrics", Some(("request_type", "waiting"))),
            ("nv_inference_pending_request_count", None),
        ],
        kv_cache: &[("nv_trt_llm_kv_cache_block_metrics", Some(("kv_cache_block_type", "fraction")))],
        ..TRITON
    },
    Engine {
        name: "Triton with vLLM",
        only_with: Some("vllm:time_to_first_token_seconds_count"),
        waiting: &[],
        wait: None,
        counts_on_arrival: true,
        flaw: Some(Flaw::HidesQueueOf("vLLM")),
        ..TRITON
    },
    TRITON,
    Engine {
        name: "trtllm-serve",
        running: &[("trtllm_num_requests_running", None)],
        waiting: &[("trtllm_num_requests_waiting", None)],
        requests: &[&[("trtllm_request_success_total", None)]],
        kv_cache: &[("trtllm_kv_cache_utilization", None)],
        wait: Some(("trtllm_request_queue_time_seconds_sum", 1000.0, "trtllm_request_queue_time_seconds_count")),
        flaw: Some(Flaw::KeepsLastStep("trtllm_iteration_latency_seconds")),
        ..BLANK
    },
    Engine {
        name: "llama.cpp",
        running: &[("llamacpp:requests_processing", None)],
        waiting: &[("llamacpp:requests_deferred", None)],
        kv_cache: &[("llamacpp:kv_cache_usage_ratio", None)],
        ..BLANK
    },
    Engine {
        name: "text-embeddings-inference",
        waiting: &[("te_queue_size", None)],
        requests: &[&[("te_request_count", None)]],
        wait: Some(("te_request_queue_duration_sum", 1000.0, "te_request_queue_duration_count")),
        counts_on_arrival: true,
        flaw: Some(Flaw::MissesQueue),
        ..BLANK
    },
    // Ray refreshes its page only every 10 s or so, which is too coarse to learn a latency goal from.
    Engine {
        name: "Ray Serve LLM",
        running: &[("ray_vllm:num_requests_running", None)],
        waiting: &[("ray_vllm:num_requests_waiting", None)],
        requests: &[&[("ray_vllm:request_success_total", None)], &[("ray_vllm:request_success", None)]],
        kv_cache: &[("ray_vllm:kv_cache_usage_perc", None), ("ray_vllm:gpu_cache_usage_perc", None)],
        wait: Some(("ray_vllm:request_queue_time_seconds_sum", 1000.0, "ray_vllm:request_queue_time_seconds_count")),
        flaw: Some(Flaw::Resampled { least_wait_ms: 150.0 }),
        ..BLANK
    },
    Engine {
        name: "NIM",
        // Its other names could be any server's.
        signs: &["num_requests_running", "num_requests_waiting"],
        running: &[("num_requests_running", None)],
        waiting: &[("num_requests_waiting", None)],
        requests: &[&[("request_success_total", None)]],
        kv_cache: &[("gpu_cache_usage_perc", None)],
        ..BLANK
    },
];

impl Engine {
    pub fn named(name: &str) -> Option<&'static Self> {
        ENGINES.iter().find(|engine| engine.name == name)
    }

    /// In some version of it at least.
    pub fn offers(&self, metric: EngineMetric) -> bool {
        match metric {
            EngineMetric::Requests => !self.running.is_empty(),
            EngineMetric::RequestsWaiting => !self.waiting.is_empty(),
            EngineMetric::RequestRate => !self.requests.is_empty(),
            EngineMetric::QueueWaitMs => self.wait.is_some(),
            EngineMetric::KvCacheUsed => !self.kv_cache.is_empty(),
        }
    }

    /// Every rank of a replica records its waits, so those alone do not make a page.
    pub fn is_sign(&self, name: &str) -> bool {
        let mut usual =
            [self.running, self.waiting, self.kv_cache].into_iter().chain(self.requests.iter().copied()).flatten();
        let is_it = |listed: &str| same_name(listed.as_bytes(), name.as_bytes());
        if self.signs.is_empty() {
            usual.any(|(listed, _)| is_it(listed))
        } else {
            self.signs.iter().copied().any(is_it)
        }
    }

    /// All but those of its histograms of latency.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let gauges = [self.running, self.waiting, self.kv_cache];
        let deferred = [self.deferred, self.deferred_among_waiting, self.deferred_among_running];
        let counters = self.requests.iter().copied().chain([self.refused, self.prompt_tokens, self.output_tokens]);
        let wait = self.wait.into_iter().flat_map(|(time, _, count)| [time, count]);
        let terms = gauges.into_iter().chain(deferred).chain(counters).flatten();
        terms.map(|(name, _)| *name).chain(wait).chain(self.only_with).chain(self.last_step())
    }

    pub fn last_step(&self) -> Option<&'static str> {
        if let Some(Flaw::KeepsLastStep(name)) = self.flaw { Some(name) } else { None }
    }

    pub fn histogram_names(&self, with_buckets: bool) -> impl Iterator<Item = &'static str> {
        let histograms =
            self.latency.iter().flat_map(|latency| latency.first_token.iter().chain(latency.between_tokens));
        let has_role = self.latency.as_ref().is_some_and(|latency| latency.role_label.is_some());
        let durations = self.durations.iter().filter(move |_| with_buckets || has_role);
        histograms.chain(durations).flat_map(move |names| names.parts(with_buckets))
    }
}

pub fn all_names(with_buckets: bool) -> impl Iterator<Item = &'static str> {
    let of_engines = ENGINES.iter().flat_map(move |engine| engine.names().chain(engine.histogram_names(with_buckets)));
    of_engines.chain(super::unused::DYNAMO_NAMES)
}
