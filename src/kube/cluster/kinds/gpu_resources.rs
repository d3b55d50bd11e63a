//! Which of a pod's resources are GPUs.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use regex_lite::Regex;
use serde::{Deserialize, de::IgnoredAny};

/// The same vendors offer network cards, and amounts of a GPU, under names of any kind. So only these count.
static GPU_NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let names = [
        r"nvidia\.com/(v?gpu(\..+)?|mig-.+)",
        // A device plugin that is set to name each model, as in `a100` or `GH100_H100_PCIE`.
        r"nvidia\.com/(?i:(gpu-)?([abhlptv]|g[abh]|rtx-?)\d.*)",
        r"amd\.com/(gpu|[a-z]px_nps\d)",
        r"gpu\.intel\.com/(i915|xe)",
    ];
    Regex::new(&format!("^({})$", names.join("|"))).expect("the pattern is valid")
});

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    limits: BTreeMap<String, Quantity>,
    claims: Vec<IgnoredAny>,
}

/// A pod does not say what its DRA claims are for. Beside a limit on GPUs they are for something else, such as a
/// network card. Alone, they are taken for one GPU.
pub fn count<'a>(containers: impl Iterator<Item = &'a Resources> + Clone) -> u16 {
    let limits = containers.clone().flat_map(|own| &own.limits);
    let gpus = limits.filter(|(name, _)| name.contains('/') && GPU_NAMES.is_match(name));
    let limited = gpus.filter_map(|(_, Quantity(count))| count.parse().ok()).fold(0, u16::saturating_add);
    limited.max(containers.into_iter().any(|own| !own.claims.is_empty()).into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn gpus(containers: Value) -> u16 {
        count(serde_json::from_value::<Vec<Resources>>(containers).unwrap().iter())
    }

    #[test]
    fn cards_slices_and_shares_are_gpus() {
        let nvidia = ["gpu", "gpu.shared", "mig-1g.10gb", "mig-1g.10gb.shared", "a100", "GH100_H100_PCIE"];
        let others = ["amd.com/gpu", "amd.com/cpx_nps4", "gpu.intel.com/i915", "gpu.intel.com/xe"];
        for name in nvidia.map(|name| format!("nvidia.com/{name}")).into_iter().chain(others.map(String::from)) {
            assert_eq!(gpus(json!([{"limits": {&name: "2", "cpu": "4"}}, {"limits": {&name: "1"}}])), 3, "{name}");
        }
    }

    #[test]
    fn network_cards_and_amounts_of_a_gpu_are_not_gpus() {
        let nvidia = ["mlnxnics", "hostdev", "rdma_shared_device_a", "ib0", "gpumem", "gpucores", "priority"];
        let others = ["amd.com/nic", "gpu.intel.com/millicores", "gpu.intel.com/i915_monitoring"];
        for name in nvidia.map(|name| format!("nvidia.com/{name}")).into_iter().chain(others.map(String::from)) {
            assert_eq!(gpus(json!([{"limits": {&name: "500", "nvidia.com/gpu": "1"}}])), 1, "{name}");
        }
    }

    #[test]
    fn claims_count_as_a_gpu_unless_a_limit_gives_the_gpus() {
        let claims = json!([{"name": "gpu"}, {"name": "channel"}]);
        assert_eq!(gpus(json!([{"claims": claims}, {"claims": claims}])), 1);
        assert_eq!(gpus(json!([{"claims": claims, "limits": {"nvidia.com/gpu": "4"}}])), 4);
        assert_eq!(gpus(json!([{"limits": {"cpu": "4"}}])), 0);
    }
}
