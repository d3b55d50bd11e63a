use super::*;
use crate::model::{goal::Goal, metric::Metric, trigger::sources};

fn parse(entries: &[(&str, &str)]) -> Result<Trigger, InvalidTrigger> {
    Trigger::parse(
        &entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        &sources::built_in(),
    )
}

fn refusal(entries: &[(&str, &str)]) -> String {
    parse(entries).err().unwrap_or_else(|| panic!("{entries:?} was accepted")).to_string()
}

#[test]
fn an_address_alone_means_seventy_percent_utilization() {
    let trigger = parse(&[("scalerAddress", "gpu-scaler.keda:6000")]).unwrap();
    assert_eq!((trigger.name.as_str(), trigger.target), ("gpu_utilization", Milli::whole(70)));
    assert_eq!((trigger.source.name, trigger.window.as_secs()), ("nvml", 15));
}

#[test]
fn ordinary_ways_of_typing_mean_the_same() {
    let plain = [("metric", "gpu_memory_used"), ("targetValue", "70.5"), ("window", "30s")];
    for typed in [
        &[(" METRIC ", " GPU-Memory-Used "), ("targetvalue", "70.5%"), ("Window", "30")][..],
        &[("metric", "gpu_memory_used"), ("threshold", "70.50 %"), ("window", "30S"), ("source", "NVML")],
        &[("metricFromEnv", "gpu_memory_used"), ("targetValueFromEnv", "70.5\n"), ("window", "0.5m")],
        &[plain[0], plain[1], plain[2], ("threshold", "70.5%"), ("enableTLS", "true"), ("unsafeSsl", "")],
    ] {
        assert!(parse(typed).unwrap() == parse(&plain).unwrap(), "{typed:?}");
    }
}

#[test]
fn a_refusal_names_the_key_the_value_and_the_fix() {
    for (key, value, fix) in [
        ("targetVaule", "80", "did you mean targetValue?"),
        ("target", "80", "did you mean targetValue?"),
        ("zzz", "1", "remove it"),
        ("targetValue", "70,5", "with a point"),
        ("targetValue", "0", "at least 0.001"),
        ("targetValue", "0.0001", "at least 0.001"),
        ("targetValue", "NaN", "write a number"),
        ("targetValue", "inf", "write a number"),
        ("targetValue", "-5", "not negative"),
        ("targetValue", "1e300", "at most"),
        ("targetValue", "", "give it a value"),
        ("window", "0", "from 1s to 5m"),
        ("window", "6m", "from 1s to 5m"),
        ("window", "18446744073709551615s 999999999ns 1ns", "from 1s to 5m"),
        ("window", "-1", "from 1s to 5m"),
        ("metric", "gpu_utilisation", "did you mean gpu_utilization?"),
        ("metricType", "Value", "move it up one level"),
        ("metricName", "a/b", "letters, digits"),
        ("aggregation", "median", "avg or max or min or sum"),
        ("source", "pods", "nvml or prometheus"),
        ("policy", "predictive", "plain or forecast"),
        ("scaleToZero", "true", "auto or always"),
        ("podSelector", "app: chat", "kubectl -l"),
        ("port", "8000", "only to source: pods"),
        ("serverAddress", "gpu-scaler:6000", "scalerAddress"),
    ] {
        let text = refusal(&[(key, value)]);
        assert!(text.starts_with(&format!("{key}: \"{value}\"")) && text.contains(fix), "{text}");
    }
}

#[test]
fn keys_are_checked_against_each_other() {
    assert!(refusal(&[("targetValue", "70"), ("threshold", "80")]).contains("disagree"));
    assert!(refusal(&[("metric", "gpu_power_watts")]).contains("targetValue is required"));
    assert!(refusal(&[("metric", "gpu_power_watts"), ("targetValue", "70%")]).contains("not a percentage"));
    assert!(refusal(&[("query", "up")]).contains("targetValue is required"));
    for other in [("query", "up"), ("metric", "gpu_memory_used"), ("metric", "queue_wait_ms")] {
        assert!(refusal(&[other, ("targetValue", "5"), ("policy", "forecast")]).contains("no measure of load"));
    }
    assert!(refusal(&[("query", "up"), ("metric", "requests")]).contains("remove this or query"));
}

#[test]
fn a_value_from_the_environment_is_never_echoed() {
    for (name, _) in entries::SPELLINGS.iter().chain(&[("password", Key::Keda)]) {
        let twin = format!("{name}FromEnv");
        for entries in [&[(twin.as_str(), "hunter2!")][..], &[(&twin, "hunter2"), (name, "other")]] {
            assert!(parse(entries).err().is_none_or(|error| !error.to_string().contains("hunter2")), "{twin}");
        }
    }
    assert!(refusal(&[("windowFromEnv", "hunter2")]).starts_with("windowFromEnv (its value is not shown)"));
}

#[test]
fn input_past_the_limits_is_refused_briefly() {
    let text = refusal(&[("query", &"x".repeat(20_000)), ("threshold", "1")]);
    assert!(text.contains("16384 bytes at most") && text.len() < 200, "{text}");
    let many: Metadata = (0..65).map(|n| (n.to_string(), String::new())).collect();
    assert_eq!(
        Trigger::parse(&many, &sources::built_in()).err(),
        Some(InvalidTrigger::TooManyKeys { count: 65, limit: 64 })
    );
}

#[test]
fn a_prometheus_trigger_of_kedas_moves_over_or_is_told_why_not() {
    let moved = [
        ("serverAddress", "http://prometheus:9090"),
        ("query", "sum(queue)"),
        ("threshold", "10.5"),
        ("activationThreshold", "2"),
        ("ignoreNullValues", "True"),
        ("unsafeSsl", "false"),
        ("metricName", "queue"),
    ];
    let trigger = parse(&moved).unwrap();
    assert!(trigger.optional_keys().ignore_null_values() && trigger.can_wake() && trigger.source.name == "prometheus");
    for key in ["customHeaders", "authModes", "namespace", "queryParameters", "cortexOrgID", "awsRegion"] {
        let text = refusal(&[&moved[..], &[(key, "hunter2")]].concat());
        assert!(text.starts_with(key) && text.contains("the operator's") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn the_default_source_sets_the_window_and_yields_to_a_port() {
    let source = |entries: &[(&str, &str)]| {
        let metadata = entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Trigger::parse(&metadata, &sources::lenient())
            .map(|trigger| (trigger.source.name, trigger.window.as_secs()))
            .unwrap()
    };
    assert_eq!(source(&[]), ("prometheus", 60));
    assert_eq!(source(&[("source", "nvml")]), ("nvml", 15));
    assert_eq!(source(&[("metric", "requests"), ("targetValue", "9"), ("port", "http")]), ("pods", 15));
}

#[test]
fn port_and_path_cannot_name_another_host() {
    for (key, value) in [
        ("port", "80@node"),
        ("port", "0"),
        ("port", "70000"),
        ("path", "http://node/"),
        ("path", "@node/"),
        ("path", "/a b"),
        ("path", "/#"),
    ] {
        assert!(refusal(&[("metric", "requests"), ("targetValue", "9"), (key, value)]).starts_with(key), "{value}");
    }
}

#[test]
fn the_reference_lists_every_key_and_metric() {
    let reference = include_str!("../../../docs/reference/trigger.md");
    for name in entries::SPELLINGS.iter().map(|(name, _)| *name).chain(Metric::all().map(Metric::name)) {
        assert!(reference.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn a_goal_needs_no_metric_and_no_target_however_its_percentile_is_typed() {
    for percentile in ["99", "p99", "P99", "99%", "99.0 %"] {
        let trigger = parse(&[("TTFT", "1.5s"), ("itl", "50 ms"), ("percentile", percentile)]).unwrap();
        let goal =
            Goal { ttft: Some(Duration::from_millis(1500)), itl: Some(Duration::from_millis(50)), percentile: 99.0 };
        assert!(trigger.signal == Signal::Goal(goal), "{percentile}");
        assert_eq!(
            (trigger.name.as_str(), trigger.target, trigger.source.name),
            ("latency_goal", Milli::whole(100), "pods")
        );
    }
}

#[test]
fn a_goal_refuses_what_it_replaces_and_times_without_a_unit() {
    for (entries, fix) in [
        (&[("ttft", "200")][..], "with its unit"),
        (&[("itl", "0ms")], "from 1ms"),
        (&[("ttft", "2s"), ("percentile", "0.95")], "from 50 to 99.9"),
        (&[("ttft", "2s"), ("percentile", "100")], "from 50 to 99.9"),
        (&[("ttft", "2s"), ("targetValue", "24")], "takes the place of"),
        (&[("ttft", "2s"), ("metric", "requests")], "takes the place of"),
        (&[("ttft", "2s"), ("policy", "forecast")], "allows for slow starts"),
        (&[("ttft", "2s"), ("source", "nvml")], "write pods or prometheus"),
        (&[("percentile", "95")], "add ttft or itl"),
        (&[("metric", "ttft")], "a key of its own"),
    ] {
        assert!(refusal(entries).contains(fix), "{}", refusal(entries));
    }
}
