//! A replica is what the HPA counts: one pod, or a group of pods.

pub mod groups;
pub mod labels;
pub mod size;
pub mod work;

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

use super::{pod::PodGroup, units::Milli};

/// The pods that their labels put into one replica, or one pod that has no such labels.
pub struct Replica<Member> {
    pub is_group: bool,
    pub members: SmallVec<[Member; 1]>,
}

impl<Member> Replica<Member> {
    pub fn all(pods: impl IntoIterator<Item = Member>, group_of: impl Fn(&Member) -> Option<PodGroup>) -> Vec<Self> {
        let (mut replicas, mut groups) = (Vec::new(), BTreeMap::<_, SmallVec<_>>::new());
        for pod in pods {
            match group_of(&pod) {
                Some(group) => groups.entry(group).or_default().push(pod),
                None => replicas.push(Self { is_group: false, members: smallvec![pod] }),
            }
        }
        replicas.extend(groups.into_values().map(|members| Self { is_group: true, members }));
        replicas
    }

    /// How many replicas these make. A pod with no group is its share of one.
    pub fn count<'a>(replicas: impl Iterator<Item = &'a Self>, pods_per_replica: u32) -> Milli
    where
        Member: 'a,
    {
        let pods: u64 = replicas.map(|replica| if replica.is_group { pods_per_replica.into() } else { 1 }).sum();
        Milli::whole(pods) / pods_per_replica
    }
}
