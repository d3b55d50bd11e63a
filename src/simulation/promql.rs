//! The queries that people give KEDA's own Prometheus trigger. Only these forms can be simulated, since there is no
//! Prometheus here to run another.

use std::time::Duration;

use regex_lite::Regex;

use crate::core::time;

pub const FORMS: &str = "avg or sum of DCGM_FI_DEV_GPU_UTIL, or the sum of vllm:num_requests_running, \
    vllm:num_requests_waiting or both, with or without avg_over_time";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Query {
    pub utilization: bool,
    pub running: bool,
    pub waiting: bool,
    /// `avg`, and not `sum`.
    pub per_pod: bool,
    /// Of `avg_over_time`, or zero.
    pub window: Duration,
    /// `sum(avg_over_time(…))`, in which a pod that came or went counts for the whole window.
    pub window_first: bool,
}

impl Query {
    pub fn parse(text: &str) -> Option<Self> {
        let pattern = |pattern: &str| Regex::new(pattern).ok();
        // Label matchers are taken to pick the workload's own pods.
        let plain = pattern(r#"\{("(\\.|[^"\\])*"|[^{}"])*\}|\s"#)?.replace_all(text, "");
        let whole = pattern(r"^avg_over_time\((.+)\[(\w+):\w*\]\)$")?.captures(&plain);
        let inner = whole.as_ref().map_or(&*plain, |whole| &whole[1]);
        let inner = inner.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(inner);

        let form = pattern(r"^(avg|sum)\((?:avg_over_time\(([\w:]+)\[(\w+)\]\)|([\w:+]+))\)$")?;
        let mut query = Self::default();
        let mut manner = None;
        for term in inner.replace(")+", ") ").split(' ') {
            let parts = form.captures(term)?;
            let own = (&parts[1] == "avg", parts.get(3).map(|window| window.as_str().to_owned()));
            if *manner.get_or_insert(own.clone()) != own {
                return None;
            }
            for series in parts.get(2).or(parts.get(4))?.as_str().split('+') {
                let flag = match series {
                    "DCGM_FI_DEV_GPU_UTIL" => &mut query.utilization,
                    "vllm:num_requests_running" => &mut query.running,
                    "vllm:num_requests_waiting" => &mut query.waiting,
                    _ => return None,
                };
                if std::mem::replace(flag, true) {
                    return None;
                }
            }
        }
        let (per_pod, own_window) = manner?;
        (query.per_pod, query.window_first) = (per_pod, own_window.is_some());
        query.window = match (own_window, &whole) {
            (Some(_), Some(_)) => return None,
            (Some(window), None) => time::parse(&window)?,
            (None, Some(whole)) => time::parse(&whole[2])?,
            (None, None) => Duration::ZERO,
        };
        (query.utilization != (query.running || query.waiting)).then_some(query)
    }
}
