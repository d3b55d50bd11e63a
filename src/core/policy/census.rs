//! Counts a workload's pods by what is known of them.

use super::decision::SilentPod;
use crate::core::{
    observation::{Gap, Phase, PodSeries},
    units::Milli,
    window::Summary,
};

#[derive(Default)]
pub struct Census {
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

impl Census {
    pub fn take(pods: &[PodSeries], summary: &Summary) -> Self {
        let mut census = Self::default();
        for (pod, mean) in pods.iter().zip(&summary.pods) {
            let live = pod.phase == Phase::Live;
            census.live += u32::from(live);
            if pod.phase == Phase::Gone || !pod.ready.holds() {
                continue;
            }
            census.ready += 1;
            census.serving += u32::from(live);
            match mean {
                Ok(mean) if live => {
                    census.measured += 1;
                    census.sum = census.sum + *mean;
                }
                Ok(_) => {}
                Err(gap) => {
                    census.silent += 1;
                    census.settling += u32::from(live && *gap == Gap::Settling);
                    let silent = || SilentPod { name: pod.name.clone(), why: gap.clone() };
                    census.example.get_or_insert_with(silent);
                    if live && gap.is_lasting() {
                        census.unsupported.get_or_insert_with(silent);
                    }
                }
            }
        }
        census
    }
}
