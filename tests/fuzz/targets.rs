//! What must hold for any input at all.

use prost::Message;

use super::fuzz;
use crate::{
    agent::{cgroup, device_id::DeviceId, inventory::Gpu, ownership::Owned},
    collect::{
        engines::{page, table, timeline},
        gpu_share::Holder,
    },
    model::{
        exposition::{Names, Parser},
        gpu::snapshot::{Claim, Device, Missing, Readings, Snapshot, User},
        metric::{EngineMetric, GpuMetric, Metric},
        time::{MAX_WINDOW, Moment, STEP},
        trigger::{Aggregation, Metadata, Trigger},
        units::Milli,
    },
    simulation::load::{Pattern, file as load_file},
    wire::{agent as pb, delta, snapshot, stopwatch::Stopwatch},
};

fn assert_printable(text: &str) {
    assert!(text.len() < 6000 && !text.contains(char::is_control), "{text:?}");
}

#[test]
fn triggers() {
    let seeds = [
        "policy:forecast\ntargetValue:70.5%\nwindow:1m 30s\nactivationThreshold:5\nscaleToZero:always",
        "metricFromEnv:GPU-power-watts\nthreshold:3e2\naggregation:max\ncontainer:main\nmetricName:a.b",
        "podSelector:app in (a, b),!c,d!=e\nwindow:30\nscalerAddress:a:1",
        "series:rate(a_b{c=~\"d|e\",f!=\"\"})\nthreshold:2\nport:http\npath:/a?b=c",
        "query:sum(up)\nthreshold:1\nsource:prometheus",
        "window:18446744073709551615s 999999999ns 1ns",
    ];
    fuzz(&seeds, |input| {
        let text = String::from_utf8_lossy(input);
        let metadata: Metadata =
            text.lines().filter_map(|line| line.split_once(':')).map(|(k, v)| (k.into(), v.into())).collect();
        let Ok(trigger) = Trigger::parse(&metadata, &crate::model::trigger::sources::built_in())
            .inspect_err(|error| assert_printable(&error.to_string()))
        else {
            return false;
        };
        assert!(
            trigger.target > Milli::ZERO && trigger.whole_target() > 0 && (STEP..=MAX_WINDOW).contains(&trigger.window)
        );
        assert!(
            !trigger.name.is_empty()
                && trigger.name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_' | '.'))
        );
        true
    });
}

#[test]
fn load_tables() {
    let seeds = [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2026-03-01 10:00:00.25,100,20\n2026-03-01T11:00:30+01:00,5,1\n",
        "Load\n\nDate;Time;Requests\n13.03.2026;10:00;1,5\n13.03.2026;10:01;\"2\"\n",
        "seconds\trps\n0\t2\n30\t1e1\n",
        "1772359200000\n1772359260000\n",
        "time,tokens\n3/1/2026 9:05 PM,7\n3/1/2026 9:06 PM,8\n",
        "Series;Time;Value\na;10:00;4 req/s\na;10:01;1.2K req/min\nb;10:01;null\n",
        "metric_name,timestamp\nhttp_reqs,1772359200\nvus,1772359201\n",
        r#"{"timestamp": 0, "input_length": 5, "output_length": 1} {"timestamp": 1.5, "input_length": 2, "output_length": 9}"#,
        r#"{"status": "success", "data": {"resultType": "matrix", "result": [{"metric": {}, "values": [[0, "1"], [15, "2"]]}]}}"#,
    ];
    fuzz(&seeds, |input| {
        let read = load_file::read(&String::from_utf8_lossy(input), None).map(|file| file.pattern);
        let Ok(pattern) = read.inspect_err(|error| assert_printable(&format!("{error:#}"))) else { return false };
        let (Pattern::Requests { each, .. } | Pattern::Rates { each, .. }) = pattern;
        assert!(each.is_sorted_by_key(|(at, _)| *at));
        assert!(each.iter().all(|(at, amount)| at.is_finite() && *at >= 0.0 && amount.is_finite() && *amount >= 0.0));
        true
    });
}

#[test]
fn device_ids() {
    let seeds = [
        "GPU-a::0",
        "GPU-a-3",
        "MIG-GPU-a/1/0",
        "nvidia0/gi1/vgpu2",
        "gpu-0-mig-1g5gb-19-0",
        "k8s.gpu.nvidia.com/claim=u-gpu-0",
    ];
    let gpus = [Gpu { minor: Some(0), ..Gpu::new("GPU-a".into(), 0, Readings::all(Missing::Pending)) }];
    fuzz(&seeds, |input| {
        let text = String::from_utf8_lossy(input);
        if let Err(problem) = text.parse::<Owned>().and_then(|owned| owned.pick(&gpus)) {
            assert_printable(&problem);
        }
        let ids: Vec<_> = [DeviceId::from_plugin, DeviceId::from_dra, DeviceId::from_cdi]
            .iter()
            .filter_map(|parse| parse(&text))
            .collect();
        assert!(ids.len() <= 1 && ids.iter().flat_map(|id| id.find(&gpus)).all(|found| found.gpus == [0]));
        !ids.is_empty()
    });
}

#[test]
fn cgroup_lines() {
    let seed =
        format!("1:cpu:/\n0::/kubepods-pod0a1b2c3d_1111_4222_8333_444455556666.slice/crio-{}.scope", "ab".repeat(32));
    fuzz(&[seed], |input| {
        let text = String::from_utf8_lossy(input);
        let owner = cgroup::owner(&text);
        assert!([0, 32, 36].contains(&owner.pod_uid.len()) && [0, 64].contains(&owner.container_id.len()));
        assert!(text.replace('_', "-").contains(&owner.pod_uid) && text.contains(&owner.container_id));
        !owner.pod_uid.is_empty()
    });
}

#[test]
fn agent_messages() {
    let mut readings = Readings::all(Missing::Unsupported);
    (readings[GpuMetric::Utilization], readings[GpuMetric::MemoryUsedMib]) = (Ok(90_000), Ok(u32::MAX));
    let mut device = Device::new("GPU-a".into(), false, readings);
    for pod in ["p", "q"] {
        device.claims.push(Claim {
            namespace: "n".into(),
            pod: pod.into(),
            container: "c".into(),
            doubtful: false,
            slot: pod.into(),
        });
        device.users.push(User { pod_uid: pod.into(), container_id: "i".into(), readings });
    }
    device.users_known = true;
    let [good, hung] = [Ok(vec![device]), Err("the driver is hung".into())]
        .map(|devices| snapshot::encode(&Snapshot { devices, pod: None, page: None }));
    let mut encoder = delta::Encoder::default();
    let seeds = [good.clone(), good.clone(), hung].map(|snapshot| {
        let body = encoder.encode(crate::model::metric::MetricSet::ALL, snapshot);
        pb::Report { stopwatch_ms: u64::MAX - 1, body: Some(body) }.encode_to_vec()
    });
    fuzz(&seeds, |input| {
        let Ok(pb::Report { stopwatch_ms, body }) = pb::Report::decode(input) else { return false };
        assert!(Stopwatch::new(1 << 62, Moment(0)).sent_at(stopwatch_ms, Moment(5)) <= Moment(5));
        let mut decoder = delta::Decoder::default();
        decoder.decode(Some(pb::report::Body::Snapshot(good.clone()))).unwrap();
        let Ok(Some((_, packed))) = decoder.decode(body) else { return false };
        let snapshot = packed.to_snapshot();
        let holder = Holder { namespace: "n", name: "p", uid: "p", container: None };
        for metric in GpuMetric::ALL {
            match holder.value(&snapshot, metric, Aggregation::Avg) {
                Ok(value) => assert!(value <= Milli::whole(100) || !Metric::Gpu(metric).is_percent()),
                Err(reason) => assert_printable(&reason.to_string()),
            }
        }
        true
    });
}

#[test]
fn metrics_pages() {
    let seeds = [
        "# TYPE x\nvllm:num_requests_running{a=\"b\\\"\",c=\"\"} 1 17 # {t=\"x\"} 2\r\nvllm:num_requests_waiting 2\n",
        "{\"sglang:num_queue_reqs\",\"é\"=\"1\",priority=\"\"} 1e3\nsglang:token_usage{tp_rank=\"0\"} 0.5\n# EOF",
    ];
    let names = Names::new(table::all_names(true));
    fuzz(&seeds, |input| {
        let parse = |size: usize| {
            let mut parser = Parser::new(&names);
            input.chunks(size).try_for_each(|chunk| parser.feed(chunk)).and_then(|()| parser.finish())
        };
        // As text, since NaN does not equal itself.
        assert_eq!(format!("{:?}", parse(3)), format!("{:?}", parse(usize::MAX)));
        let Some(page) = parse(3).ok().and_then(|samples| page::read(&samples)).map(Ok) else { return false };
        for metric in EngineMetric::ALL {
            let samples = timeline::samples(&[(Moment(0), &page), (Moment(1000), &page)], metric, Moment(0));
            assert!(
                !samples.is_empty()
                    && samples.iter().flat_map(|(_, value)| value).all(|value| *value <= Milli::LARGEST)
            );
        }
        true
    });
}
