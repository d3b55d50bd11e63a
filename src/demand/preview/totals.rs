//! What a preview adds up. It is a part of the stored report.

use serde::{Deserialize, Serialize};

use crate::{
    demand::learner::LastBlock,
    model::block::{BLOCK, WorkloadBlock},
};

/// When the timeline would have more, each two become one.
const MAX_CELLS: usize = 160;
const FIRST_CELL_SECONDS: f64 = 60.0;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreviewTotals {
    /// From the first block to the last, and the part of that in which the demand was known. The rest is of that part.
    pub seconds: f64,
    pub read_seconds: f64,
    pub replica_seconds: f64,
    /// Of silent pods, which are taken to go on as they were.
    pub unread_replica_seconds: f64,
    pub first_replicas: f64,
    pub most_replicas: f64,
    pub requests: f64,
    /// For `ttft` and `itl`: the late ones, and all that were counted.
    pub late: [[f64; 2]; 2],
    /// From 0 to 1.
    pub fullest: f64,
    /// These three are as of the last block.
    pub may_hide_limit: bool,
    pub hardly_decodes: bool,
    pub request_seconds: f64,
    /// The first is the goal's own percentile.
    pub projected: Vec<Projected>,
    pub cell_seconds: f64,
    pub timeline: Vec<Cell>,
}

/// What the goal would have done at one percentile. Each pair is for the least demand and the most.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projected {
    pub percentile: f64,
    pub replica_seconds: [f64; 2],
    pub late_requests: [f64; 2],
    pub most_replicas: u32,
}

/// Sums over the blocks of one stretch of time: their number, the requests, the real replicas, and the goal's two.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Cell([u32; 5]);

impl Cell {
    /// Requests a second, and the three counts of replicas. `None` where nothing was read.
    pub fn means(self) -> Option<[f64; 4]> {
        let [blocks, requests, actual, low, high] = self.0.map(f64::from);
        (blocks > 0.0).then(|| [requests / BLOCK.as_secs_f64(), actual, low, high].map(|sum| sum / blocks))
    }

    fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|part| self.0[part].saturating_add(other.0[part])))
    }
}

impl Projected {
    pub(super) fn add(&mut self, end: usize, replicas: u32, late_requests: f64) {
        self.replica_seconds[end] += f64::from(replicas) * BLOCK.as_secs_f64();
        self.late_requests[end] += late_requests;
        self.most_replicas = self.most_replicas.max(replicas);
    }
}

impl PreviewTotals {
    pub(super) fn of(percentiles: &[f64]) -> Self {
        let projected = percentiles.iter().map(|own| Projected { percentile: *own, ..Projected::default() }).collect();
        Self { projected, cell_seconds: FIRST_CELL_SECONDS, ..Self::default() }
    }

    pub(super) fn add(&mut self, block: &WorkloadBlock, last: &LastBlock, replicas: f64, [low, high]: [u32; 2]) {
        let seconds = BLOCK.as_secs_f64();
        self.read_seconds += seconds;
        self.replica_seconds += replicas * seconds;
        self.unread_replica_seconds += block.unread_replicas.min(replicas) * seconds;
        self.most_replicas = self.most_replicas.max(replicas);
        self.requests += last.played.requests;
        self.late.iter_mut().flatten().zip(last.late.iter().flatten()).for_each(|(sum, own)| *sum += own);

        while self.seconds / self.cell_seconds >= MAX_CELLS as f64 {
            let joined = |pair: &[Cell]| pair.iter().copied().fold(Cell::default(), Cell::plus);
            (self.timeline, self.cell_seconds) =
                (self.timeline.chunks(2).map(joined).collect(), self.cell_seconds * 2.0);
        }
        let position = (self.seconds / self.cell_seconds) as usize;
        self.timeline.resize(position + 1, Cell::default());
        let cell = Cell([1, last.played.requests.round() as u32, replicas.round() as u32, low, high]);
        self.timeline[position] = self.timeline[position].plus(cell);
    }

    /// A report is not trusted.
    pub fn is_possible(&self) -> bool {
        let own = [self.seconds, self.read_seconds, self.replica_seconds, self.unread_replica_seconds, self.requests];
        let projected = self.projected.iter().flat_map(|own| own.replica_seconds.into_iter().chain(own.late_requests));
        let counts = [self.first_replicas, self.most_replicas, self.request_seconds].into_iter();
        own.into_iter().chain(projected).chain(counts).chain(self.late.concat()).all(|sum| (0.0..1e15).contains(&sum))
            && (0.0..=1.0).contains(&self.fullest)
            && (FIRST_CELL_SECONDS..1e15).contains(&self.cell_seconds)
            && (1..=4).contains(&self.projected.len())
            && self.timeline.len() <= MAX_CELLS
    }

    pub(super) fn can_replace(&self, other: &Self) -> bool {
        self.is_possible()
            && self.projected.iter().map(|own| own.percentile).eq(other.projected.iter().map(|own| own.percentile))
    }
}
