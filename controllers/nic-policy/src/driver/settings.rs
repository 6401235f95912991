//! The driver that a policy asks for, checked and with its defaults filled in.

use k8s_openapi::api::core::v1::EnvVar;

use crate::{
    component::DRIVER,
    pod::{PodSettings, last_of_each},
    policy::{ConfigMapName, ProbeTiming, Spec},
    pools::Pool,
};

pub const INVENTORY_PATH: &str = "/mnt/drivers-inventory";
const DEFAULT_ENV: [(&str, &str); 2] = [
    ("CREATE_IFNAMES_UDEV", "true"),
    ("NVIDIA_NIC_DRIVERS_INVENTORY_PATH", INVENTORY_PATH),
];

pub struct Driver {
    pub pod: PodSettings,
    pub precompiled: bool,
    pub env: Vec<EnvVar>,
    pub startup_probe: ProbeTiming,
    pub liveness_probe: ProbeTiming,
    pub readiness_probe: ProbeTiming,
    pub grace_period_seconds: i64,
    pub cert_config: Option<String>,
    pub repo_config: Option<String>,
}

impl Driver {
    /// The error is a message for the policy's author.
    pub fn from_spec(spec: &Spec) -> Result<Self, String> {
        let driver = spec.ofed_driver.clone().unwrap_or_default();
        let mut env = last_of_each(driver.env.unwrap_or_default(), |variable| &variable.name);
        for (name, value) in DEFAULT_ENV {
            if env.iter().all(|variable| variable.name != name) {
                env.push(EnvVar {
                    name: name.into(),
                    value: Some(value.into()),
                    value_from: None,
                });
            }
        }
        let name_of =
            |config_map: Option<ConfigMapName>| config_map?.name.filter(|name| !name.is_empty());
        Ok(Self {
            pod: PodSettings::new(&DRIVER, driver.container, spec)?,
            precompiled: driver.force_precompiled.unwrap_or(false),
            env,
            startup_probe: with_defaults(driver.startup_probe, [30, 10, 120, 10]),
            liveness_probe: with_defaults(driver.liveness_probe, [10, 30, 1, 10]),
            readiness_probe: with_defaults(driver.readiness_probe, [10, 30, 1, 10]),
            grace_period_seconds: driver.termination_grace_period_seconds.unwrap_or(300),
            cert_config: name_of(driver.cert_config),
            repo_config: name_of(driver.repo_config),
        })
    }

    pub fn image_for(&self, pool: &Pool) -> String {
        let (system, arch) = (&pool.system, &pool.arch);
        let kernel = if self.precompiled {
            format!("-{}", system.kernel)
        } else {
            String::new()
        };
        self.pod.image(&format!(
            "{kernel}-{}{}-{arch}",
            system.os, system.os_version
        ))
    }
}

fn with_defaults(
    given: Option<ProbeTiming>,
    [delay, period, failures, timeout]: [i32; 4],
) -> ProbeTiming {
    let given = given.unwrap_or_default();
    let or = |value: Option<i32>, default| value.filter(|value| *value >= 1).or(Some(default));
    ProbeTiming {
        initial_delay_seconds: or(given.initial_delay_seconds, delay),
        period_seconds: or(given.period_seconds, period),
        failure_threshold: or(given.failure_threshold, failures),
        timeout_seconds: or(given.timeout_seconds, timeout),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pools::tests::pool;

    fn from_spec(spec: Value) -> Result<Driver, String> {
        Driver::from_spec(&serde_json::from_value(spec).unwrap())
    }

    fn driver(mut ofed_driver: Value) -> Driver {
        ofed_driver["image"] = "doca".into();
        let global =
            json!({"repository": "global.example", "version": "1", "imagePullSecrets": ["shared"]});
        from_spec(json!({"ofedDriver": ofed_driver, "global": global})).unwrap()
    }

    fn image(ofed_driver: Value) -> String {
        driver(ofed_driver).image_for(&pool("rhel", "9.4", "5.14", "arm64"))
    }

    #[test]
    fn the_image_is_plain_precompiled_or_a_digest() {
        assert_eq!(
            image(json!({"repository": "own", "version": "2"})),
            "own/doca:2-rhel9.4-arm64"
        );
        assert_eq!(
            image(json!({"forcePrecompiled": true})),
            "global.example/doca:1-5.14-rhel9.4-arm64"
        );
        let digest = json!({"forcePrecompiled": true, "version": "sha256:abc"});
        assert_eq!(image(digest), "global.example/doca@sha256:abc");
    }

    #[test]
    fn empty_image_parts_fall_back_to_the_global_ones() {
        assert_eq!(
            image(json!({"repository": "", "version": ""})),
            "global.example/doca:1-rhel9.4-arm64"
        );
        assert_eq!(
            driver(json!({"imagePullSecrets": []})).pod.pull_secrets,
            ["shared"]
        );
        assert_eq!(
            driver(json!({"imagePullSecrets": ["own", "own"]}))
                .pod
                .pull_secrets,
            ["own"]
        );
    }

    #[test]
    fn a_missing_image_part_is_named() {
        for field in ["repository", "image", "version"] {
            let mut spec = json!({"ofedDriver": {"repository": "r", "image": "i", "version": "v"}});
            spec["global"] = json!({"image": "never inherited"});
            spec["ofedDriver"][field] = Value::Null;
            let message = from_spec(spec).err().unwrap();
            assert!(
                message.contains(&format!("spec.ofedDriver.{field}")),
                "{message}"
            );
        }
    }

    #[test]
    fn default_variables_are_appended_unless_given_and_a_repeat_replaces() {
        let env = json!([
            {"name": "A", "value": "1"}, {"name": "CREATE_IFNAMES_UDEV", "value": "false"}, {"name": "A", "value": "2"},
        ]);
        let expected = json!([
            {"name": "CREATE_IFNAMES_UDEV", "value": "false"},
            {"name": "A", "value": "2"},
            {"name": "NVIDIA_NIC_DRIVERS_INVENTORY_PATH", "value": "/mnt/drivers-inventory"},
        ]);
        assert_eq!(json!(driver(json!({"env": env})).env), expected);
    }

    #[test]
    fn probe_values_under_one_get_their_defaults() {
        let given = json!({"initialDelaySeconds": 0, "periodSeconds": 1, "failureThreshold": -1});
        assert_eq!(
            json!(driver(json!({"startupProbe": given})).startup_probe),
            json!({"initialDelaySeconds": 30, "periodSeconds": 1, "failureThreshold": 120, "timeoutSeconds": 10})
        );
    }
}
