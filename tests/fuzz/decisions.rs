//! What must hold of the blocks and the decisions, whatever the readings were made from.

use std::sync::Arc;

use crate::{
    demand::{Learner, Settings, StoredModel},
    model::{
        block::BlockCutter,
        observation::{Observation, ObservedPod, PodReadings, Replicas},
        pod::Pod,
        time::Moment,
        trigger::{Metadata, Trigger, sources},
    },
    policy::decide,
};

const REPLICAS: u32 = 2;

pub fn assert_printable(text: &str) {
    assert!(text.len() < 6000 && !text.contains(char::is_control), "{text:?}");
}

/// A key and its value on each line.
pub fn metadata(text: &str) -> Metadata {
    text.lines().filter_map(|line| line.split_once(':')).map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn trigger(text: &str) -> Trigger {
    Trigger::parse(&metadata(text), &sources::built_in()).unwrap()
}

/// Decides after each of some blocks, for pods that all have these readings. Returns how many blocks could be cut.
pub fn play(trigger: &Trigger, blocks: i64, readings: impl Fn(Moment) -> PodReadings) -> usize {
    let (mut cutter, mut learner, mut cut) = (BlockCutter::default(), Learner::default(), 0);
    let goal = trigger.signal.goal().copied();
    let settings =
        Settings { goal, most_running: goal.is_none().then(|| trigger.target.to_f64()), ..Settings::default() };
    for now in (1..=blocks).map(|block| Moment(block * 15_000)) {
        let readings = readings(now);
        let observe = |number: u32| {
            let mut pod = Pod { id: number.to_string().into(), name: "p".into(), ..Pod::default() };
            pod.ready.set(true, Moment(0));
            ObservedPod { record: Arc::new(pod), readings: readings.clone() }
        };
        let replicas = Replicas::Scale { spec: REPLICAS, status: REPLICAS };
        let observation =
            Observation { pods: (0..REPLICAS).map(observe).collect(), ..Observation::of_nothing(now, replicas) };
        if let Some(block) = cutter.cut(&observation).filter(|_| trigger.signal.is_learned()) {
            learner.learn(&block, &settings);
            cut += 1;
        }
        match decide(trigger, &observation, trigger.signal.is_learned().then(|| learner.demand())) {
            Err(why) => assert_printable(&why.to_string()),
            Ok(decision) => {
                decision.arithmetic(trigger).iter().for_each(|line| assert_printable(line));
                // Unknown is never zero.
                if readings.samples.iter().all(|(_, sample)| sample.is_err()) {
                    assert!(decision.proposal.is_none_or(|count| count >= REPLICAS), "{decision:?}");
                    assert!(decision.activity.is_active(), "{decision:?}");
                }
                assert!(
                    decision.value.is_none_or(|value| i64::try_from(value.exact.thousandths()).is_ok()),
                    "{decision:?}"
                );
            }
        }
    }
    if cut > 0 {
        let demand = format!("{:?}", learner.demand());
        assert!(!demand.contains("NaN"), "{demand}");
        let stored = serde_json::to_string(&learner.to_stored(goal.as_ref(), None)).unwrap();
        assert!(serde_json::from_str::<StoredModel>(&stored).is_ok(), "{stored}");
    }
    cut
}
