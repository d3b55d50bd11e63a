//! One pod's part of a node's readings.
//!
//! The kubelet names pods by namespace and name, and cgroups name them by UID. The two meet here.

use std::{sync::Arc, time::Duration};

use crate::model::{
    gpu::{
        packed::Packed,
        shape::Shape,
        snapshot::{Claim, Device, Snapshot, User},
    },
    metric::GpuMetric,
    observation::{NoSampleReason, Samples},
    time::Moment,
    trigger::{Aggregation, KeyReader, Signal, Trigger},
    units::Milli,
};

/// What a trigger wants of each pod's GPUs, whichever source reads them.
#[derive(Clone)]
pub struct GpuQuery {
    pub namespace: String,
    pub metric: GpuMetric,
    pub aggregation: Aggregation,
    pub container: Option<String>,
    /// How far back the trigger looks.
    pub history: Duration,
}

impl GpuQuery {
    pub fn read_keys<'a>(keys: &mut KeyReader<'a>) -> (Aggregation, Option<&'a str>) {
        (keys.aggregation(), keys.container())
    }

    /// `None` for a trigger that reads no GPU.
    pub fn of(namespace: &str, trigger: &Trigger, keys: &mut KeyReader<'_>) -> Option<Self> {
        let Signal::Gpu(metric) = trigger.signal else { return None };
        let (aggregation, container) = Self::read_keys(keys);
        Some(Self {
            namespace: namespace.into(),
            metric,
            aggregation,
            container: container.map(Into::into),
            history: trigger.history(),
        })
    }
}

pub struct Holder<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    /// Narrows the pod to one container.
    pub container: Option<Container<'a>>,
}

pub struct Container<'a> {
    pub name: &'a str,
    /// The runtime's ids for it, one for each recent restart.
    pub ids: Vec<&'a str>,
}

/// Fails if any of the pod's GPUs does, because the missing one may be the busiest.
pub fn combine(
    values: impl Iterator<Item = Result<Milli, NoSampleReason>>,
    how: Aggregation,
) -> Result<Option<Milli>, NoSampleReason> {
    let mut failure = None;
    let combined = how.apply(values.map_while(|value| value.map_err(|reason| failure = Some(reason)).ok()));
    failure.map_or(Ok(combined), Err)
}

/// How to read a run of snapshots that have one shape.
enum Plan {
    /// The pod has these devices to itself, as it nearly always does.
    Own(Vec<usize>),
    /// Anything else is worked out in full, on a copy of the shape.
    Shared(Snapshot),
}

impl Holder<'_> {
    pub fn samples<'a>(
        &self,
        history: impl ExactSizeIterator<Item = &'a (Moment, Packed)>,
        metric: GpuMetric,
        how: Aggregation,
    ) -> Samples {
        let mut planned: Option<(&Arc<Shape>, Plan)> = None;
        let mut samples = Samples::with_capacity(history.len());
        for (at, packed) in history {
            planned.take_if(|(shape, _)| !Arc::ptr_eq(shape, &packed.shape));
            let value = match &mut planned.get_or_insert_with(|| (&packed.shape, self.plan(&packed.shape))).1 {
                Plan::Own(rows) => packed.shape.devices().and_then(|devices| {
                    let values = rows.iter().map(|row| devices[*row].interpret(packed.reading(*row, metric), metric));
                    combine(values, how)?.ok_or(NoSampleReason::NoGpu)
                }),
                Plan::Shared(copy) => {
                    packed.fill(copy, metric);
                    self.value(copy, metric, how)
                }
            };
            samples.push((*at, value));
        }
        samples
    }

    fn plan(&self, shape: &Shape) -> Plan {
        let alone = |device: &Device| {
            !device.claims.is_empty()
                && device.claims.iter().all(|claim| self.holds(claim) && !claim.doubtful)
                && device.users.iter().all(|user| user.pod_uid.is_empty() || self.runs(user))
        };
        let devices = shape.devices_of(self.namespace, self.name, self.uid);
        let rows: Option<Vec<_>> = devices.map(|(row, device)| alone(device).then_some(row)).collect();
        rows.filter(|rows| !rows.is_empty()).map_or_else(|| Plan::Shared(Snapshot::clone(shape)), Plan::Own)
    }

    pub fn value(&self, snapshot: &Snapshot, metric: GpuMetric, how: Aggregation) -> Result<Milli, NoSampleReason> {
        let devices = snapshot.devices()?;
        let running = |device: &Device| device.users.iter().any(|user| self.runs(user));
        // A doubtful claim is only worth following while the pod's processes do not show the way.
        let located = devices.iter().any(running);
        let held = devices.iter().filter(|device| {
            running(device) || device.claims.iter().any(|claim| self.holds(claim) && !(claim.doubtful && located))
        });
        let none = if self.container.is_some() { NoSampleReason::NoGpuInContainer } else { NoSampleReason::NoGpu };
        combine(held.map(|device| self.share(device, devices, metric)), how)?.ok_or(none)
    }

    fn share(&self, device: &Device, node: &[Device], metric: GpuMetric) -> Result<Milli, NoSampleReason> {
        let card = device.read(metric)?;
        // Before 1.34 the kubelet also lists finished pods, with the ids that they once had.
        let superseded = |claim: &Claim| {
            !self.is(claim)
                && !claim.slot.is_empty()
                && device.claims.iter().any(|own| self.is(own) && own.slot == claim.slot)
        };
        let certain = || device.claims.iter().filter(|claim| !claim.doubtful && !superseded(claim));
        let pods = || device.users.iter().filter(|user| !user.pod_uid.is_empty());
        if certain().next().is_some() && certain().all(|claim| self.holds(claim)) && pods().all(|user| self.runs(user))
        {
            return Ok(card);
        }
        if let Some(own) = self.own_use(device, metric) {
            let guessed = !certain().any(|claim| self.holds(claim)) && !pods().any(|user| self.runs(user));
            // Having no process here says nothing if the pod may be on a GPU whose processes are unknown.
            if !guessed || node.iter().all(|other| other.users_known) {
                return Ok(own);
            }
        }
        if !certain().any(|claim| self.holds(claim)) && !pods().any(|user| self.runs(user)) {
            return Err(NoSampleReason::Fault(
                "its HAMi device id may name the wrong GPU, and none of its processes was found".into(),
            ));
        }

        // The two lists cannot be matched for other pods, so the longer one stands for both.
        let other_claims =
            distinct(certain().filter(|claim| !self.is(claim)).map(|claim| (&claim.namespace, &claim.pod)));
        let other_users = distinct(pods().filter(|user| user.pod_uid != self.uid).map(|user| &user.pod_uid));
        let containers = match self.container {
            None => 1,
            Some(_) => distinct(certain().filter(|claim| self.is(claim)).map(|claim| &claim.container))
                .max(pods().filter(|user| user.pod_uid == self.uid).count()),
        };
        device.read_part(metric, (1 + other_claims.max(other_users)) * containers)
    }

    /// The use by the holder's own processes, where NVML can tell it for every process on the device.
    fn own_use(&self, device: &Device, metric: GpuMetric) -> Option<Milli> {
        use GpuMetric::*;
        let full = match metric {
            Utilization | MemoryBandwidth | Encoder | Decoder | MemoryUsed => 100_000,
            MemoryUsedMib => u64::MAX,
            _ => return None,
        };
        let (mut own, mut all) = (0, 0);
        for user in &device.users {
            let value = u64::from(user.readings[metric].ok()?);
            all += value;
            own += if self.runs(user) { value } else { 0 };
        }
        // A busy card on which nobody is seen working means that the view of processes is broken.
        let most = if metric == MemoryUsedMib { UNEXPLAINED_MIB } else { UNEXPLAINED };
        let unexplained = all == 0 && device.readings[metric].is_ok_and(|card| card > most);
        // Processes are sampled apart, and their figures can add up to more than one card.
        (device.users_known && !unexplained).then(|| Milli::new(if all > full { own * full / all } else { own }))
    }

    fn is(&self, claim: &Claim) -> bool {
        claim.pod == self.name && claim.namespace == self.namespace
    }

    fn holds(&self, claim: &Claim) -> bool {
        self.is(claim) && self.container.as_ref().is_none_or(|container| container.name == claim.container)
    }

    fn runs(&self, user: &User) -> bool {
        user.pod_uid == self.uid
            && self.container.as_ref().is_none_or(|container| container.ids.contains(&user.container_id.as_str()))
    }
}

/// The most that a card may read, in thousandths of a percent, with no process to show for it.
const UNEXPLAINED: u32 = 5_000;
const UNEXPLAINED_MIB: u32 = 1_024_000;

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> usize {
    items.collect::<std::collections::BTreeSet<_>>().len()
}
