//! Finds what a policy asks for and this controller does not build.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    component::{DRIVER, RDMA_PLUGIN, SRIOV_PLUGIN},
    policy::Spec,
};

/// `written` is the spec as it is stored, and `understood` what came of decoding it.
pub fn unsupported_fields(written: &Value, understood: &Spec) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    compare(written, &json!(understood), "spec", &mut found);

    // Its other fields only say how these two work, and network-operator's CRD fills them in by default.
    let upgrades = &written[DRIVER.field]["upgradePolicy"];
    if upgrades["autoUpgrade"] != true && upgrades["safeLoad"] != true {
        found.remove("spec.ofedDriver.upgradePolicy");
    }
    for component in [DRIVER, RDMA_PLUGIN, SRIOV_PLUGIN] {
        for resources in written[component.field]["containerResources"]
            .as_array()
            .into_iter()
            .flatten()
        {
            if resources["name"] != component.container {
                found.insert(format!(
                    "spec.{}.containerResources for {}",
                    component.field, resources["name"]
                ));
            }
        }
    }
    found
}

fn compare(written: &Value, understood: &Value, path: &str, found: &mut BTreeSet<String>) {
    match (written, understood) {
        (Value::Object(written), Value::Object(understood)) => {
            for (name, value) in written {
                let path = format!("{path}.{name}");
                if let Some(understood) = understood.get(name) {
                    compare(value, understood, &path, found);
                } else if !value.is_null() && *value != json!([]) {
                    found.insert(path);
                }
            }
        }
        (Value::Array(written), Value::Array(understood)) => {
            for (position, (written, understood)) in written.iter().zip(understood).enumerate() {
                compare(written, understood, &format!("{path}[{position}]"), found);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[test]
    fn a_field_is_found_at_any_depth_also_within_the_types_of_kubernetes() {
        let written = json!({
            "tolerations": [{"key": "a"}, {"key": "b", "efect": "NoSchedule"}],
            "global": {"image": "never inherited", "version": "1"},
            "ofedDriver": {"upgradePolicy": {"safeLoad": true}, "env": [{"name": "A", "value": ""}]},
            "sriovDevicePlugin": {"useCDI": true, "useCdi": false},
            "nvIpam": null,
        });
        assert_eq!(
            Vec::from_iter(unsupported_fields(
                &written,
                &Spec::deserialize(&written).unwrap()
            )),
            [
                "spec.global.image",
                "spec.ofedDriver.upgradePolicy",
                "spec.sriovDevicePlugin.useCDI",
                "spec.tolerations[1].efect"
            ]
        );
    }
}
