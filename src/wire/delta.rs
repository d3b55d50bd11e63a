//! Who holds which GPU rarely changes, so a stream says it once, and then sends only the numbers.

use std::{sync::Arc, time::Duration};

use super::{
    agent as pb,
    agent::{reading, report::Body},
    snapshot,
    snapshot::TooLarge,
};
use crate::model::{
    gpu::{packed::Packed, shape::Shape, snapshot::Missing},
    metric::MetricSet,
};

/// A cell below this is a `Missing`.
const FIRST_VALUE: u64 = 8;

#[derive(Default)]
pub struct Encoder {
    /// The last snapshot, without its readings.
    shape: Option<pb::Snapshot>,
}

impl Encoder {
    /// A change of holders is still sent with every metric.
    pub fn encode(&mut self, wanted: MetricSet, snapshot: pb::Snapshot) -> Body {
        let mut shape = pb::Snapshot { age_ms: 0, ..snapshot.clone() };
        let mut rows: Vec<_> = shape.devices.iter_mut().map(|device| std::mem::take(&mut device.readings)).collect();
        let users = shape.devices.iter_mut().flat_map(|device| &mut device.users);
        rows.extend(users.map(|user| std::mem::take(&mut user.readings)));
        if self.shape.as_ref() != Some(&shape) {
            self.shape = Some(shape);
            return Body::Snapshot(snapshot);
        }
        let column = |metric| rows.iter().map(move |row| cell(row.iter().find(|reading| reading.metric == metric)));
        let mut metrics = snapshot::encode_metrics(wanted);
        let cells = metrics.iter().copied().flat_map(column).collect();
        metrics.retain(|_| wanted != MetricSet::ALL);
        Body::Numbers(pb::Numbers { age_ms: snapshot.age_ms, cells, metrics })
    }
}

fn cell(reading: Option<&pb::Reading>) -> u64 {
    match reading.map(|reading| reading.result) {
        None => pb::Missing::Unsupported as u64,
        Some(Some(reading::Result::Value(value))) => FIRST_VALUE + u64::from(value),
        Some(Some(reading::Result::Missing(why))) => why.unsigned_abs().into(),
        Some(None) => pb::Missing::Failed as u64,
    }
}

#[derive(Default)]
pub struct Decoder {
    shape: Option<Arc<Shape>>,
}

impl Decoder {
    /// The snapshot and its age, if the message holds one.
    pub fn decode(&mut self, body: Option<Body>) -> Result<Option<(Duration, Packed)>, TooLarge> {
        let (age_ms, packed) = match (body, &self.shape) {
            (Some(Body::Snapshot(sent)), _) => (sent.age_ms, Packed::from(snapshot::decode(sent)?)),
            (Some(Body::Numbers(sent)), Some(shape)) => {
                let read = |metric, place| {
                    let cell: u64 = *sent.cells.get(place).ok_or(Missing::Unsupported)?;
                    let result = match cell.checked_sub(FIRST_VALUE) {
                        Some(value) => value.try_into().ok().map(reading::Result::Value),
                        None => Some(reading::Result::Missing(cell as i32)),
                    };
                    snapshot::decode_reading(metric, result)
                };
                let metrics =
                    if sent.metrics.is_empty() { MetricSet::ALL } else { snapshot::decode_metrics(&sent.metrics) };
                (sent.age_ms, Packed::from_cells(shape.clone(), metrics, read))
            }
            _ => return Ok(None),
        };
        self.shape = Some(packed.shape.clone());
        Ok(Some((Duration::from_millis(age_ms.into()), packed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        gpu::snapshot::{Device, Readings, Snapshot, User},
        metric::GpuMetric,
    };

    fn node(value: u32, owner: &str) -> Snapshot {
        let device = |gpu: u32| {
            let mut readings = Readings::all(Missing::Unsupported);
            (readings[GpuMetric::Utilization], readings[GpuMetric::Decoder]) = (Ok(value * gpu), Err(Missing::Lost));
            let mut device = Device::new(gpu.to_string().into(), false, readings);
            readings[GpuMetric::PowerWatts] = Ok(700_000 + value + gpu);
            device.users.push(User { pod_uid: owner.into(), container_id: String::new(), readings });
            device
        };
        Snapshot { devices: Ok((0..3).map(device).collect()), pod: None, page: None }
    }

    #[test]
    fn only_a_change_of_holders_is_sent_whole_and_nothing_is_lost() {
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        for (value, owner, whole) in [(1, "a", true), (2, "a", false), (0, "a", false), (3, "b", true), (4, "b", false)]
        {
            let body =
                encoder.encode(MetricSet::ALL, pb::Snapshot { age_ms: value, ..snapshot::encode(&node(value, owner)) });
            assert_eq!(matches!(body, Body::Snapshot(_)), whole);
            let (age, packed) = decoder.decode(Some(body)).unwrap().unwrap();
            assert_eq!((age.as_millis(), packed.to_snapshot()), (value.into(), node(value, owner)));
        }
    }

    #[test]
    fn a_metric_that_is_left_out_is_pending() {
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        let wanted = [GpuMetric::Utilization, GpuMetric::PowerWatts].into_iter().collect();
        let mut send = |value| decoder.decode(Some(encoder.encode(wanted, snapshot::encode(&node(value, "a")))));
        send(1).unwrap();
        let (_, packed) = send(5).unwrap().unwrap();
        let read =
            [GpuMetric::Utilization, GpuMetric::Decoder, GpuMetric::PowerWatts].map(|own| packed.reading(5, own));
        assert_eq!(read, [Ok(10), Err(Missing::Pending), Ok(700_007)]);
    }

    #[test]
    fn numbers_that_are_absent_or_out_of_range_never_become_zero() {
        let mut decoder = Decoder::default();
        let numbers = || Some(Body::Numbers(pb::Numbers { cells: vec![7, 100_009, u64::MAX], ..Default::default() }));
        assert!(decoder.decode(numbers()).unwrap().is_none());
        decoder.decode(Some(Body::Snapshot(snapshot::encode(&node(1, "a"))))).unwrap();
        let (_, packed) = decoder.decode(numbers()).unwrap().unwrap();
        assert!(GpuMetric::ALL.into_iter().all(|metric| (0..6).all(|row| packed.reading(row, metric).is_err())));
    }
}
