//! KEDA's side: polling, streams, and the timed calls.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use futures::{TryStreamExt, future::try_join_all, stream};
use tokio::time::{interval, sleep};
use tonic::{Code, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    model::{Fleet, Workload},
    support::{Keda, quantile, value, wire::ScaledObjectRef},
};

/// While it warms, an error or an allowance for silent pods is right too. Too little never is.
pub async fn until_right(keda: &Keda, workload: &Workload) -> Result<()> {
    loop {
        match value(keda, &workload.object).await {
            Ok(Some(value)) if workload.is_right(value) => return Ok(()),
            Ok(Some(value)) if (workload.value..=workload.holding_value).contains(&value) => {}
            Err(status) if status.code() == Code::Unavailable => {}
            wrong => bail!("{} got {wrong:?}, and not {}", workload.object.name, workload.value),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

pub async fn slowest_spec_during(keda: &Keda, work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let mut slowest = Duration::ZERO;
    let asking = async {
        loop {
            let began = Instant::now();
            keda.clone().get_metric_spec(ScaledObjectRef::default()).await?;
            slowest = slowest.max(began.elapsed());
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        failed = asking => failed,
        done = work => done,
    }
    .map(|()| slowest)
}

/// The median and p99 in ms of the spec, asked every 5 ms for 10 s.
pub async fn spec_latencies(keda: &Keda) -> Result<[f64; 2]> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while began.elapsed() < Duration::from_secs(10) {
        let asked = Instant::now();
        keda.clone().get_metric_spec(ScaledObjectRef::default()).await?;
        times.push(asked.elapsed().as_secs_f64() * 1000.0);
        sleep(Duration::from_millis(5)).await;
    }
    Ok([0.5, 0.99].map(|share| quantile(&mut times, share)))
}

/// As `top -A -w` does. It returns only with an error.
pub async fn watch_status(url: String) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    loop {
        let mut response = client.get(&url).send().await?.error_for_status()?;
        while response.chunk().await?.is_some() {}
        sleep(Duration::from_secs(1)).await;
    }
}

/// Returns the task that follows them.
pub async fn open_streams(
    mut keda: Keda,
    object: &ScaledObjectRef,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let mut activity = keda.stream_is_active(object.clone()).await?.into_inner();
    let specs = keda.stream_metric_spec(object.clone()).await?.into_inner();
    ensure!(activity.message().await?.is_some_and(|message| message.result), "{} is not pushed as active", object.name);
    Ok(async move {
        let _specs = specs;
        while activity.message().await?.is_some_and(|message| message.result) {}
        bail!("a stream said false, or ended")
    })
}

async fn checked(keda: &Keda, workload: &Workload) -> Result<()> {
    let got = value(keda, &workload.object).await?;
    ensure!(
        got.is_some_and(|got| workload.is_right(got)),
        "{} got {got:?}, and not {}",
        workload.object.name,
        workload.value
    );
    Ok(())
}

pub async fn poll(keda: &Keda, workload: &Workload) -> Result<()> {
    keda.clone().get_metric_spec(workload.object.clone()).await?;
    checked(keda, workload).await?;
    ensure!(
        keda.clone().is_active(workload.object.clone()).await?.into_inner().result,
        "a busy workload is called inactive"
    );
    Ok(())
}

/// KEDA's poll every 30 s and the HPA's read every 15 s come to three calls every 10 s for each object.
pub async fn poll_like_keda(keda: Keda, fleet: Arc<Fleet>) -> Result<()> {
    let ticks = interval(Duration::from_secs(10) / fleet.workloads.len() as u32);
    let turns = stream::unfold((ticks, 0), async |(mut ticks, turn)| {
        ticks.tick().await;
        Some((Ok(turn), (ticks, turn + 1)))
    });
    turns.try_for_each_concurrent(10, |turn: usize| poll(&keda, &fleet.workloads[turn % fleet.workloads.len()])).await
}

async fn health(channel: &Channel) -> Result<()> {
    Ok(HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.map(drop)?)
}

/// The median and p99 in ms, of GetMetrics and of the health check, one call at a time and in turns.
/// No workload is asked about again while the scaler could still remember its answer.
pub async fn latencies(channel: &Channel, workloads: &[Workload]) -> Result<[[f64; 2]; 2]> {
    let (keda, mut times) = (Keda::new(channel.clone()), [Vec::new(), Vec::new()]);
    let mut ticks = interval((Duration::from_millis(120) / workloads.len() as u32).max(Duration::from_millis(2)) / 2);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for workload in workloads.iter().cycle().take(2000) {
        for (kind, times) in times.iter_mut().enumerate() {
            ticks.tick().await;
            let began = Instant::now();
            if kind == 0 {
                checked(&keda, workload).await?
            } else {
                health(channel).await?
            }
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
    }
    Ok(times.map(|mut times| [0.5, 0.99].map(|share| quantile(&mut times, share))))
}

/// Calls a second, with 32 in flight.
pub async fn rate(call: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    let caller = async |_| {
        let mut calls = 0;
        while began.elapsed() < Duration::from_secs(1) {
            call().await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    Ok(f64::from(try_join_all((0..32).map(caller)).await?.into_iter().sum::<u32>()) / began.elapsed().as_secs_f64())
}

/// Of GetMetrics and of the health check, in turns.
pub async fn rates(channel: &Channel, workload: &Workload) -> Result<[f64; 2]> {
    const TURNS: u32 = 5;
    let (keda, mut sums) = (Keda::new(channel.clone()), [0.0; 2]);
    for _ in 0..TURNS {
        sums[0] += rate(async || checked(&keda, workload).await).await?;
        sums[1] += rate(async || health(channel).await).await?;
    }
    Ok(sums.map(|sum| sum / f64::from(TURNS)))
}
