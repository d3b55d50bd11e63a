//! Which of the GPUs that a sidecar sees are its own pod's.

use std::str::FromStr;

use super::inventory::Gpu;
use crate::model::{gpu::snapshot::Device, text::quoted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owned {
    All,
    /// UUIDs or nvidia-smi's indexes.
    Listed(Vec<String>),
}

impl FromStr for Owned {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = text.trim_start_matches('\u{feff}').split(|c: char| c == ',' || c.is_whitespace());
        let ids: Vec<String> = words.filter(|word| !word.is_empty()).map(str::to_ascii_lowercase).collect();
        if ids == ["all"] {
            return Ok(Self::All);
        }
        if ids.iter().any(|id| id.contains("::")) {
            return Err(
                "the GPU is shared with other pods, whose load a sidecar cannot tell apart; use the agent".into()
            );
        }
        match ids.iter().find(|id| !is_uuid(id) && id.parse::<u32>().is_err()) {
            Some(id) => Err(format!("{} is not a GPU's UUID (GPU-… or MIG-…) or index", quoted(id))),
            None if ids.is_empty() => Err("no GPU is named".into()),
            None => Ok(Self::Listed(ids)),
        }
    }
}

fn is_uuid(id: &str) -> bool {
    id.starts_with("gpu-") || id.starts_with("mig-")
}

/// `nvidia-smi -L` prints a card, and below it the slices that the container has. With any, the card is not its own.
fn uuids_in_listing(text: &str) -> Vec<&str> {
    let mut uuids: Vec<&str> = Vec::new();
    for (uuid, _) in text.split("(UUID:").skip(1).filter_map(|rest| rest.trim_start().split_once(')')) {
        uuids.pop_if(|card| card.starts_with("GPU-") && uuid.starts_with("MIG-"));
        uuids.push(uuid);
    }
    uuids
}

impl Owned {
    /// What a workload writes holds inside its own container, where "all" and "0" mean other GPUs than here.
    pub fn written_by_workload(text: &str) -> Result<Self, String> {
        let listed = text.contains("(UUID:").then(|| uuids_in_listing(text).join(","));
        match listed.as_deref().unwrap_or(text).parse()? {
            Self::Listed(ids) if ids.iter().all(|id| is_uuid(id)) => Ok(Self::Listed(ids)),
            _ => Err("it must list UUIDs, as `nvidia-smi -L` prints them".into()),
        }
    }

    pub fn pick(&self, gpus: &[Gpu]) -> Result<Vec<Device>, String> {
        let named = |gpu: &Gpu, id: &str| gpu.id.eq_ignore_ascii_case(id) || id.parse() == Ok(gpu.index);
        let Self::Listed(ids) = self else { return Ok(gpus.iter().map(Gpu::to_device).collect()) };
        if let Some(id) = ids.iter().find(|id| !gpus.iter().any(|gpu| named(gpu, id))) {
            let count = gpus.len();
            if gpus.iter().filter_map(|gpu| gpu.slice.as_ref()).any(|slice| slice.card.eq_ignore_ascii_case(id)) {
                return Err(format!(
                    "{} is a card in MIG mode; name the pod's slice, as `nvidia-smi -L` does",
                    quoted(id)
                ));
            }
            return Err(format!("its GPU {} is lost, or not among the {count} that the sidecar sees", quoted(id)));
        }
        Ok(gpus.iter().filter(|gpu| ids.iter().any(|id| named(gpu, id))).map(Gpu::to_device).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gpu::snapshot::{Missing, Readings};

    #[test]
    fn lists_are_read_however_they_are_saved_and_count_each_gpu_once() {
        let gpus = [("GPU-a", 0), ("GPU-b", 1), ("GPU-c", 2)]
            .map(|(id, index)| Gpu::new(id.into(), index, Readings::all(Missing::Pending)));
        for text in ["GPU-a,GPU-c", "\u{feff}gpu-A\r\nGPU-c\r\n\r\n", " 0, 2,GPU-a, "] {
            let ids: Vec<_> = text.parse::<Owned>().unwrap().pick(&gpus).unwrap().into_iter().map(|d| d.id).collect();
            assert_eq!(ids, ["GPU-a".into(), "GPU-c".into()], "{text}");
        }
    }

    #[test]
    fn a_listing_gives_whole_cards_and_slices_but_not_the_slices_cards() {
        let listing = "GPU 0: NVIDIA A100 (UUID: GPU-a)\r\n  MIG 1g.5gb     Device  0: (UUID: MIG-b)\n  \
                       MIG 1g.5gb     Device  1: (UUID: MIG-c)\nGPU 1: NVIDIA T4 (UUID: GPU-d)\n";
        assert_eq!(Owned::written_by_workload(listing), "MIG-b,MIG-c,GPU-d".parse());
    }

    #[test]
    fn what_might_be_a_neighbours_gpu_is_refused() {
        for text in ["", "\n", "all", "0", "void", "GPU-a::1", "GPU-a,0"] {
            assert!(Owned::written_by_workload(text).is_err(), "{text}");
        }
    }
}
