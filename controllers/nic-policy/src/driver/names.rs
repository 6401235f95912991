//! Which pools get a DaemonSet, and under which name. A new name would restart the pool's drivers.

use std::collections::HashSet;

use crate::{
    pools::{Pool, System},
    views::Rollout,
};

const LONGEST_LABEL_VALUE: usize = 63;
/// What a label value has left after `mofed-` and two hashes of ten characters, each with its dash.
const LONGEST_CLEANED_SYSTEM: usize = 35;

pub struct Named<'a> {
    pub pool: &'a Pool,
    /// Serves as a label value, and as the stem of the DaemonSet's name.
    pub app: String,
    pub selects_arch: bool,
}

impl Named<'_> {
    pub fn name(&self) -> String {
        format!("{}-ds", self.app)
    }
}

/// `pools` are sorted by their system.
pub fn name_pools<'a>(pools: &'a [Pool], existing: &[(&str, &Rollout)]) -> Vec<Named<'a>> {
    let find = |app: &str| {
        existing
            .iter()
            .find(|(name, _)| name.strip_suffix("-ds") == Some(app))
            .map(|(_, set)| *set)
    };
    let (mut all, mut taken) = (Vec::new(), HashSet::new());
    for siblings in pools.chunk_by(|one, other| one.system == other.system) {
        let system = &siblings[0].system;
        let mut plain = format!(
            "mofed-{}{}-{}",
            system.os,
            system.os_version,
            hash(&system.kernel)
        );
        if !is_valid(&plain) || !taken.insert(plain.clone()) {
            plain = cleaned_name(system, "");
        }
        let with_arch = |pool: &Pool| {
            let name = format!("{plain}-{}", pool.arch);
            if is_valid(&name) {
                name
            } else {
                cleaned_name(system, &format!("/{}", pool.arch))
            }
        };

        // The plain name stays with the architecture whose drivers it runs.
        let selected = find(&plain).map(|set| set.arch());
        let runs_on = |pool: &Pool| find(&plain).is_some_and(|set| set.is_for(&pool.arch));
        let holder = siblings
            .iter()
            .filter(|pool| find(&with_arch(pool)).is_none());
        let holder = holder.min_by_key(|pool| (!runs_on(pool), !pool.admitted, &pool.oldest));

        // Kubernetes removes the pods of an excluded pool itself, unless it finds the affinity invalid.
        let is_kept =
            |pool: &Pool, app: &str| pool.admitted || find(app).is_some_and(|set| set.has_pods());
        let mut named = Vec::new();
        // An image that is named by its digest may be running on every architecture, so that pool is not split.
        let serves_all = selected == Some(None) && !siblings.iter().any(runs_on);
        for pool in siblings
            .iter()
            .filter(|pool| !serves_all || holder == Some(pool) || find(&with_arch(pool)).is_some())
        {
            let app = if holder == Some(pool) {
                plain.clone()
            } else {
                with_arch(pool)
            };
            if is_kept(pool, &app) {
                named.push(Named {
                    pool,
                    app,
                    selects_arch: true,
                });
            }
        }
        // Adding the selector would make every running driver out of date.
        if let [only] = &mut named[..]
            && only.app == plain
            && selected == Some(None)
        {
            only.selects_arch = false;
        }
        all.extend(named);
    }
    all
}

/// Whether a name is both a label value and a DNS subdomain.
fn is_valid(name: &str) -> bool {
    let is_dns_label = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    name.len() <= LONGEST_LABEL_VALUE && name.split('.').all(is_dns_label)
}

/// For labels such as `sles_sap`, which no name may contain. The extra hash keeps such pools apart.
fn cleaned_name(
    System {
        os,
        os_version,
        kernel,
    }: &System,
    more: &str,
) -> String {
    let clean = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let system: String = os
        .chars()
        .chain(os_version.chars())
        .map(clean)
        .take(LONGEST_CLEANED_SYSTEM)
        .collect();
    format!(
        "mofed-{system}-{}-{}",
        hash(kernel),
        hash(&format!("{os}/{os_version}/{kernel}{more}"))
    )
}

/// 32-bit FNV-1a in decimal, with the digits replaced as network-operator does.
pub fn hash(text: &str) -> String {
    let sum = text.bytes().fold(0x811c_9dc5_u32, |sum, byte| {
        (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    sum.to_string()
        .bytes()
        .map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pools::tests::pool;

    #[test]
    fn kernel_hashes_are_those_of_network_operator() {
        assert_eq!(hash("5.15.0-78-generic"), "54669c9886");
        assert_eq!(hash("6.8.0-31-generic"), "d57dd4984");
    }

    #[test]
    fn the_plain_name_goes_to_the_architecture_with_the_oldest_node() {
        let mut pools = ["amd64", "arm64"].map(|arch| pool("rhel", "9", "5.15.0-78-generic", arch));
        for (pool, time) in pools
            .iter_mut()
            .zip(["2025-01-01T00:00:00Z", "2024-01-01T00:00:00Z"])
        {
            pool.oldest = serde_json::from_value(time.into()).unwrap();
        }
        let names: Vec<_> = name_pools(&pools, &[]).iter().map(Named::name).collect();
        assert_eq!(
            names,
            [
                "mofed-rhel9-54669c9886-amd64-ds",
                "mofed-rhel9-54669c9886-ds"
            ]
        );
    }

    #[test]
    fn an_older_node_of_another_architecture_takes_no_running_driver_away() {
        let mut pools = ["amd64", "arm64"].map(|arch| pool("rhel", "9", "5.15.0-78-generic", arch));
        for (pool, time) in pools
            .iter_mut()
            .zip(["2025-01-01T00:00:00Z", "2024-01-01T00:00:00Z"])
        {
            pool.oldest = serde_json::from_value(time.into()).unwrap();
        }
        let outcome = |image: &str| {
            let set = serde_json::json!({"spec": {"template": {"spec": {"containers": [{"image": image}]}}}});
            let set = serde_json::from_value(set).unwrap();
            let named = name_pools(&pools, &[("mofed-rhel9-54669c9886-ds", &set)]);
            let describe = |it: &Named| {
                format!(
                    "{} {}",
                    it.app,
                    if it.selects_arch {
                        &it.pool.arch
                    } else {
                        "any"
                    }
                )
            };
            named.iter().map(describe).collect::<Vec<_>>()
        };
        assert_eq!(
            outcome("r/driver:1-rhel9-amd64"),
            [
                "mofed-rhel9-54669c9886 amd64",
                "mofed-rhel9-54669c9886-arm64 arm64"
            ]
        );
        assert_eq!(outcome("r/driver@sha256:0"), ["mofed-rhel9-54669c9886 any"]);
    }

    #[test]
    fn every_pool_gets_a_valid_name_of_its_own() {
        let long = "x".repeat(63);
        let systems = [
            ("ubuntu", "22.04"),
            ("ubuntu2", "2.04"),
            ("Ubuntu", "22.04"),
            ("sles_sap", "15.5"),
            ("sles-sap", "15.5"),
            ("a..b", "1"),
            ("a.-b", "1"),
            ("", ""),
            (&long, "1"),
            (&long, "2"),
        ];
        let architectures = ["amd64", "arm64", "X_86"];
        let pools = systems.map(|(os, version)| {
            architectures.map(|arch| pool(os, version, "5.15.0-78-generic", arch))
        });
        let names: HashSet<_> = name_pools(pools.as_flattened(), &[])
            .into_iter()
            .map(|it| it.app)
            .collect();
        assert_eq!(names.len(), systems.len() * architectures.len());
        assert!(names.iter().all(|name| is_valid(name)), "{names:?}");
        assert!(names.contains("mofed-ubuntu22.04-54669c9886"));
    }
}
