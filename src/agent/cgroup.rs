//! Finds the pod and the container in a process's `/proc/<pid>/cgroup`.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// Empty for a process outside any pod.
    pub pod_uid: String,
    pub container_id: String,
}

/// Paths differ by cgroup driver, runtime and namespace. All have `pod` and a UID, with the container after it.
/// The first UID counts, since a container can name the cgroups below its own as it likes.
pub fn owner(file: &str) -> Owner {
    let found = file.lines().find_map(|line| {
        line.match_indices("pod").find_map(|(at, marker)| {
            let rest = &line[at + marker.len()..];
            let length = rest.find(|c: char| !c.is_ascii_hexdigit() && c != '-' && c != '_').unwrap_or(rest.len());
            let pod_uid = rest[..length].replace('_', "-");
            let container = rest[length..].split(|c: char| !c.is_ascii_hexdigit()).find(|word| word.len() == 64);
            is_uid(&pod_uid).then(|| Owner { pod_uid, container_id: container.unwrap_or_default().into() })
        })
    });
    found.unwrap_or_default()
}

/// A static pod's has no separators.
fn is_uid(text: &str) -> bool {
    let groups = || text.split('-').map(str::len);
    groups().eq([8, 4, 4, 4, 12]) || groups().eq([32])
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0a1b2c3d-1111-4222-8333-444455556666";

    #[test]
    fn every_layout_gives_the_pod_and_the_container() {
        let (id, under) = ("c0".repeat(32), UID.replace('-', "_"));
        for file in [
            format!(
                "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{under}.slice/cri-containerd-{id}.scope"
            ),
            format!("0::/kubepods.slice/kubepods-pod{under}.slice/crio-{id}.scope/container"),
            format!(
                "0::/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort-pod{under}.slice/docker-{id}.scope"
            ),
            format!("0::/system.slice/containerd.service/kubepods-pod{under}.slice:cri-containerd:{id}"),
            format!("12:rdma:/\n11:memory:/kubepods/besteffort/pod{UID}/{id}/deeper\n0::/\n"),
            format!("0::/../../kubepods-besteffort-pod{under}.slice/cri-containerd-{id}.scope"),
            format!("0::/../../pod{UID}/{id}/pod{}", "f".repeat(32)),
        ] {
            assert_eq!(owner(&file), Owner { pod_uid: UID.into(), container_id: id.clone() }, "{file}");
        }
        assert_eq!(owner(&format!("0::/kubepods/pod{}/{id}", "ab".repeat(16))).pod_uid, "ab".repeat(16));
    }

    #[test]
    fn a_host_process_has_no_pod() {
        for file in ["", "0::/system.slice/podman.service", "0::/kubepods/pod1234/x", "0::/../crio-abc.scope", "podé"]
        {
            assert_eq!(owner(file), Owner::default(), "{file}");
        }
    }
}
