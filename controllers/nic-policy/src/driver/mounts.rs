//! What a driver needs to reach its distribution's packages.

use fleetwatch::prelude::*;

use super::settings::Driver;
use crate::{component::config_map_keys, pod::Volume, pools::Pool, reconcile::Cx, status::Problem};

/// A ConfigMap whose keys become files in the driver's container.
pub struct Files {
    field: &'static str,
    volume: &'static str,
    folder: fn(&str) -> Option<&'static str>,
    config_map: String,
    keys: Vec<String>,
}

impl Files {
    pub async fn read_all(cx: &Cx, driver: &Driver) -> Result<Vec<Self>, Problem> {
        let kinds = [
            (
                "certConfig",
                "cert-config",
                certificate_folder as fn(&str) -> _,
                &driver.cert_config,
            ),
            (
                "repoConfig",
                "repo-config",
                repository_folder,
                &driver.repo_config,
            ),
        ];
        let mut all = Vec::new();
        for (field, volume, folder, name) in kinds {
            let Some(name) = name else { continue };
            let Some(keys) = config_map_keys(cx, name).await? else {
                let namespace = cx.own_namespace();
                return Err(format!(
                    "ConfigMap {namespace}/{name} of spec.ofedDriver.{field} does not exist"
                )
                .into());
            };
            all.push(Self {
                field,
                volume,
                folder,
                config_map: name.clone(),
                keys,
            });
        }
        Ok(all)
    }

    /// The error names what the policy asks for in vain.
    pub fn volume_for(&self, pool: &Pool) -> Result<Volume, String> {
        let os = &pool.system.os;
        match (self.folder)(os) {
            Some(folder) => Ok(Volume::files(
                self.volume,
                &self.config_map,
                folder,
                &self.keys,
            )),
            None => Err(format!("spec.ofedDriver.{} on {os}", self.field)),
        }
    }
}

fn certificate_folder(os: &str) -> Option<&'static str> {
    match os {
        "ubuntu" => Some("/usr/local/share/ca-certificates"),
        "rhel" | "rhcos" | "rocky" => Some("/etc/pki/ca-trust/extracted/pem"),
        "sles" => Some("/etc/ssl"),
        _ => None,
    }
}

fn repository_folder(os: &str) -> Option<&'static str> {
    match os {
        "ubuntu" => Some("/etc/apt/sources.list.d"),
        "rhel" | "rhcos" | "rocky" => Some("/etc/yum.repos.d"),
        "sles" => Some("/etc/zypp/repos.d"),
        _ => None,
    }
}

/// A host that uses a mirror may lack these paths, and its pod must start all the same.
pub fn subscription(driver: &Driver, pool: &Pool) -> Vec<Volume> {
    let file = |name, path| Volume::host(name, path).of_type("FileOrCreate").read_only();
    let folder = |name, path| {
        Volume::host(name, path)
            .of_type("DirectoryOrCreate")
            .read_only()
    };
    match pool.system.os.as_str() {
        _ if driver.precompiled => Vec::new(),
        // CRI-O mounts these into every container.
        "rhel" if !pool.all_cri_o => vec![
            folder("entitlement", "/etc/pki/entitlement").at("/run/secrets/etc-pki-entitlement"),
            file("redhat-repo", "/etc/yum.repos.d/redhat.repo").at("/run/secrets/redhat.repo"),
            folder("rhsm", "/etc/rhsm").at("/run/secrets/rhsm"),
        ],
        "sles" => {
            vec![
                file("suse-connect", "/etc/SUSEConnect"),
                folder("zypp-credentials", "/etc/zypp/credentials.d"),
            ]
        }
        _ => Vec::new(),
    }
}
