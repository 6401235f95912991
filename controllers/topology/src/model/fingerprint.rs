//! The fingerprint by which an exporter says which pods its report covers.

use std::fmt;

use fleetwatch::ObjectName;
use twox_hash::XxHash64;

const PREFIX: &str = "pfp0";
const VERSION: &str = "v001";

/// One pod's part in a fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodHash(u64);

impl PodHash {
    pub fn of(pod: &ObjectName) -> Self {
        let seed = XxHash64::oneshot(0, pod.namespace().unwrap_or_default().as_bytes());
        Self(XxHash64::oneshot(seed, pod.name().as_bytes()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(pods: impl Iterator<Item = PodHash>) -> Self {
        let mut pods: Vec<PodHash> = pods.collect();
        pods.sort_unstable();
        Self::of_sorted(&pods)
    }

    fn of_sorted(pods: &[PodHash]) -> Self {
        let bytes: Vec<u8> = pods.iter().flat_map(|pod| pod.0.to_le_bytes()).collect();
        Self(format!(
            "{PREFIX}{VERSION}{:016x}",
            XxHash64::oneshot(0, &bytes)
        ))
    }

    /// If it is that of `pods` and the first few of `maybe`, how many those are.
    pub fn covers(
        &self,
        mut pods: Vec<PodHash>,
        mut maybe: impl Iterator<Item = PodHash>,
    ) -> Option<usize> {
        let certain = pods.len();
        pods.sort_unstable();
        while Self::of_sorted(&pods) != *self {
            let next = maybe.next()?;
            pods.insert(pods.partition_point(|&pod| pod < next), next);
        }
        Some(pods.len() - certain)
    }

    /// Takes an exporter's word as it is. One with a [`defect`](Self::defect) matches no set of pods.
    pub fn received(text: String) -> Self {
        Self(text)
    }

    pub fn defect(&self) -> Option<&'static str> {
        match self.0.strip_prefix(PREFIX).filter(|_| self.0.len() >= 16) {
            None => Some("malformed"),
            Some(rest) if !rest.starts_with(VERSION) => Some("of an incompatible version"),
            Some(_) => None,
        }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.64}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::fingerprint;

    #[test]
    fn fingerprints_equal_the_exporters() {
        assert_eq!(
            PodHash::of(&ObjectName::namespaced("namespace1", "pod1")).0,
            0x3e90_09d1_2ccb_6149
        );
        for (pods, expected) in [
            ("", "pfp0v001ef46db3751d8e999"),
            ("namespace1/pod1", "pfp0v0019e0420efb37746c6"),
            (
                "ns1/n1 ns1/n2 ns2/n1 ns3/n1 ns3/n2",
                "pfp0v001b92008c14168b3a6",
            ),
            (
                "ns3/n2 ns2/n1 ns1/n2 ns3/n1 ns1/n1",
                "pfp0v001b92008c14168b3a6",
            ),
            (
                "load/p-000 load/p-001 load/p-002 load/p-003",
                "pfp0v00108e568ee303d125c",
            ),
        ] {
            assert_eq!(fingerprint(pods).to_string(), expected, "{pods}");
        }
    }

    #[test]
    fn a_defect_is_named() {
        for (text, defect) in [
            ("pfp0v001ef46db37", None),
            ("pfp0v001ef46db3", Some("malformed")),
            ("pfp1v001ef46db3751d8e999", Some("malformed")),
            ("pfpé€€€€€€€€€", Some("malformed")),
            (
                "pfp0v002ef46db3751d8e999",
                Some("of an incompatible version"),
            ),
        ] {
            assert_eq!(
                Fingerprint::received(text.into()).defect(),
                defect,
                "{text}"
            );
        }
    }
}
