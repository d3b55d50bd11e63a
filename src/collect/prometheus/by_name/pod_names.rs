//! With no Kubernetes to ask, a workload's pods are told by their names.

/// Kubernetes leaves vowels and some digits out of generated names, which keeps `chat-api-0` from being `chat`'s.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

/// Whether a Deployment, Rollout, StatefulSet, DaemonSet or Job of that name could have made the pod.
pub fn could_own(workload: &str, pod: &str) -> bool {
    let Some(suffix) = pod.strip_prefix(workload).and_then(|rest| rest.strip_prefix('-')) else {
        return pod == workload;
    };
    let generated = |part: &str, lengths: std::ops::RangeInclusive<usize>| {
        lengths.contains(&part.len()) && part.chars().all(|c| GENERATED.contains(c))
    };
    match suffix.split_once('-') {
        Some((hash, own)) => generated(hash, 6..=10) && generated(own, 5..=5),
        None => generated(suffix, 5..=5) || !suffix.is_empty() && suffix.chars().all(|c| c.is_ascii_digit()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_with_a_longer_name_is_another() {
        for pod in ["chat", "chat-0", "chat-12", "chat-x2dht", "chat-84c45f8d4f-x2dht"] {
            assert!(could_own("chat", pod), "{pod}");
        }
        for pod in
            ["chatty-0", "chat-", "chat-api-0", "chat-v2-0", "chat-v2-x2dht", "chat-api-84c45f8d4f-x2dht", "chat-large"]
        {
            assert!(!could_own("chat", pod), "{pod}");
        }
    }
}
