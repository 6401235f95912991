//! The names of Leases and of their holders. They are a format: see `docs/stored-formats.md`.

use std::sync::Arc;

use crate::{ClusterName, types::name::stored_hash};

/// On the Leases of replicas and members. Its value is the name of the leader's Lease.
pub(crate) const GROUP_LABEL: &str = "fleetwatch.dev/lease-group";
/// Ends the identity of a replica that leaves members to their owners even while it leads.
const SHARD_SUFFIX: &str = "_shard";
const MAX_STEM: usize = 40;

pub(crate) type LeaseName = Arc<str>;

pub(crate) fn replica_lease(group: &str, identity: &str) -> LeaseName {
    format!("{group}-replica-{}", stored_hash(&[identity])).into()
}

/// The stem is for people. The hash keeps `a/b` and `a-b` apart.
pub(crate) fn member_lease(group: &str, member: &ClusterName) -> LeaseName {
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let stem: String = member.as_str().chars().take(MAX_STEM).map(plain).collect();
    format!("{group}-member-{stem}-{}", stored_hash(&[member.as_str()])).into()
}

pub(super) fn is_member_lease(group: &str, name: &str) -> bool {
    name.strip_prefix(group)
        .is_some_and(|rest| rest.starts_with("-member-"))
}

pub(crate) fn identity(host: &str, random: u64, sharded: bool) -> String {
    format!(
        "{host}_{random:016x}{}",
        if sharded { SHARD_SUFFIX } else { "" }
    )
}

pub(super) fn is_shard(identity: &str) -> bool {
    identity.ends_with(SHARD_SUFFIX)
}

/// Rendezvous hashing: of these replicas' Leases, the one whose holder should have this member's.
pub(crate) fn owner<'a>(
    member: &str,
    replicas: impl IntoIterator<Item = &'a LeaseName>,
) -> Option<&'a LeaseName> {
    replicas
        .into_iter()
        .max_by_key(|replica| stored_hash(&[member, replica]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_names_never_change() {
        assert_eq!(GROUP_LABEL, "fleetwatch.dev/lease-group");
        assert_eq!(identity("ctl-0", 0xbeef, false), "ctl-0_000000000000beef");
        assert_eq!(
            identity("ctl-0", 0xbeef, true),
            "ctl-0_000000000000beef_shard"
        );
        assert_eq!(
            &*replica_lease("shop", "ctl-0"),
            "shop-replica-8b915e6387ec627b5175f5eb"
        );
        assert_eq!(
            &*member_lease("shop", &"EU/west".into()),
            "shop-member-eu-west-47f0bfad9ae7da459f11efa7"
        );
        let replicas = ["a", "b", "c"].map(LeaseName::from);
        let owners =
            ["1", "2", "3", "4", "5", "6"].map(|member| &**owner(member, &replicas).unwrap());
        assert_eq!(owners.concat(), "bcbbab");
    }

    #[test]
    fn any_member_name_gives_a_legal_lease_name_of_its_own() {
        let long = "x".repeat(300);
        let members = [
            "a/b",
            "a-b",
            "A-b",
            "",
            "ü",
            "-",
            &long,
            &format!("{long}y"),
        ];
        let names: std::collections::BTreeSet<_> = members
            .iter()
            .map(|member| member_lease("shop", &(*member).into()))
            .collect();
        assert_eq!(names.len(), members.len());
        let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        assert!(
            names
                .iter()
                .all(|name| name.len() < 100 && name.chars().all(is_legal)),
            "{names:?}"
        );
    }

    #[test]
    fn three_replicas_get_a_third_each_and_one_that_goes_moves_only_its_own() {
        let replicas = ["ctl-0", "ctl-1", "ctl-2"].map(|identity| replica_lease("shop", identity));
        let mut shares = [0; 3];
        for number in 0..3000 {
            let member = member_lease("shop", &format!("cluster-{number}").into());
            let before = owner(&member, &replicas).unwrap();
            shares[replicas
                .iter()
                .position(|replica| replica == before)
                .unwrap()] += 1;
            assert_eq!(
                owner(&member, &replicas[..2]) == Some(before),
                *before != replicas[2]
            );
        }
        assert!(
            shares.iter().all(|share| (900..=1110).contains(share)),
            "{shares:?}"
        );
    }
}
