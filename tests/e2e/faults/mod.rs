//! The fault suite: real processes and a real API server, broken in a seeded order while a client polls.
//!
//! FAULT_SEED picks the order, the victims and the lengths. FAULT_ROUNDS repeats the whole list.

mod poller;
mod rig;
mod soak;

use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::time::{sleep, timeout};

use self::rig::Rig;
use crate::support::{front::Condition, objects::our_trigger, proxy::Path};

const RECOVERY: Duration = Duration::from_secs(10);
/// An agent first has to notice, by a ping that gets no answer.
const DEAD_PATH_RECOVERY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillScaler,
    FreezeScaler,
    RestartScaler,
    KillAgent,
    FreezeAgent,
    AgentPath(Path),
    ApiPath(Path),
    ApiServer(Condition),
    Prometheus(Condition),
    RestartPrometheus,
    StopApiServer,
    ExpireWatches,
    HangNvml,
    RestartKubelet,
    RotateCertificates,
    RotateTokens,
    RecreateObjects,
}

pub fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs etcd, kube-apiserver, helm and prometheus"]
async fn the_promises_hold_through_every_fault() {
    use Fault::*;
    let seed = setting("FAULT_SEED", 1);
    // The test harness shows this when the test fails.
    println!("FAULT_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut faults =
        vec![KillScaler, FreezeScaler, RestartScaler, KillAgent, FreezeAgent, StopApiServer, ExpireWatches];
    faults.extend([HangNvml, RestartKubelet, RotateCertificates, RotateTokens, RecreateObjects]);
    faults.extend([Path::Cut, Path::Stalled, Path::Dead].into_iter().flat_map(|path| [AgentPath(path), ApiPath(path)]));
    let conditions = [Condition::Slow(Duration::from_secs(4)), Condition::Throttling(2), Condition::Unavailable];
    faults.extend(conditions.into_iter().flat_map(|condition| [ApiServer(condition), Prometheus(condition)]));
    faults.push(RestartPrometheus);
    let mut faults = faults.repeat(setting("FAULT_ROUNDS", 1) as usize);
    random.shuffle(&mut faults);

    let mut rig = Rig::start().await;
    for fault in faults {
        let (victim, length) = (random.usize(..2), Duration::from_millis(random.u64(1000..9000)));
        println!("{fault:?} on {victim} for {length:?}");
        inject(&mut rig, fault, victim, length).await;

        let began = std::time::Instant::now();
        let allowed = if matches!(fault, Fault::AgentPath(Path::Dead)) { DEAD_PATH_RECOVERY } else { RECOVERY };
        timeout(allowed, rig.change_and_settle()).await.expect("the value is not right in time after the fault's end");
        println!("  right again after {:.1?}", began.elapsed());
        rig.assert_promises_kept();
    }
}

async fn inject(rig: &mut Rig, fault: Fault, victim: usize, length: Duration) {
    match fault {
        Fault::KillScaler | Fault::RestartScaler => {
            rig.pollers[victim].pause();
            rig.scalers[victim].signal(if matches!(fault, Fault::KillScaler) {
                Signal::SIGKILL
            } else {
                Signal::SIGTERM
            });
            rig.scalers[victim].exit().await;
            sleep(length).await;
            rig.scalers[victim] = rig.scaler(victim).await;
            rig.pollers[victim].resume();
        }
        Fault::FreezeScaler => {
            rig.pollers[victim].pause();
            rig.scalers[victim].signal(Signal::SIGSTOP);
            sleep(length).await;
            rig.scalers[victim].signal(Signal::SIGCONT);
            rig.pollers[victim].resume();
        }
        Fault::KillAgent => {
            rig.agents[victim].signal(Signal::SIGKILL);
            sleep(length).await;
            rig.agents[victim] = rig.agent(victim);
        }
        Fault::FreezeAgent => {
            rig.agents[victim].signal(Signal::SIGSTOP);
            sleep(length).await;
            rig.agents[victim].signal(Signal::SIGCONT);
        }
        Fault::AgentPath(path) | Fault::ApiPath(path) => {
            let proxy =
                if matches!(fault, Fault::AgentPath(_)) { &rig.agent_paths[victim] } else { &rig.api_paths[victim] };
            proxy.set(path);
            sleep(length).await;
            proxy.set(Path::Open);
        }
        Fault::ApiServer(condition) | Fault::Prometheus(condition) => {
            let front = if matches!(fault, Fault::ApiServer(_)) { &rig.api_front } else { &rig.prometheus_front };
            front.set(condition);
            rig.api_front.end_watches();
            sleep(length).await;
            front.set(Condition::Healthy);
        }
        Fault::RestartPrometheus => {
            rig.prometheus.stop();
            sleep(length).await;
            rig.exporter.requests.lock().clear();
            rig.prometheus.resume();
            crate::support::eventually(async || rig.exporter.requests.lock().pop().ok_or("no scrape yet")).await;
        }
        Fault::StopApiServer => {
            rig.server.stop();
            sleep(length).await;
            rig.server.resume();
            rig.server.admin().await;
        }
        Fault::ExpireWatches => {
            // A restarted API server remembers nothing from before the changes that the scaler has missed.
            let expiries = |rig: &Rig| rig.scalers[victim].log().matches("too old resource version").count();
            let before = expiries(rig);
            rig.api_paths[victim].set(Path::Cut);
            rig.change().await;
            rig.server.stop();
            rig.server.resume();
            rig.server.admin().await;
            rig.api_paths[victim].set(Path::Open);
            let expired =
                crate::support::eventually(async || crate::support::ensure(expiries(rig), |now| *now > before));
            timeout(RECOVERY, expired).await.unwrap();
        }
        Fault::HangNvml => {
            rig.nodes[victim].gpus.play("driver - hang=1");
            sleep(length).await;
        }
        Fault::RestartKubelet => {
            rig.nodes[victim].stop_kubelet();
            sleep(length).await;
            rig.nodes[victim].start_kubelet();
        }
        Fault::RotateCertificates => {
            rig.new_certificates();
            rig.reconnect_agents(length).await;
        }
        Fault::RotateTokens => {
            rig.new_tokens(Some(3)).await;
            rig.reconnect_agents(Duration::from_secs(1)).await;
            sleep(Duration::from_secs(3) + length).await;
            rig.new_tokens(None).await;
        }
        Fault::RecreateObjects => {
            // With a pod gone, the others would take over its load.
            rig.load(100);
            rig.becomes("chat", 400.0).await;
            let space = &rig.space;
            let objects = [
                space.scaled_object("chat", &[our_trigger()]),
                space.workload("Deployment", "chat", 4, 4),
                space.pod(&format!("chat-{victim}"), rig.nodes[victim].name, true),
            ];
            for object in &objects {
                space.admin.delete(object, 0).await;
                sleep(length / 3).await;
                space.admin.apply(object).await;
            }
            rig.becomes("chat", 400.0).await;
        }
    }
}
