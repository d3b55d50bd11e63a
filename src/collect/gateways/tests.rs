//! Each gateway's page, and its pages over time.

use super::{
    page::{GatewayFigures, GatewayReader},
    timeline::{DatedPage, PodPart, add_up},
    *,
};
use crate::{
    collect::scraping::PageReader,
    model::{
        exposition::{Names, Parser, Sample},
        gateway::{GatewayGauges, GatewayReading},
        metric::EngineMetric,
        observation::{ObservedPod, PodReadings},
        pod::{KubernetesPod, Phase, PodNetwork, PodOrigin},
        time::FRESH,
        trigger::{PageLocation, Port, Signal},
        units::Milli,
    },
};

const SPAN: Duration = Duration::from_secs(15);

fn parse(readers: &[GatewayReader], text: &str) -> Vec<Sample> {
    let names = Names::new(GatewayReader::known_names(true));
    let mut parser = Parser::with_filter(&names, GatewayReader::filter(readers, &names));
    parser.feed(text.replace(';', "\n").as_bytes()).unwrap();
    parser.finish().unwrap()
}

/// Pages that are a second apart, of a pod that has long been Ready. A semicolon ends a line.
fn read(model: Option<&str>, texts: &[&str]) -> GatewayReading {
    let reader =
        GatewayReader { models: model.iter().flat_map(|list| list.split(',')).map(Into::into).collect(), series: None };
    let page = |(second, text): (i64, &&str)| {
        (Moment(second * 1000), reader.read(&parse(std::slice::from_ref(&reader), text)))
    };
    let pages: Vec<DatedPage> = (0..).zip(texts).map(page).collect();
    let (pod, now) = (ready_pod(), pages.last().unwrap().0);
    let part = PodPart::of(&pod, &pages, FRESH, SPAN, now);
    let has_own_series = part.has_own_series();
    add_up(vec![(&pod, part)], has_own_series, SPAN)
}

fn ready_pod() -> Arc<Pod> {
    let mut pod = Pod::default();
    pod.ready.set(true, Moment(-100_000));
    pod.into()
}

fn held(reading: &GatewayReading) -> f64 {
    reading.gauges[0].unwrap().in_flight
}

#[test]
fn llm_ds_queue_counts_once_for_each_model() {
    let page = r#"llm_d_epp_flow_control_queue_size{model_name="a",target_model_name="a-v2",priority="0"} 30;
        llm_d_epp_flow_control_queue_size{model_name="a",target_model_name="a-v2",priority="1"} 5;
        inference_extension_flow_control_queue_size{model_name="a",target_model_name="a-v2"} 35;
        llm_d_epp_flow_control_queue_size{model_name="b",target_model_name="b"} 7"#;
    assert_eq!(["a", "a-v2", "b", "c"].map(|model| held(&read(Some(model), &[page]))), [35.0, 35.0, 7.0, 0.0]);
    assert!(read(Some("c"), &[page]).lacks_model && !read(Some("c"), &[page]).has_demand);
}

#[test]
fn every_name_on_a_pickers_page_is_its_pools_unless_the_trigger_lists_some() {
    let page = r#"llm_d_epp_flow_control_queue_size{model_name="chat"} 0;
        llm_d_epp_flow_control_queue_size{model_name="chat-legal"} 150;
        llm_d_epp_flow_control_queue_size{model_name="publishers/ml/models/chat"} 50"#;
    for (models, expected) in [(None, 200.0), (Some("chat,chat-legal"), 150.0)] {
        let reading = read(models, &[page]);
        assert_eq!((held(&reading), reading.has_demand), (expected, true));
    }
}

#[test]
fn names_that_clients_make_up_hide_no_workloads_own() {
    let lines = |model: &str, client: usize, held: u32| {
        let labels = format!(r#"{{model_name="{model}",target_model_name="{model}",fairness_id="{client}"}}"#);
        format!("llm_d_epp_flow_control_queue_size{labels} {held};llm_d_epp_request_total{labels} 1;")
    };
    let mut page: String = (0..10_000).map(|number| lines(&format!("typo-{number}"), 0, 1)).collect();
    page += &lines(&"x".repeat(100_000), 0, 1);
    page.extend((0..6000).map(|client| lines("chat", client, 2)));

    let reader = |models: &[&str], series: Option<&str>| GatewayReader {
        models: models.iter().map(|model| model.to_string()).collect(),
        series: series.map(|series| series.parse().unwrap()),
    };
    let readers = [
        reader(&["chat"], None),
        reader(&["typo-9999", "absent"], None),
        reader(&[], None),
        reader(&[], Some(r#"llm_d_epp_flow_control_queue_size{fairness_id!="0"}"#)),
    ];
    let samples = parse(&readers, &page);
    assert!(samples.len() < 30, "{}", samples.len());
    assert_eq!(readers.map(|own| own.read(&samples).unwrap().gauges.in_flight), [12_000.0, 1.0, 22_000.0, 11_998.0]);
}

#[test]
fn a_gateway_of_several_pools_needs_the_model() {
    let page = r#"dynamo_frontend_inflight_requests{model="a"} 1; dynamo_frontend_inflight_requests{model="b"} 2"#;
    let unnamed = read(None, &[page]);
    assert!(
        unnamed.is_misconfigured
            && unnamed.problem.unwrap().contains("serves 2 models; name this workload's in gatewayModel")
    );
}

#[test]
fn held_requests_count_for_the_pool_that_has_no_room() {
    let held_for = |role: &str, prefill: f64, decode: f64| {
        let page = format!(
            r#"llm_d_epp_flow_control_queue_size 40; llm_d_epp_flow_control_pool_saturation{{stage="prefill"}} {prefill};
            llm_d_epp_flow_control_pool_saturation{{stage="decode"}} {decode}"#
        );
        let mut reading = GatewayReading { evicted_per_second: 3.0, ..read(None, &[&page]) };
        let details =
            KubernetesPod { labels: [("llm-d.ai/role", role)].into_iter().collect(), ..KubernetesPod::default() };
        let record = Pod { origin: PodOrigin::Kubernetes(details), ..Pod::clone(&ready_pod()) }.into();
        let readings = PodReadings { samples: vec![(Moment(0), Ok(Milli::whole(8)))], ..PodReadings::default() };
        let mut pods = [ObservedPod { record, readings }];
        reading.add_to(&mut pods, &Signal::Engine(EngineMetric::Requests), Moment(0));
        (pods[0].readings.value_at(Moment(0)).unwrap().to_f64(), reading.evicted_per_second)
    };
    let (own, others) = ((48.0, 3.0), (8.0, 0.0));
    assert_eq!(["prefill", "decode", "both"].map(|role| held_for(role, 1.4, 0.3)), [own, others, own]);
    assert_eq!(["prefill", "decode"].map(|role| held_for(role, 0.2, 0.9)), [others, own]);
    assert_eq!(["prefill", "decode"].map(|role| held_for(role, 1.4, 1.1)), [own, own]);
}

#[test]
fn a_counter_that_one_page_lacks_has_not_begun_again() {
    let evicted = |lacks: fn(usize, &str) -> bool| {
        let page = |second: usize| {
            let line = |priority| {
                let count = 50_000 + 20 * second;
                format!(
                    "llm_d_epp_request_error_total{{priority=\"{priority}\",error_code=\"ResourceExhausted\"}} {count};"
                )
            };
            ["0", "1"].into_iter().filter(|own| !lacks(second, own)).map(line).collect::<String>() + "llm_d_epp_info 1"
        };
        let pages: Vec<String> = (0..=15).map(page).collect();
        read(None, &pages.iter().map(String::as_str).collect::<Vec<_>>()).evicted_per_second.round()
    };
    assert_eq!(evicted(|second, _| second == 7), 40.0);
    assert_eq!(evicted(|second, priority| second == 7 && priority == "1"), 40.0);
    assert_eq!(
        [evicted(|second, _| second == 0), evicted(|second, priority| second == 15 && priority == "1")],
        [37.0; 2]
    );
}

#[test]
fn a_clients_mistyped_model_does_not_make_a_second_one() {
    let page = r#"vllm:output_tokens_total{model="a"} 9; vllm:num_incoming_requests_total{model="a"} 3;
        vllm:num_incoming_requests_total{model="typo"} 1"#;
    assert!(read(None, &[page]).problem.is_none());
}

#[test]
fn a_counter_that_appears_or_restarts_has_risen_from_zero() {
    let (empty, at) =
        ("router_cpu_usage_percent 1", |count| format!("vllm:num_incoming_requests_total{{model=\"a\"}} {count}"));
    let has_demand = |texts: &[&str]| read(Some("a"), texts).has_demand;
    assert!(has_demand(&[empty, &at(1)]) && has_demand(&[&at(50), "", &at(1)]));
    assert!(!has_demand(&[&at(50), &at(50)]) && !has_demand(&[&at(50), "", empty]));
    assert!(!has_demand(&[&[empty][..], &[at(1).as_str(); 17]].concat()));
}

#[test]
fn only_errors_for_want_of_room_are_evictions() {
    let page = |full, bad| {
        format!(
            r#"llm_d_epp_request_error_total{{model_name="a",error_code="ResourceExhausted"}} {full};
            llm_d_epp_request_error_total{{model_name="a",error_code="BadRequest"}} {bad}"#
        )
    };
    assert_eq!(read(None, &[&page(0, 0), &page(30, 900)]).evicted_per_second, 2.0);
}

#[test]
fn an_unknown_page_or_impossible_figure_is_not_zero_demand() {
    for page in ["", "llm_d_epp_flow_control_queue_size NaN", "llm_d_epp_flow_control_queue_size -1"] {
        let reading = read(None, &[page]);
        assert!(reading.problem.is_some() && reading.gauges[0].is_none(), "{page}");
    }
}

#[test]
fn dynamos_requests_count_once_with_those_of_a_draining_pod() {
    let total = |at_frontend: u32| {
        let page = format!(
            "dynamo_frontend_inflight_requests{{model=\"m\"}} {at_frontend}; dynamo_frontend_queued_requests{{model=\"m\"}} 18"
        );
        let mut reading = read(None, &[page.as_str(); 16]);
        let with_samples = |record, seconds: i64, value| {
            let samples = (0..seconds).map(|second| (Moment(second * 1000), Ok(Milli::whole(value)))).collect();
            ObservedPod { record, readings: PodReadings { samples, ..PodReadings::default() } }
        };
        let mut draining = Pod { phase: Phase::Terminating, ..Pod::clone(&ready_pod()) };
        draining.ready.set(false, Moment(2000));
        let mut pods = [
            with_samples(ready_pod(), 16, 50),
            with_samples(ready_pod(), 16, 30),
            with_samples(draining.into(), 2, 20),
            with_samples(Pod { phase: Phase::Terminating, ..Pod::default() }.into(), 0, 0),
        ];
        reading.add_to(&mut pods, &Signal::Engine(EngineMetric::Requests), Moment(15_000));
        assert!(!reading.can_wake());
        pods.iter().filter_map(|pod| pod.readings.value_at(Moment(15_000))).sum::<Milli>().to_f64()
    };
    assert_eq!([total(100), total(104), total(300)], [80.0, 80.0, 280.0]);
}

/// A page for each of these seconds, on which the gateway holds and has evicted this many.
fn pages(seconds: impl Iterator<Item = i64>, count: f64) -> Vec<DatedPage> {
    let gauges = GatewayGauges::holding(count);
    let figures = GatewayFigures { gauges, evictions: Some(count), ..GatewayFigures::empty(table::GATEWAYS[0].traits) };
    seconds.map(|second| (Moment(second * 1000), Ok(figures.clone()))).collect()
}

/// At second 30, beside a pod that has always been read and holds nothing.
fn beside_an_idle_pod(pod: Pod, own_pages: &[DatedPage]) -> GatewayReading {
    let (pod, other, now) = (Arc::new(pod), ready_pod(), Moment(30_000));
    let parts = vec![
        (&pod, PodPart::of(&pod, own_pages, FRESH, SPAN, now)),
        (&other, PodPart::of(&other, &pages(0..=30, 0.0), FRESH, SPAN, now)),
    ];
    add_up(parts, true, SPAN)
}

#[test]
fn one_pods_unknown_backlog_is_not_hidden_by_another_pod() {
    let is_unknown = |pod, own_pages: &[DatedPage]| beside_an_idle_pod(pod, own_pages).why_unknown(SPAN).is_some();
    let ready = || Pod::clone(&ready_pod());
    assert!(!is_unknown(ready(), &pages(0..=30, 200.0)));
    assert!(is_unknown(ready(), &pages((0..10).chain(28..=30), 200.0)));

    let mut unready = ready();
    unready.ready.set(false, Moment(20_000));
    assert!(is_unknown(unready.clone(), &pages(0..20, 200.0)));
    assert!(!is_unknown(unready.clone(), &pages(0..20, 0.0)));
    assert!(!is_unknown(Pod { phase: Phase::Gone, ..unready }, &pages(0..20, 200.0)));

    let mut new = Pod::default();
    new.ready.set(true, Moment(25_000));
    assert!(!is_unknown(new, &pages(27..=30, 0.0)));
}

#[test]
fn a_pod_that_is_ready_again_does_not_replay_its_counters() {
    let mut pod = Pod::clone(&ready_pod());
    pod.ready.set(false, Moment(-10_000));
    pod.ready.set(true, Moment(25_000));
    assert_eq!(beside_an_idle_pod(pod, &pages(26..=30, 30_000.0)).evicted_per_second, 0.0);
}

#[test]
fn held_requests_count_in_a_sample_that_is_older_than_the_window() {
    let mut reading = beside_an_idle_pod(Pod::clone(&ready_pod()), &pages(0..=30, 200.0));
    let samples = vec![(Moment(5_000), Ok(Milli::whole(10)))];
    let readings = PodReadings { samples, fresh: Duration::from_secs(65), ..PodReadings::default() };
    let mut pods = [ObservedPod { record: ready_pod(), readings }];
    reading.add_to(&mut pods, &Signal::Engine(EngineMetric::Requests), Moment(30_000));
    assert_eq!(pods[0].readings.value_at(Moment(30_000)), Some(Milli::whole(210)));
}

#[test]
fn a_short_dip_in_an_engines_gauges_is_no_queue_at_dynamos_frontend() {
    let mut reading = read(None, &["dynamo_frontend_inflight_requests{model=\"m\"} 20"; 16]);
    let sample =
        |second: i64| (Moment(second * 1000), Ok(Milli::whole(if second == 13 || second == 14 { 0 } else { 20 })));
    let readings = PodReadings { samples: (0..16).map(sample).collect(), ..PodReadings::default() };
    let mut pods = [ObservedPod { record: ready_pod(), readings }];
    reading.add_to(&mut pods, &Signal::Engine(EngineMetric::Requests), Moment(15_000));
    assert_eq!(reading.held, 0.0);
}

#[tokio::test]
async fn no_credential_goes_to_pods_that_the_api_server_has_not_confirmed() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let network = PodNetwork { ip: Some([127, 0, 0, 1].into()), ..PodNetwork::default() };
    let origin = PodOrigin::Kubernetes(KubernetesPod { network, ..KubernetesPod::default() });
    let pods = [Arc::new(Pod { origin, ..Pod::clone(&ready_pod()) })];
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = Some(Port::Number(listener.local_addr().unwrap().port()));
    let is_scraped = |credentials: Option<&str>, are_pods_stale| {
        let request = PageRequest {
            namespace: "ml".into(),
            location: PageLocation { credentials: credentials.map(Into::into), port: port.clone(), path: None },
            reader: GatewayReader { models: Vec::new(), series: None },
            history: SPAN,
            period: STEP,
            with_buckets: false,
        };
        let scraper = Scraper::new(true, Arc::default()).unwrap();
        let wanted = Wanted { request: &request, pods: &pods, is_urgent: false, are_pods_stale };
        scraper.subscribe([wanted].into_iter(), Moment(0));
        scraper.read(&request, &pods, |_, _| ()) == [Ok(Some(()))]
    };
    assert!(is_scraped(Some("token"), false) && is_scraped(None, true));
    assert!(!is_scraped(Some("token"), true));
}
