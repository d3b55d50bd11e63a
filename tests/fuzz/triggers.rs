//! Triggers, and the selectors in them.

use super::{
    decisions::{assert_printable, metadata, play},
    fuzz,
};
use crate::{
    kube::cluster::index::{Index, PodUpdate},
    model::{
        exposition::Sample,
        observation::{NoSampleReason, PodReadings},
        pairs::Pairs,
        pod::KubernetesPod,
        selector::Selector,
        series_selector::SeriesSelector,
        time::{MAX_WINDOW, Moment, STEP},
        trigger::{Metadata, Trigger, sources},
        units::Milli,
    },
};

#[test]
fn triggers() {
    let seeds = [
        "policy:forecast\ntargetValue:70.5%\nwindow:1m 30s\nactivationThreshold:5\nscaleToZero:always",
        "metricFromEnv:GPU-power-watts\nthreshold:3e2\naggregation:max\ncontainer:main\nmetricName:a.b",
        "podSelector:app in (a, b),!c,d!=e\nwindow:30\nscalerAddress:a:1",
        "series:rate(a_b{c=~\"d|e\",f!=\"\"})\nthreshold:2\nport:http\npath:/a?b=c",
        "query:sum(up)\nthreshold:1\nsource:prometheus",
        "ttft:1.5s\nitl:80ms\npercentile:99\nscaleIn:always\ngateway:epp:9090\ngatewayModel:a,b",
        "metric:queue_wait_ms\ntargetValue:250\ntritonModel:a,b\ncredentials:token",
        "metric:requests\ntargetValue:24\nactivationQuery:sum(up)",
        "window:18446744073709551615s 999999999ns 1ns",
    ];
    fuzz(&seeds, 2000, |input| {
        let given = metadata(&String::from_utf8_lossy(input));
        let parse = |metadata: &Metadata| Trigger::parse(metadata, &sources::built_in()).map_err(|why| why.to_string());
        let Ok(trigger) = parse(&given).inspect_err(|why| assert_printable(why)) else { return false };
        assert!(trigger.target > Milli::ZERO && (STEP..=MAX_WINDOW).contains(&trigger.window));
        let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_' | '.');
        assert!(!trigger.name.is_empty() && trigger.name.chars().all(is_plain));

        // A YAML block ends with a line break, and so does many a Secret.
        let padded = given.iter().map(|(key, value)| (key.clone(), format!("{value}\n"))).collect();
        assert!(parse(&padded).is_ok_and(|same| same == trigger));
        for (key, value) in given.iter().filter(|(key, _)| key.ends_with("FromEnv")) {
            let mut secret = given.clone();
            secret.insert(key.clone(), format!("{value} hunter2"));
            assert!(parse(&secret).err().is_none_or(|why| !why.contains("hunter2")));
        }

        if trigger.signal.is_per_pod() {
            for sample in [Ok(Milli::ZERO), Ok(Milli::LARGEST), Err(NoSampleReason::Settling)] {
                let samples = |now: Moment| (0..=now.0).step_by(3000).map(|at| (Moment(at), sample.clone())).collect();
                play(&trigger, 1, |now| PodReadings { samples: samples(now), ..PodReadings::default() });
            }
        }
        true
    });
}

/// Each of the text's first words as a label, with each as its value.
fn label_sets(text: &str) -> Vec<Vec<(&str, &str)>> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).take(6).chain([""]).collect();
    let singles = words.iter().flat_map(|key| words.iter().map(|value| vec![(*key, *value)]));
    let pairs =
        words.windows(4).filter(|four| four[0] != four[2]).map(|four| vec![(four[0], four[1]), (four[2], four[3])]);
    singles.chain(pairs).chain([Vec::new()]).collect()
}

#[test]
fn label_selectors() {
    fuzz(&["app=chat,tier==gpu", "app in (a, b),!c", "a.io/b notin (c,),d", "a!=b,a!=,a in(c,c)"], 1000, |input| {
        let text = String::from_utf8_lossy(input);
        let Ok(selector) = text.parse::<Selector>() else { return false };
        let (mut index, mut expected) = (Index::default(), Vec::new());
        let narrower: Selector = format!("{text},!absent-label").parse().unwrap();
        for (number, labels) in label_sets(&text).into_iter().enumerate() {
            let labels: Pairs = labels.into_iter().collect();
            assert_eq!(narrower.matches(&labels), selector.matches(&labels));
            expected.extend(selector.matches(&labels).then(|| number.to_string()));
            let details = KubernetesPod { labels, ..KubernetesPod::default() };
            let pod = PodUpdate { uid: number.to_string().into(), details, ..PodUpdate::default() };
            index.namespace("ml").pods.apply(pod, Moment(0));
        }
        // The index takes a short cut, which must find just the pods that match.
        let found: Vec<_> = index.namespace("ml").pods.select(&selector).map(|pod| pod.id.to_string()).collect();
        assert_eq!(found, expected);
        true
    });
}

/// Where a parser of PromQL reads one too, the two must pick the same series.
#[test]
fn series_selectors() {
    let seeds = [r#"a{b="c",d!=""}"#, r#"rate(a:b{c=~"d|e.*"})"#, r#"a{b!~"(c|d)+",}"#, r#"{"a.b","c"="d\"\n"}"#];
    fuzz(&seeds, 1000, |input| {
        let text = String::from_utf8_lossy(input);
        let Ok(ours) = text.parse::<SeriesSelector>() else { return false };
        let inner = if ours.is_rate { &text["rate(".len()..text.len() - 1] } else { &text };
        // The two differ in which escapes they undo.
        let theirs = promql_parser::parser::parse(inner).ok().filter(|_| !text.contains('\\'));
        for labels in label_sets(inner.split_once('{').map_or("", |(_, rest)| rest)) {
            let labels = labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
            let sample = Sample { name: ours.name.clone(), labels, value: 1.0 };
            if let Some(promql_parser::parser::Expr::VectorSelector(theirs)) = &theirs {
                let value = |label: &str| if label == "__name__" { &sample.name } else { sample.label(label) };
                let matches = theirs.matchers.matchers.iter().all(|own| own.is_match(value(&own.name)));
                assert_eq!(ours.matches(&sample), matches, "{sample:?}");
            }
            assert!(!ours.matches(&Sample { name: format!("{}x", ours.name), ..sample }));
        }
        true
    });
}
