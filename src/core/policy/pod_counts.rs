//! Counts a workload's pods by what is known of them.

use super::decision::SilentPod;
use crate::core::{
    observation::{NoSampleReason, ObservedPod, Phase},
    units::Milli,
    window::Summary,
};

#[derive(Default)]
pub struct PodCounts {
    /// Not terminating, whether Ready or not.
    pub live: u32,
    /// Ready, terminating ones too: the pods that the HPA counts.
    pub ready: u32,
    /// Ready and not terminating.
    pub serving: u32,
    /// Serving, with fresh data.
    pub measured: u32,
    /// The measured pods' own means, added up.
    pub sum: Milli,
    /// Ready, with no fresh data. A draining pod counts, as it may still carry a share of the load.
    pub silent: u32,
    /// Serving, but for too short a time for the source to tell its load from its start.
    pub settling: u32,
    pub example: Option<SilentPod>,
    pub unsupported: Option<SilentPod>,
}

impl PodCounts {
    pub fn take(pods: &[ObservedPod], summary: &Summary) -> Self {
        let mut counts = Self::default();
        for (pod, mean) in pods.iter().zip(&summary.pods) {
            let live = pod.phase == Phase::Live;
            counts.live += u32::from(live);
            if pod.phase == Phase::Gone || !pod.ready.holds() {
                continue;
            }
            counts.ready += 1;
            counts.serving += u32::from(live);
            match mean {
                Ok(mean) if live => {
                    counts.measured += 1;
                    counts.sum = counts.sum + *mean;
                }
                Ok(_) => {}
                Err(reason) => {
                    counts.silent += 1;
                    counts.settling += u32::from(live && *reason == NoSampleReason::Settling);
                    let silent = || SilentPod { name: pod.name.clone(), why: reason.clone() };
                    counts.example.get_or_insert_with(silent);
                    if live && reason.is_lasting() {
                        counts.unsupported.get_or_insert_with(silent);
                    }
                }
            }
        }
        counts
    }
}
