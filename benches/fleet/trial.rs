//! One scaler under one fleet: it is brought up, checked and measured.

use std::{
    sync::{Arc, LazyLock, atomic::Ordering::SeqCst},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    agents::{self, Certificate},
    calls,
    model::Fleet,
    real_node::RealNode,
    scaler::Scaler,
    support::Keda,
};

/// A minute of history has to fill before memory is steady.
const SETTLE: Duration = Duration::from_secs(45);
const MEASURED: Duration = Duration::from_secs(30);

/// A thread of their own, so that KEDA's calls and the API server's answers do not queue behind the agents' work.
static AGENTS: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can be started")
});

pub struct Trial {
    /// The agents, the streams and the polls. Each ends only with an error.
    tasks: JoinSet<Result<()>>,
    fleet: Arc<Fleet>,
    scaler: Scaler,
    keda: Keda,
    certificate: Certificate,
    real_node: RealNode,
}

impl Trial {
    /// The agents all connect at once to a replica that knows nothing yet, and KEDA asks throughout.
    pub async fn start(fleet: Arc<Fleet>) -> Result<Self> {
        let mut api = fleet.api();
        let real_node = RealNode::add_to(&mut api).await?;
        let ((api, kubeconfig), certificate) = (api.start().await?, Certificate::new()?);
        let scaler = Scaler::start(kubeconfig.path(), &certificate).await?;
        let keda = scaler.connect_as_keda().await?;

        let (mut tasks, endpoint) = (JoinSet::new(), certificate.endpoint(&scaler.ingest)?);
        for node in 0..fleet.nodes {
            tasks.spawn_on(agents::run(endpoint.clone(), fleet.clone(), node), AGENTS.handle());
        }
        let workloads = stream::iter(&fleet.workloads).map(Ok);
        let warming = workloads.try_for_each_concurrent(4, |workload| calls::until_right(&keda, workload));
        let warming = timeout(Duration::from_secs(120), calls::slowest_spec_during(&keda, warming));
        let slowest_spec = warming.await.context("it never got warm")??;
        let warm = scaler.process.started.elapsed();
        println!("  start       every value right after {warm:.1?}; slowest spec meanwhile {slowest_spec:.0?}");
        let reviews = api.reviews.load(SeqCst);
        ensure!(reviews == fleet.nodes, "{reviews} TokenReviews for {} tokens", fleet.nodes);
        ensure!(api.most_at_once.load(SeqCst) <= 16, "TokenReviews are not bounded");

        let streams =
            stream::iter(&fleet.workloads).map(|workload| calls::open_streams(keda.clone(), &workload.object));
        for following in streams.buffer_unordered(64).try_collect::<Vec<_>>().await? {
            tasks.spawn(following);
        }
        try_join_all(fleet.workloads.iter().take(20).map(|workload| calls::poll(&keda, workload))).await?;
        Ok(Self { tasks, fleet, scaler, keda, certificate, real_node })
    }

    pub fn check(&mut self) -> Result<()> {
        self.tasks.try_join_next().unwrap_or(Ok(Ok(())))?
    }

    pub async fn measure(mut self) -> Result<()> {
        self.tasks.spawn(calls::poll_like_keda(self.keda.clone(), self.fleet.clone()));
        sleep(SETTLE).await;
        let process = &self.scaler.process;
        let cores = process.cores_during(sleep(MEASURED).map(Ok)).await?;
        let (mib, peak) = (process.mib("VmRSS")?, process.mib("VmHWM")?);
        println!("  cost        {cores:.3} cores; {mib:.0} MiB, and {peak:.0} at the peak");
        self.check()?;

        self.time_calls().await?;
        let _agent = self.real_node.start_agent(&self.scaler.ingest, &self.certificate)?;
        self.real_node.time_steps(&Keda::new(self.scaler.channel.clone())).await?;
        self.check()?;
        self.time_spec_beside_top().await
    }

    async fn time_calls(&self) -> Result<()> {
        let [value, health] = calls::latencies(&self.scaler.channel, &self.fleet.workloads).await?;
        let rates = calls::rates(&self.scaler.channel, &self.fleet.workloads[0]).await?;
        println!("  median ms   GetMetrics {:.3}, health {:.3}", value[0], health[0]);
        println!(
            "  p99 ms      GetMetrics {:.3}, health {:.3}: {:.2} times",
            value[1],
            health[1],
            value[1] / health[1]
        );
        println!("  calls/s     GetMetrics {:.0}, health {:.0}: {:.2} times", rates[0], rates[1], rates[0] / rates[1]);
        Ok(())
    }

    async fn time_spec_beside_top(&mut self) -> Result<()> {
        let (alone, mib) = (calls::spec_latencies(&self.keda).await?, self.scaler.process.mib("VmRSS")?);
        let mut readers = JoinSet::new();
        for _ in 0..3 {
            readers.spawn(calls::watch_status(self.scaler.status_url.clone()));
        }
        let beside = calls::spec_latencies(&self.keda).await?;
        let more_mib = self.scaler.process.mib("VmRSS")? - mib;
        println!(
            "  three tops  the spec's median and p99 go from {alone:.2?} ms to {beside:.2?}; {more_mib:.0} MiB more"
        );
        readers.try_join_next().unwrap_or(Ok(Ok(())))?
    }
}
