//! What an agent reads on its node.

use super::{decisions::assert_printable, fuzz};
use crate::{
    agent::{cgroup, device_id::DeviceId, inventory::Gpu, ownership::Owned},
    model::gpu::snapshot::{Missing, Readings},
};

#[test]
fn device_ids() {
    let seeds = [
        "GPU-a::0",
        "GPU-a-3",
        "MIG-GPU-a/1/0",
        "nvidia0/gi1/vgpu2",
        "gpu-0-mig-1g5gb-19-0",
        "k8s.gpu.nvidia.com/claim=u-gpu-0",
    ];
    let gpus = [Gpu { minor: Some(0), ..Gpu::new("GPU-a".into(), 0, Readings::all(Missing::Pending)) }];
    fuzz(&seeds, 5000, |input| {
        let text = String::from_utf8_lossy(input);
        if let Err(problem) = text.parse::<Owned>().and_then(|owned| owned.pick(&gpus)) {
            assert_printable(&problem);
        }
        let ids: Vec<_> = [DeviceId::from_plugin, DeviceId::from_dra, DeviceId::from_cdi]
            .iter()
            .filter_map(|parse| parse(&text))
            .collect();
        assert!(ids.len() <= 1 && ids.iter().flat_map(|id| id.find(&gpus)).all(|found| found.gpus == [0]));
        !ids.is_empty()
    });
}

#[test]
fn cgroup_lines() {
    let seed =
        format!("1:cpu:/\n0::/kubepods-pod0a1b2c3d_1111_4222_8333_444455556666.slice/crio-{}.scope", "ab".repeat(32));
    fuzz(&[seed], 5000, |input| {
        let text = String::from_utf8_lossy(input);
        let owner = cgroup::owner(&text);
        assert!([0, 32, 36].contains(&owner.pod_uid.len()) && [0, 64].contains(&owner.container_id.len()));
        assert!(text.replace('_', "-").contains(&owner.pod_uid) && text.contains(&owner.container_id));
        !owner.pod_uid.is_empty()
    });
}
