//! What each GPU exporter calls its series, and in which units. A new exporter is a row here, and a test.

use crate::model::metric::{GpuMetric, GpuMetric::*};

const FROM_RATIO: f64 = 100.0;
const FROM_BYTES: f64 = 1.0 / 1_048_576.0;

/// Labels that name a card throughout the cluster. Azure's managed Prometheus writes every label in lower case.
pub const CARD_ID_LABELS: [&str; 3] = ["UUID", "uuid", "gpu_uuid"];
/// Labels that number the cards of one node.
pub const CARD_INDEX_LABELS: [&str; 2] = ["gpu", "gpu_id"];
pub const MIG_SLICE_LABELS: [&str; 2] = ["GPU_I_ID", "gpu_i_id"];
/// A series with one of these is of a card that other pods may use too.
pub const SHARING_LABELS: [&str; 2] = ["vgpu", "dra_claim_name"];
/// AMD's labels, each with the values that it has on a card which is not partitioned.
pub const PARTITION_LABELS: [(&str, &[&str]); 2] =
    [("gpu_partition_id", &["", "0", "na"]), ("gpu_compute_partition_type", &["", "spx", "none", "na"])];

pub struct Exporter {
    pub name: &'static str,
    /// The ways in which its names reach a server.
    pub spellings: &'static [Spelling],
    /// For each metric, the first that a device has is taken.
    pub gauges: &'static [Gauge],
    /// Added up, they are a device's memory in the unit of its `MemoryUsedMib`. The first set that is whole counts.
    pub capacity: &'static [&'static [&'static str]],
}

#[derive(Clone, Copy)]
pub enum Spelling {
    AsListed,
    LowerCase,
    Prefixed(&'static str),
}

pub struct Gauge {
    pub metric: GpuMetric,
    /// They are added up.
    pub names: &'static [&'static str],
    /// From the series' unit to the metric's.
    pub factor: f64,
    /// On a MIG slice or an AMD partition, the series is absent, 0, or the whole card's.
    pub needs_whole_card: bool,
    /// On a shared card, the exporter may give each pod a figure of its own.
    pub may_be_per_pod: bool,
}

const fn gauge(metric: GpuMetric, names: &'static [&'static str], factor: f64) -> Gauge {
    Gauge { metric, names, factor, needs_whole_card: false, may_be_per_pod: false }
}

impl Gauge {
    const fn of_whole_card(self) -> Self {
        Self { needs_whole_card: true, ..self }
    }

    const fn per_pod(self) -> Self {
        Self { may_be_per_pod: true, ..self }
    }
}

const DCGM_SPELLINGS: &[Spelling] = &[Spelling::AsListed, Spelling::LowerCase];

/// Where a device has the series of two rows, the earlier row is taken.
pub static EXPORTERS: [Exporter; 3] = [
    Exporter {
        name: "dcgm-exporter from 4.9 on",
        spellings: DCGM_SPELLINGS,
        gauges: &[
            gauge(Utilization, &["DCGM_FI_DEV_GPU_UTIL_RATIO"], FROM_RATIO).of_whole_card().per_pod(),
            gauge(Utilization, &["DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO"], FROM_RATIO),
            gauge(SmActivity, &["DCGM_FI_PROF_SM_UTIL_RATIO"], FROM_RATIO),
            gauge(TensorActivity, &["DCGM_FI_PROF_TENSOR_UTIL_RATIO"], FROM_RATIO),
            gauge(MemoryBandwidth, &["DCGM_FI_DEV_MEMORY_UTIL_RATIO"], FROM_RATIO).of_whole_card(),
            gauge(MemoryBandwidth, &["DCGM_FI_PROF_DRAM_UTIL_RATIO"], FROM_RATIO),
            gauge(MemoryUsedMib, &["DCGM_FI_DEV_FB_USED_BYTES"], FROM_BYTES).per_pod(),
            gauge(Encoder, &["DCGM_FI_DEV_ENC_UTIL_RATIO"], FROM_RATIO),
            gauge(Decoder, &["DCGM_FI_DEV_DEC_UTIL_RATIO"], FROM_RATIO),
            gauge(PowerWatts, &["DCGM_FI_DEV_BOARD_POWER_WATTS"], 1.0),
            gauge(TemperatureCelsius, &["DCGM_FI_DEV_GPU_TEMP_CELSIUS"], 1.0),
        ],
        capacity: &[
            &["DCGM_FI_DEV_FB_CAPACITY_BYTES"],
            &["DCGM_FI_DEV_FB_USED_BYTES", "DCGM_FI_DEV_FB_FREE_BYTES", "DCGM_FI_DEV_FB_RESERVED_BYTES"],
            &["DCGM_FI_DEV_FB_USED_BYTES", "DCGM_FI_DEV_FB_FREE_BYTES"],
        ],
    },
    Exporter {
        name: "dcgm-exporter",
        spellings: DCGM_SPELLINGS,
        gauges: &[
            gauge(Utilization, &["DCGM_FI_DEV_GPU_UTIL"], 1.0).of_whole_card().per_pod(),
            gauge(Utilization, &["dcgm_gpu_utilization"], 1.0).of_whole_card(),
            gauge(Utilization, &["DCGM_FI_PROF_GR_ENGINE_ACTIVE"], FROM_RATIO),
            gauge(SmActivity, &["DCGM_FI_PROF_SM_ACTIVE"], FROM_RATIO),
            gauge(TensorActivity, &["DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"], FROM_RATIO),
            gauge(MemoryBandwidth, &["DCGM_FI_DEV_MEM_COPY_UTIL"], 1.0).of_whole_card(),
            gauge(MemoryBandwidth, &["DCGM_FI_PROF_DRAM_ACTIVE"], FROM_RATIO),
            gauge(MemoryUsedMib, &["DCGM_FI_DEV_FB_USED"], 1.0).per_pod(),
            gauge(Encoder, &["DCGM_FI_DEV_ENC_UTIL"], 1.0),
            gauge(Decoder, &["DCGM_FI_DEV_DEC_UTIL"], 1.0),
            gauge(PowerWatts, &["DCGM_FI_DEV_POWER_USAGE"], 1.0),
            gauge(TemperatureCelsius, &["DCGM_FI_DEV_GPU_TEMP"], 1.0),
            gauge(PcieMibps, &["DCGM_FI_PROF_PCIE_TX_BYTES", "DCGM_FI_PROF_PCIE_RX_BYTES"], FROM_BYTES),
            gauge(NvlinkMibps, &["DCGM_FI_PROF_NVLINK_TX_BYTES", "DCGM_FI_PROF_NVLINK_RX_BYTES"], FROM_BYTES),
        ],
        capacity: &[
            &["DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE", "DCGM_FI_DEV_FB_RESERVED"],
            &["DCGM_FI_DEV_FB_TOTAL"],
            &["DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE"],
        ],
    },
    Exporter {
        name: "AMD's device-metrics-exporter",
        spellings: &[Spelling::AsListed, Spelling::Prefixed("amd_")],
        gauges: &[
            gauge(Utilization, &["gpu_gfx_activity"], 1.0).of_whole_card(),
            gauge(MemoryBandwidth, &["gpu_umc_activity"], 1.0).of_whole_card(),
            gauge(MemoryUsedMib, &["gpu_used_vram"], 1.0),
            gauge(PowerWatts, &["gpu_power_usage"], 1.0).of_whole_card(),
            gauge(TemperatureCelsius, &["gpu_junction_temperature"], 1.0).of_whole_card(),
            gauge(TemperatureCelsius, &["gpu_edge_temperature"], 1.0).of_whole_card(),
        ],
        capacity: &[&["gpu_total_vram"]],
    },
];

impl Spelling {
    pub fn of(self, name: &str) -> String {
        match self {
            Self::AsListed => name.into(),
            Self::LowerCase => name.to_ascii_lowercase(),
            Self::Prefixed(prefix) => format!("{prefix}{name}"),
        }
    }
}

impl Exporter {
    /// The share of memory in use has no series of its own. It is the amount in use over the capacity.
    pub fn gauges_for(&self, metric: GpuMetric) -> impl Iterator<Item = &'static Gauge> + use<> {
        let measured = if metric == MemoryUsed { MemoryUsedMib } else { metric };
        self.gauges.iter().filter(move |gauge| gauge.metric == measured)
    }

    /// Every series that may be needed for the metric, once each.
    pub fn names_for(&self, metric: GpuMetric) -> Vec<&'static str> {
        let capacity = if metric == MemoryUsed { self.capacity } else { &[] };
        let mut names = Vec::new();
        for name in self.gauges_for(metric).map(|gauge| gauge.names).chain(capacity.iter().copied()).flatten() {
            if !names.contains(name) {
                names.push(*name);
            }
        }
        names
    }

    /// Whether `written` is the series `listed`, in any of its spellings.
    pub fn spells(&self, listed: &str, written: &str) -> bool {
        self.spellings.iter().any(|spelling| spelling.of(listed) == written)
    }
}

/// For an error: the usual series for the metric, under each exporter that has one.
pub fn usual_names(metric: GpuMetric) -> String {
    let usual = |exporter: &Exporter| {
        Some(format!("{} ({})", exporter.gauges_for(metric).next()?.names.join(" with "), exporter.name))
    };
    EXPORTERS.iter().filter_map(usual).collect::<Vec<_>>().join(" or ")
}
