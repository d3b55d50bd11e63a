//! The many spellings of a GPU in the kubelet's answers.

use super::inventory::Gpu;
use crate::model::gpu::snapshot::Missing;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceId {
    /// `GPU-<uuid>` or `MIG-<uuid>`; with HAMi, `GPU-<uuid>-N`.
    Uuid(String),
    /// `MIG-GPU-<uuid>/<gi>/<ci>`, from drivers before 470.
    Instance { card: String, instance: u32 },
    /// GKE's `nvidia0` and `nvidia0/gi1`, and DRA's `gpu-0`.
    Minor { minor: u32, instance: Option<u32> },
    /// DRA's MIG slices, which are named by profile and position.
    Placed { minor: u32, placement: (u32, u32) },
    /// Jetson's `tegra`.
    Only,
}

pub struct Found {
    /// Positions in the list of GPUs.
    pub gpus: Vec<usize>,
    pub doubtful: bool,
}

impl DeviceId {
    /// Resource names are configurable, so the id alone tells a GPU from another kind of device.
    pub fn from_plugin(id: &str) -> Option<Self> {
        let id = id.split_once("::").map_or(id, |(card, _replica)| card);
        let mut parts = id.split('/');
        let first = parts.next()?;
        if let Some(card) = first.strip_prefix("MIG-").filter(|card| card.starts_with("GPU-")) {
            Some(Self::Instance { card: card.into(), instance: number(parts.next()?)? })
        } else if id.starts_with("GPU-") || id.starts_with("MIG-") {
            Some(Self::Uuid(id.into()))
        } else if let Some(minor) = first.strip_prefix("nvidia") {
            let instance = match parts.next() {
                Some(part) if !part.starts_with("vgpu") => Some(number(part.strip_prefix("gi")?)?),
                _ => None,
            };
            Some(Self::Minor { minor: number(minor)?, instance })
        } else {
            (id == "tegra").then_some(Self::Only)
        }
    }

    /// A device name of the DRA driver `gpu.nvidia.com`.
    pub fn from_dra(name: &str) -> Option<Self> {
        let parts: Vec<&str> = name.strip_prefix("gpu-")?.split('-').collect();
        let minor = number(parts.first()?)?;
        let (profile, start) = match parts[1..] {
            [] => return Some(Self::Minor { minor, instance: None }),
            ["mig", profile, start, _size] if number(profile).is_some() => (profile, start),
            ["mig", _, .., profile, start] => (profile, start),
            _ => return None,
        };
        Some(Self::Placed { minor, placement: (number(profile)?, number(start)?) })
    }

    /// Kubernetes 1.30 gives only the CDI name, which ends in the device name.
    pub fn from_cdi(name: &str) -> Option<Self> {
        let (_kind, device) = name.strip_prefix("k8s.gpu.nvidia.com/")?.split_once('=')?;
        Self::from_dra(&device[device.find("gpu-")?..])
    }

    /// The error is what to say of a GPU that was allocated, but that NVML does not show.
    pub fn find(&self, gpus: &[Gpu]) -> Result<Found, Missing> {
        let select = |test: &dyn Fn(&Gpu) -> bool| (0..gpus.len()).filter(|at| test(&gpus[*at])).collect::<Vec<_>>();
        let exact = select(&|gpu| match (self, &gpu.slice) {
            (Self::Uuid(id), _) => **id == *gpu.id,
            (Self::Instance { card, instance }, Some(slice)) => {
                **card == *slice.card && slice.instance == Some(*instance)
            }
            (Self::Minor { minor, instance: None }, None) => gpu.minor == Some(*minor),
            (Self::Minor { minor, instance: Some(id) }, Some(slice)) => {
                gpu.minor == Some(*minor) && slice.instance == Some(*id)
            }
            (Self::Placed { minor, placement }, Some(slice)) => {
                gpu.minor == Some(*minor) && slice.placement == Some(*placement)
            }
            (Self::Only, _) => gpus.len() == 1,
            _ => false,
        });
        if !exact.is_empty() {
            return Ok(Found { gpus: exact, doubtful: false });
        }
        let unplaced = |gpu: &Gpu| gpu.slice.as_ref().is_some_and(|slice| slice.placement.is_none());
        match self {
            Self::Uuid(id) => {
                let (card, _) = id.rsplit_once('-').filter(|(_, part)| number(part).is_some()).ok_or(Missing::Lost)?;
                let hami = select(&|gpu| **gpu.slice.as_ref().map_or(&gpu.id, |slice| &slice.card) == *card);
                if hami.is_empty() { Err(Missing::Lost) } else { Ok(Found { gpus: hami, doubtful: true }) }
            }
            Self::Placed { .. } if gpus.iter().any(unplaced) => Err(Missing::NoPermission),
            _ => Err(Missing::Lost),
        }
    }
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{agent::inventory::Slice, model::gpu::snapshot::Readings};

    /// Two whole cards whose minor numbers are not their indexes, and two slices of a third.
    fn node() -> Vec<Gpu> {
        let gpu = |id: &str, index, minor, slice: Option<(u32, u32)>| Gpu {
            minor: Some(minor),
            slice: slice.map(|(gi, start)| Slice {
                card: "GPU-c".into(),
                instance: Some(gi),
                placement: Some((19, start)),
            }),
            ..Gpu::new(id.into(), index, Readings::all(Missing::Pending))
        };
        vec![
            gpu("GPU-a", 0, 1, None),
            gpu("GPU-b", 1, 0, None),
            gpu("MIG-x", 2, 2, Some((7, 0))),
            gpu("MIG-y", 2, 2, Some((8, 1))),
        ]
    }

    #[test]
    fn every_spelling_finds_its_gpu() {
        let (plugin, dra, cdi) = (DeviceId::from_plugin, DeviceId::from_dra, DeviceId::from_cdi);
        for (id, expected) in [
            (plugin("GPU-b"), 1),
            (plugin("GPU-b::3"), 1),
            (plugin("GPU-b-9"), 1),
            (plugin("MIG-y"), 3),
            (plugin("MIG-y::0"), 3),
            (plugin("MIG-GPU-c/8/0"), 3),
            (plugin("nvidia1"), 0),
            (plugin("nvidia1/vgpu4"), 0),
            (plugin("nvidia2/gi7"), 2),
            (plugin("nvidia2/gi8/vgpu2"), 3),
            (dra("gpu-1"), 0),
            (dra("gpu-2-mig-1g5gb-19-1"), 3),
            (dra("gpu-2-mig-1g5gb-me-19-0"), 2),
            (dra("gpu-2-mig-19-1-1"), 3),
            (cdi("k8s.gpu.nvidia.com/claim=0a1b2c3d-0000-4000-8000-00000000abcd-gpu-0"), 1),
        ] {
            assert_eq!(id.as_ref().unwrap().find(&node()).unwrap().gpus, [expected], "{id:?}");
        }
        assert_eq!(plugin("tegra").unwrap().find(&node()[..1]).unwrap().gpus, [0]);
    }

    #[test]
    fn only_hami_ids_are_doubtful_and_a_missing_gpu_is_lost() {
        let find = |id| DeviceId::from_plugin(id).unwrap().find(&node()).map(|found| found.doubtful);
        assert_eq!(
            ["GPU-a::1", "GPU-a-1", "GPU-z", "nvidia2"].map(find),
            [Ok(false), Ok(true), Err(Missing::Lost), Err(Missing::Lost)]
        );
    }

    #[test]
    fn other_devices_are_not_gpus() {
        for id in ["", "0", "0000:3b:00.0", "nvidia", "nvidiactl", "nvidia0/gi", "rdma-1", "MIG-GPU-c"] {
            assert_eq!(DeviceId::from_plugin(id), None, "{id}");
        }
        for name in ["gpu-vfio-0", "channel-0", "gpu-", "gpu-0-mig", "gpu-0-mig-1"] {
            assert_eq!(DeviceId::from_dra(name), None, "{name}");
        }
    }
}
