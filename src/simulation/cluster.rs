//! The real scaler, with an index, sources and a clock that follow the simulated fleet.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, RwLock};

use super::{
    Model,
    collector::Collector,
    fleet::Fleet,
    gateway::SimulatedGateway,
    manifest::{Manifest, Scaling},
    sources::{SimulatedActivation, SimulatedSource},
};
use crate::{
    collect::Sources,
    kube::cluster::index::{Index, PodUpdate, Scale},
    model::{
        drain::DeletionCost,
        error::ScalerError,
        pod::{KubernetesPod, Phase},
        preview::Annotated,
        scaled_object::ObjectName,
        time::Moment,
        trigger::{TriggerRequest, sources},
        units::Milli,
    },
    policy::{CostPlanner, Decision},
    runtime::clock::ManualClock,
    scaler::Scaler,
};

const NAMESPACE: &str = "simulation";
/// Replicas are placed on these in turn.
pub const NODES: [&str; 2] = ["node-a", "node-b"];
/// Nothing that the subscription loop does here is more urgent than this.
const RECONCILE_SECONDS: u64 = 5;

pub struct SimulatedCluster<'a> {
    manifest: &'a Manifest,
    model: &'a Model,
    namespace: &'a str,
    /// The pods' `app` label, and the start of their names.
    app: &'a str,
    index: Arc<RwLock<Index>>,
    /// `None` for a scaler that runs by itself, with its own clock and sources.
    inputs: Option<ScalerInputs>,
    pub scaler: Arc<Scaler>,
    /// What the index has of each replica that is present.
    published: BTreeMap<usize, PublishedPod>,
}

struct ScalerInputs {
    clock: Arc<ManualClock>,
    collectors: Vec<Arc<RwLock<Collector>>>,
    activation: SimulatedActivation,
    gateway: Option<SimulatedGateway>,
}

#[derive(Clone, Copy, PartialEq)]
struct PublishedPod {
    phase: Phase,
    is_scheduled: bool,
    ready: bool,
    revision: usize,
    deletion_cost: Option<i32>,
}

impl<'a> SimulatedCluster<'a> {
    pub fn new(manifest: &'a Manifest, model: &'a Model, fleet: &Fleet<'_>) -> Self {
        let (clock, index) = (Arc::<ManualClock>::default(), Arc::<RwLock<Index>>::default());
        let activation = SimulatedActivation(Arc::new(Mutex::new(Ok(Milli::ZERO))));
        let refusal = |unsupported| ScalerError::NotSetUp(format!("{unsupported} cannot be simulated"));
        let (mut sources, mut collectors) = (Sources::new(refusal).with_activation(activation.clone()), Vec::new());
        for (kind, scrape_interval) in
            [(&sources::NVML, None), (&sources::PODS, None), (&sources::PROMETHEUS, Some(model.scrape_interval))]
        {
            let collector = Arc::new(RwLock::new(Collector::new(scrape_interval, model)));
            collectors.push(collector.clone());
            sources = sources.with(SimulatedSource { kind, collector, is_llm: model.batching.is_some() });
        }
        let gateway = add_gateway(manifest, &mut index.write());
        let sources = gateway.iter().cloned().fold(sources, Sources::with_gateway);
        let scaler = Arc::new(Scaler::new(index.clone(), sources, clock.clone()));
        let inputs = Some(ScalerInputs { clock, collectors, activation, gateway });
        Self { inputs, app: "replica", ..Self::sharing(manifest, model, NAMESPACE, index, scaler) }.started(fleet)
    }

    /// One of several workloads in the index of a scaler that is already running. The caller feeds its sources.
    pub fn sharing(
        manifest: &'a Manifest,
        model: &'a Model,
        namespace: &'a str,
        index: Arc<RwLock<Index>>,
        scaler: Arc<Scaler>,
    ) -> Self {
        let mut object = manifest.object.clone();
        for (declared, own) in object.triggers.iter_mut().zip(&manifest.triggers) {
            declared.metadata = own.metadata.clone();
        }
        index.write().namespace(namespace).objects.insert(manifest.name.clone(), object);
        Self {
            manifest,
            model,
            namespace,
            app: &manifest.name,
            index,
            inputs: None,
            scaler,
            published: BTreeMap::new(),
        }
    }

    /// Puts the preview annotation on the workload. Returns the request by which the scaler follows it.
    pub fn annotate(&self, text: &str) -> Result<TriggerRequest, String> {
        let target = self.manifest.object.target.clone();
        let annotated = Annotated::new(self.namespace.into(), target.clone(), String::new(), text);
        self.index.write().namespace(self.namespace).previews.insert(target, annotated.clone());
        annotated.request()
    }

    pub fn started(mut self, fleet: &Fleet<'_>) -> Self {
        self.advance(fleet, false, Moment(0));
        self
    }

    pub fn pod_name(&self, number: usize) -> String {
        format!("{}-{number}", self.app)
    }

    /// To be called once a second. `has_demand` is what an activation query would show.
    pub fn advance(&mut self, fleet: &Fleet<'_>, has_demand: bool, now: Moment) {
        self.publish(fleet, now);
        let Some(ScalerInputs { clock, collectors, activation, gateway }) = &self.inputs else { return };
        clock.set(now);
        collectors.iter().for_each(|collector| collector.write().collect(fleet, now));
        let is_out = self.model.outage.contains(&now.since(Moment(0)));
        gateway.iter().filter(|_| !is_out).for_each(|gateway| gateway.collect(fleet, now));
        *activation.0.lock() = if is_out { Err("an outage".into()) } else { Ok(Milli::whole(has_demand.into())) };
        if now.since(Moment(0)).as_secs().is_multiple_of(RECONCILE_SECONDS) {
            self.index.write().expire(now);
            self.scaler.reconcile();
        }
    }

    /// Brings the index up to date with the fleet, as the watches would.
    pub fn publish(&mut self, fleet: &Fleet<'_>, now: Moment) {
        // A change of speed is played as a roll-out that takes no time.
        let revision = fleet.speed_stage(now);
        let present = fleet.present.iter().map(|number| {
            let replica = &fleet.replicas[*number];
            (
                *number,
                PublishedPod {
                    phase: replica.phase,
                    is_scheduled: replica.scheduled_at <= now,
                    ready: replica.is_ready(now),
                    revision,
                    deletion_cost: replica.deletion_cost,
                },
            )
        });
        if now > Moment(0) && present.clone().eq(self.published.iter().map(|(number, state)| (*number, *state))) {
            return;
        }
        let before = std::mem::replace(&mut self.published, present.collect());
        let mut index = self.index.write();
        let namespace = index.namespace(self.namespace);
        let scale =
            Scale { spec: fleet.size(), status: fleet.size(), selector: format!("app={}", self.app).parse().ok() };
        namespace.scales.insert(self.manifest.object.target.clone(), scale);
        for number in before.keys().filter(|number| !self.published.contains_key(number)) {
            namespace.pods.leave(&self.pod_name(*number), now);
        }
        for (number, PublishedPod { phase, is_scheduled, ready, revision, deletion_cost }) in
            self.published.iter().filter(|(number, state)| before.get(number) != Some(state))
        {
            let (name, revision) = (self.pod_name(*number), revision.to_string());
            let of_controller = match &*self.manifest.object.target.kind {
                "StatefulSet" => {
                    vec![("controller-revision-hash", &*revision), ("statefulset.kubernetes.io/pod-name", &*name)]
                }
                _ => vec![("pod-template-hash", &*revision)],
            };
            let details = KubernetesPod {
                shutdown: fleet.shutdown.clone(),
                deletion_cost: deletion_cost
                    .map(|value| DeletionCost { value, written_for: Some(self.app.into()) }.into()),
                deleted_at: fleet.replicas[*number].deleted_at,
                node: is_scheduled.then(|| NODES[number % NODES.len()].into()),
                labels: [("app", self.app)].into_iter().chain(of_controller).collect(),
                ..KubernetesPod::default()
            };
            let update = PodUpdate {
                name: self.pod_name(*number).into(),
                uid: self.pod_name(*number).into(),
                details,
                ready: *ready,
                ready_changed: None,
                start_up: ready.then_some(self.model.start_up),
                terminating: *phase == Phase::Terminating,
            };
            namespace.pods.apply(update, now);
        }
    }

    /// As the scaler would write them. Without a template, the newest replica goes.
    pub fn write_deletion_costs(&mut self, planner: &mut CostPlanner, fleet: &mut Fleet<'_>, now: Moment) {
        if fleet.shutdown.is_none() || !now.since(Moment(0)).as_secs().is_multiple_of(RECONCILE_SECONDS) {
            return;
        }
        let Some(scaling) = self.manifest.triggers.iter().find(|own| own.trigger.signal.is_per_pod()) else { return };
        let object = ObjectName::new(self.namespace, &self.manifest.name);
        let Ok(own) = self.scaler.subscribe(TriggerRequest { object, metadata: scaling.metadata.clone() }) else {
            return;
        };
        let Ok(observation) = self.scaler.observe(&own, own.trigger.history()) else { return };
        for change in planner.plan(&own.trigger, &observation, self.scaler.answer_now(&own).ok().as_ref()) {
            if let Some(number) = fleet.present.iter().find(|number| *self.pod_name(**number) == *change.pod.name) {
                fleet.replicas[*number].deletion_cost = change.cost;
            }
        }
        self.publish(fleet, now);
    }

    /// What KEDA gets when it asks about one of the manifest's triggers.
    pub fn ask(&self, scaling: &Scaling) -> Result<Decision, ScalerError> {
        let object = ObjectName::new(self.namespace, &self.manifest.name);
        let subscription = self.scaler.subscribe(TriggerRequest { object, metadata: scaling.metadata.clone() })?;
        let outcome = self.scaler.answer_now(&subscription);
        self.scaler.note_response(&subscription, &outcome);
        outcome
    }
}

/// One pod, behind every Service that the triggers name. `None` if they name none.
fn add_gateway(manifest: &Manifest, index: &mut Index) -> Option<SimulatedGateway> {
    let namespace = index.namespace(NAMESPACE);
    let named = manifest.triggers.iter().filter_map(|scaling| scaling.trigger.optional_keys().gateway());
    namespace.services.extend(named.map(|gateway| (gateway.service.clone(), "app=gateway".parse().ok())));
    (!namespace.services.is_empty()).then(|| {
        let details = KubernetesPod { labels: [("app", "gateway")].into_iter().collect(), ..KubernetesPod::default() };
        let pod =
            PodUpdate { name: "gateway".into(), uid: "gateway".into(), details, ready: true, ..PodUpdate::default() };
        namespace.pods.apply(pod, Moment(0));
        SimulatedGateway::default()
    })
}
