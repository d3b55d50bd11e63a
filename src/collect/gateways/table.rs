//! What each gateway calls its metrics. A new gateway is a row here, and a test.

use crate::{
    collect::engines::table::{HistogramNames, histograms},
    model::gateway::GatewayTraits,
};

/// In each list of names, the first that the page has counts. The others are the same series under former names.
pub struct Gateway {
    pub traits: GatewayTraits,
    /// Series that its page has even before the first request.
    pub signs: &'static [&'static str],
    /// The first that a series has names its model.
    pub model_labels: &'static [&'static str],
    pub in_flight: &'static [&'static str],
    pub before_first_token: &'static [&'static str],
    /// A counter that rises with each request, also one that is refused.
    pub arrivals: &'static [&'static str],
    /// A counter of errors, with the label and its values that mean that a request found no room.
    pub evictions: Option<(&'static [&'static str], &'static str, &'static [&'static str])>,
    /// Series that only a model which really exists gets. A client can put any name into the others. `None` for a
    /// gateway in front of one pool, where every name is that pool's.
    pub served: Option<&'static [&'static str]>,
    /// A gauge for each value of the label `stage`, which is 1 or more for a pool with no room.
    pub saturation: Option<&'static str>,
    pub first_token: &'static [HistogramNames],
    pub streaming_label: Option<&'static str>,
}

const PICKERS_QUEUE: &[&str] = &["llm_d_epp_flow_control_queue_size", "inference_extension_flow_control_queue_size"];

pub static GATEWAYS: [Gateway; 3] = [
    Gateway {
        traits: GatewayTraits { name: "llm-d's endpoint picker", can_wake: true, includes_engines: false },
        signs: &["llm_d_epp_info", "inference_extension_info"],
        model_labels: &["target_model_name", "model_name"],
        in_flight: PICKERS_QUEUE,
        before_first_token: PICKERS_QUEUE,
        arrivals: &["llm_d_epp_request_total", "inference_objective_request_total"],
        evictions: Some((
            &["llm_d_epp_request_error_total", "inference_objective_request_error_total"],
            "error_code",
            &["ResourceExhausted", "ServiceUnavailable"],
        )),
        served: None,
        saturation: Some("llm_d_epp_flow_control_pool_saturation"),
        first_token: histograms!("llm_d_epp_request_ttft_seconds"),
        streaming_label: Some("streaming"),
    },
    Gateway {
        // With no worker it answers 404, and counts nothing.
        traits: GatewayTraits { name: "Dynamo's frontend", can_wake: false, includes_engines: true },
        signs: &["dynamo_frontend_disconnected_clients"],
        model_labels: &["model"],
        in_flight: &["dynamo_frontend_inflight_requests", "dynamo_frontend_active_requests"],
        before_first_token: &["dynamo_frontend_queued_requests"],
        arrivals: &[],
        evictions: None,
        served: Some(&["dynamo_frontend_model_ready"]),
        saturation: None,
        first_token: histograms!("dynamo_frontend_time_to_first_token_seconds"),
        streaming_label: None,
    },
    Gateway {
        traits: GatewayTraits { name: "vLLM production-stack's router", can_wake: true, includes_engines: false },
        signs: &["router_cpu_usage_percent"],
        model_labels: &["model"],
        in_flight: &[],
        before_first_token: &[],
        arrivals: &["vllm:num_incoming_requests_total"],
        evictions: None,
        served: Some(&["vllm:output_tokens_total"]),
        saturation: None,
        first_token: &[],
        streaming_label: None,
    },
];

impl Gateway {
    /// Those of its series that are for each model. Buckets are left out unless they are asked for.
    pub fn names_by_model(&self, with_buckets: bool) -> impl Iterator<Item = &'static str> {
        let evictions = self.evictions.map_or(&[][..], |(names, ..)| names);
        let plain =
            [self.in_flight, self.before_first_token, self.arrivals, evictions, self.served.unwrap_or_default()]
                .into_iter()
                .flatten();
        plain.copied().chain(self.first_token.iter().flat_map(move |names| names.parts(with_buckets)))
    }
}
