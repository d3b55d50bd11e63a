//! One tenant's triggers beside another's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::*;
use crate::model::{trigger::KeyReader, workload::DeclaredRequest};

#[test]
fn a_tenant_past_the_limit_is_told_so_and_takes_nothing_from_another() {
    let (world, heavy, light) = (World::default(), json!({"window": "5m"}), json!({"window": "7s"}));
    world.deploy("heavy", 100, 100, &heavy);
    (1..20_000).for_each(|number| world.declare("heavy", &format!("o{number}"), &heavy, Value::Null));
    world.deploy("ml", 1, 1, &light);
    let scaler = world.start_scaler();
    world.run(&[&scaler], 8, |_, now| Some(if now.0 % 7000 < 3500 { 0 } else { 20 }));
    assert!((8.0..12.0).contains(&scaler.value(&light)));

    let outcome = |name| scaler.ask(request("heavy", name, &heavy)).map(drop).map_err(|error| error.to_string());
    assert_eq!([outcome("chat"), outcome("o999")], [Ok(()), Ok(())]);
    assert!(outcome("o1000").unwrap_err().contains("read more than 100000 pods"));
    assert!(outcome("o19999").unwrap_err().contains("more than 10000 triggers"));
}

#[test]
fn a_pod_counts_four_times_for_a_trigger_on_its_engine() {
    let (world, heavy) = (World::default(), json!({"metric": "requests", "targetValue": "8"}));
    world.deploy("heavy", 100, 100, &heavy);
    (1..300).for_each(|number| world.declare("heavy", &format!("o{number:03}"), &heavy, Value::Null));
    let scaler = world.start_scaler();
    world.run(&[&scaler], 2, |_, _| Some(1));
    let is_over =
        |name| scaler.ask(request("heavy", name, &heavy)).is_err_and(|own| own.to_string().contains("4 times"));
    assert_eq!([is_over("o249"), is_over("o250")], [false, true]);
}

#[tokio::test(start_paused = true)]
async fn one_tenants_failing_calls_cannot_fill_the_gate() {
    let (world, trigger) = (World::default(), json!({}));
    ["heavy", "ml"].into_iter().for_each(|namespace| world.deploy(namespace, 1, 1, &trigger));
    let scaler = world.start_scaler().scaler;
    let waits = async |namespace| {
        let began = tokio::time::Instant::now();
        scaler.answer(&scaler.subscribe(request(namespace, "chat", &trigger)).unwrap(), began).await.unwrap_err();
        !began.elapsed().is_zero()
    };
    let waited = futures::future::join_all(["heavy"; 300].into_iter().chain(["ml"]).map(waits)).await;
    assert_eq!((waited[..300].iter().filter(|waited| **waited).count(), waited[300]), (256, true));
}

#[tokio::test(start_paused = true)]
async fn a_tenant_whose_cpu_time_is_taken_is_told_so_and_delays_no_other() {
    let (world, trigger) = (World::default(), json!({}));
    ["heavy", "ml"].into_iter().for_each(|namespace| world.deploy(namespace, 1, 1, &trigger));
    let scaler = world.start_scaler();
    world.run(&[&scaler], 20, |_, _| Some(50));
    let [heavy, light] = ["heavy", "ml"].map(|own| scaler.scaler.subscribe(request(own, "chat", &trigger)).unwrap());
    let (_endless_turn, began) = (heavy.budget.calls.turn().await, tokio::time::Instant::now());
    assert!(scaler.scaler.answer(&light, began).await.is_ok() && began.elapsed().is_zero());
    assert!(scaler.scaler.answer(&heavy, began).await.unwrap_err().to_string().contains("more than half a core"));
}

#[test]
fn made_up_values_from_the_environment_crowd_out_no_other_trigger() {
    let world = World::default();
    world.deploy("ml", 1, 1, &json!({"targetValueFromEnv": "TARGET"}));
    let scaler = world.start_scaler().scaler;
    let is_taken = |entries: Value| scaler.subscribe(request("ml", "chat", &entries)).is_ok();
    assert_eq!((1..50).filter(|target| is_taken(json!({"targetValueFromEnv": target.to_string()}))).count(), 8);
    assert!(
        is_taken(json!({"targetValueFromEnv": "1"})) && is_taken(json!({"targetValueFromEnv": "9", "window": "5s"}))
    );
}

/// Finding the pods of a trigger in the namespace `heavy` takes this many milliseconds.
struct SlowToResolve(World, AtomicU64);

impl Workloads for SlowToResolve {
    fn check(&self, object: &ObjectName, trigger: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        self.0.index.check(object, trigger, keys)
    }

    fn resolve(
        &self,
        request: &TriggerRequest,
        trigger: &Trigger,
        from: Moment,
        now: Moment,
    ) -> Result<Workload, ScalerError> {
        if request.object.namespace == "heavy" {
            self.0.clock.set(self.0.clock.now() + Duration::from_millis(self.1.load(Relaxed)));
        }
        self.0.index.resolve(request, trigger, from, now)
    }

    fn declared(&self) -> Vec<DeclaredRequest> {
        self.0.index.declared()
    }
}

#[test]
fn a_tenant_whose_pods_take_long_to_find_stretches_no_round_and_loses_its_youngest_triggers() {
    let (world, trigger) = (World::default(), json!({}));
    ["heavy", "ml"].into_iter().for_each(|namespace| world.deploy(namespace, 1, 1, &trigger));
    (1..1000).for_each(|number| world.declare("heavy", &format!("o{number}"), &trigger, Value::Null));
    let (workloads, source) = (Arc::new(SlowToResolve(world.clone(), 0.into())), ScriptedSource::default());
    let sources = Sources::new(|_| unreachable!()).with(source.clone());
    let scaler = TestScaler { scaler: Scaler::new(workloads.clone(), sources, world.clock.clone()).into(), source };
    let outcome = |name| scaler.ask(request("heavy", name, &trigger)).map(drop).map_err(|error| error.to_string());
    world.run(&[&scaler], 20, |_, _| Some(50));

    workloads.1.store(50, Relaxed);
    for round in 0..20 {
        let began = world.clock.now();
        world.run(&[&scaler], 1, |_, _| Some(50));
        assert!(world.clock.now().since(began) < STEP * 2);
        // A passing stall refuses nothing.
        assert!(round > 2 || outcome("o999").is_ok());
    }
    assert_eq!((scaler.value(&trigger), outcome("chat")), (50.0, Ok(())));
    assert!(outcome("o999").unwrap_err().contains("more than its share of the scaler's time"));
}
