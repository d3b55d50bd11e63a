//! Snapshots on the wire. Whatever comes in is checked against the limits, and its text is made printable.

use std::time::Duration;

use super::{
    agent as pb,
    agent::reading,
    page::{decode_page, encode_page},
};
use crate::model::{
    gpu::{
        snapshot::{Claim, Device, Missing, PodState, Reading, Readings, Snapshot, User},
        subscription::{GpuSubscription, Terms},
    },
    metric::{GpuMetric, Metric, MetricSet},
    text::printable,
};

const MAX_DEVICES: usize = 256;
/// Claims and users, over all of a node's devices.
const MAX_HOLDERS: usize = 1024;
const MAX_NAME: usize = 253;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a snapshot may have {MAX_DEVICES} devices, and {MAX_HOLDERS} claims and users in all")]
pub struct TooLarge;

const MISSING: [(Missing, pb::Missing); 6] = [
    (Missing::Failed, pb::Missing::Failed),
    (Missing::Unsupported, pb::Missing::Unsupported),
    (Missing::NoPermission, pb::Missing::NoPermission),
    (Missing::Lost, pb::Missing::Lost),
    (Missing::Pending, pb::Missing::Pending),
    (Missing::Slow, pb::Missing::Slow),
];
const POD_STATES: [(PodState, pb::PodState); 3] = [
    (PodState::Ready, pb::PodState::Ready),
    (PodState::NotReady, pb::PodState::NotReady),
    (PodState::Leaving, pb::PodState::Leaving),
];

fn number<T: PartialEq, Wire: Into<i32> + Copy>(table: &[(T, Wire)], value: Option<T>) -> i32 {
    table.iter().find(|(known, _)| Some(known) == value.as_ref()).map_or(0, |(_, wire)| (*wire).into())
}

fn variant<T: Copy, Wire: Into<i32> + Copy>(table: &[(T, Wire)], number: i32) -> Option<T> {
    table.iter().find(|(_, wire)| (*wire).into() == number).map(|(known, _)| *known)
}

pub fn encode(snapshot: &Snapshot) -> pb::Snapshot {
    let device = |device: &Device| pb::Device {
        id: device.id.to_string(),
        mig: device.mig,
        readings: encode_readings(&device.readings),
        claims: (device.claims.iter().cloned())
            .map(|Claim { namespace, pod, container, doubtful, slot }| pb::Claim {
                namespace,
                pod,
                container,
                doubtful,
                slot,
            })
            .collect(),
        users: (device.users.iter().cloned())
            .map(|User { pod_uid, container_id, readings }| pb::User {
                pod_uid,
                container_id,
                readings: encode_readings(&readings),
            })
            .collect(),
        users_known: device.users_known,
    };
    pb::Snapshot {
        age_ms: 0,
        fault: snapshot.devices.as_ref().err().map(ToString::to_string).unwrap_or_default(),
        devices: snapshot.devices.iter().flatten().map(device).collect(),
        pod: number(&POD_STATES, snapshot.pod),
        page: snapshot.page.as_deref().map(|page| encode_page(page).into()),
    }
}

fn encode_readings(readings: &Readings) -> Vec<pb::Reading> {
    let encode = |(metric, known): (i32, GpuMetric)| {
        let result = match readings[known] {
            Ok(value) => reading::Result::Value(value),
            Err(Missing::Unsupported) => return None,
            Err(why) => reading::Result::Missing(number(&MISSING, Some(why))),
        };
        Some(pb::Reading { metric, result: Some(result) })
    };
    (1..).zip(GpuMetric::ALL).filter_map(encode).collect()
}

pub fn decode(snapshot: pb::Snapshot) -> Result<Snapshot, TooLarge> {
    let holders: usize = snapshot.devices.iter().map(|device| device.claims.len() + device.users.len()).sum();
    if snapshot.devices.len() > MAX_DEVICES || holders > MAX_HOLDERS {
        return Err(TooLarge);
    }
    let name = |text: String| if is_plain(&text) { text } else { printable(&text, MAX_NAME) };
    let claim = |claim: pb::Claim| Claim {
        namespace: name(claim.namespace),
        pod: name(claim.pod),
        container: name(claim.container),
        doubtful: claim.doubtful,
        slot: name(claim.slot),
    };
    let user = |user: pb::User| User {
        pod_uid: name(user.pod_uid),
        container_id: name(user.container_id),
        readings: decode_readings(&user.readings),
    };
    let device = |device: pb::Device| Device {
        id: name(device.id).into(),
        mig: device.mig,
        readings: decode_readings(&device.readings),
        claims: exactly(device.claims, claim),
        users: exactly(device.users, user),
        users_known: device.users_known,
    };
    let devices = match snapshot.fault.as_str() {
        "" => Ok(exactly(snapshot.devices, device)),
        fault => Err(printable(fault, 500).into()),
    };
    Ok(Snapshot {
        devices,
        pod: variant(&POD_STATES, snapshot.pod),
        page: snapshot.page.map(|page| decode_page(*page).into()),
    })
}

fn is_plain(text: &str) -> bool {
    text.len() <= MAX_NAME && text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte))
}

/// `collect` would reuse the decoder's list with all of its spare room, and the first snapshot of a shape is kept.
fn exactly<T, U>(items: Vec<T>, convert: impl Fn(T) -> U) -> Vec<U> {
    let mut converted = Vec::with_capacity(items.len());
    converted.extend(items.into_iter().map(convert));
    converted
}

fn metric(number: i32) -> Option<GpuMetric> {
    GpuMetric::ALL.get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
}

pub fn encode_metrics(metrics: MetricSet) -> Vec<i32> {
    metrics.iter().map(|metric| metric as i32 + 1).collect()
}

pub fn decode_metrics(numbers: &[i32]) -> MetricSet {
    numbers.iter().copied().filter_map(metric).collect()
}

pub fn encode_terms(terms: Terms, receiver: &str) -> pb::Welcome {
    pb::Welcome {
        hold_ms: terms.hold.as_millis() as u32,
        keeps_only_wanted: terms.keeps_only_wanted,
        receiver: receiver.into(),
        version: super::VERSION.into(),
        history_ms: terms.subscription.history.as_millis() as u32,
        wanted: encode_metrics(terms.subscription.metrics),
    }
}

pub fn decode_terms(welcome: &pb::Welcome) -> Terms {
    let history = Duration::from_millis(welcome.history_ms.into());
    Terms {
        subscription: GpuSubscription { metrics: decode_metrics(&welcome.wanted), history },
        hold: Duration::from_millis(welcome.hold_ms.into()),
        keeps_only_wanted: welcome.keeps_only_wanted,
    }
}

fn decode_readings(listed: &[pb::Reading]) -> Readings {
    let mut readings = Readings::all(Missing::Unsupported);
    for reading in listed {
        let Some(metric) = metric(reading.metric) else { continue };
        readings[metric] = decode_reading(metric, reading.result);
    }
    readings
}

pub fn decode_reading(metric: GpuMetric, result: Option<reading::Result>) -> Reading {
    match result {
        Some(reading::Result::Value(value)) if value <= 100_000 || !Metric::Gpu(metric).is_percent() => Ok(value),
        Some(reading::Result::Missing(why)) => Err(variant(&MISSING, why).unwrap_or(Missing::Failed)),
        _ => Err(Missing::Failed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metric_numbers_match_the_proto_file() {
        for (number, metric) in (1..).zip(GpuMetric::ALL) {
            let name = pb::Metric::try_from(number).unwrap().as_str_name().replace("METRIC", "GPU").to_lowercase();
            assert_eq!(name, metric.to_string());
        }
    }

    #[test]
    fn a_snapshot_comes_back_as_it_was_sent() {
        let mut readings = Readings::all(Missing::Unsupported);
        for (metric, (why, _)) in GpuMetric::ALL.into_iter().zip(MISSING) {
            readings[metric] = Err(why);
        }
        readings[GpuMetric::Decoder] = Ok(0);
        let mut device = Device::new("MIG-a".into(), true, readings);
        device.claims.push(Claim {
            namespace: "ml".into(),
            pod: "p".into(),
            container: "c".into(),
            doubtful: true,
            slot: "s".into(),
        });
        device.users.push(User { pod_uid: "u".into(), container_id: "i".into(), readings });
        for devices in [Ok(vec![device]), Err("hung".into())] {
            let snapshot = Snapshot { devices, pod: Some(PodState::Leaving), page: None };
            assert_eq!(decode(encode(&snapshot)), Ok(snapshot));
        }
    }

    #[test]
    fn what_a_newer_or_broken_sender_says_never_becomes_zero() {
        let reading = |metric, result| pb::Reading { metric, result };
        let readings = decode_readings(&[
            reading(99, Some(reading::Result::Value(5))),
            reading(1, None),
            reading(2, Some(reading::Result::Missing(99))),
            reading(3, Some(reading::Result::Value(100_001))),
        ]);
        assert!(GpuMetric::ALL.into_iter().all(|metric| readings[metric].is_err()));
    }

    #[test]
    fn too_many_devices_are_refused() {
        assert_eq!(
            decode(pb::Snapshot { devices: vec![pb::Device::default(); 257], ..Default::default() }),
            Err(TooLarge)
        );
    }
}
