//! Applying an OverridePolicy to the copy for one member.

use serde_json::{Value, json};

use super::image;
use crate::api::{
    Strings, items,
    override_policy::{
        Entries, Image, ListOperator, Operator, OverridePolicy, Overriders, Patch, PatchOperator,
        Variables, Words,
    },
};

/// `pod_spec` points to the spec of the object's pods, if it has any.
pub fn apply(
    object: &mut Value,
    policy: &OverridePolicy,
    pod_spec: Option<&str>,
    member: &str,
    labels: &Strings,
) -> Result<(), String> {
    let mut copy = Copy { object, pod_spec };
    copy.each(
        "spec.overrideRules",
        &policy.override_rules,
        |copy, rule| match rule.target_clusters.matches(member, labels) {
            true => copy.change(&rule.overriders),
            false => Ok(()),
        },
    )
}

struct Copy<'a> {
    object: &'a mut Value,
    pod_spec: Option<&'a str>,
}

type Changed = Result<(), String>;

impl Copy<'_> {
    fn each<T>(
        &mut self,
        field: &str,
        list: &[T],
        change: impl Fn(&mut Self, &T) -> Changed,
    ) -> Changed {
        let mut numbered = list.iter().enumerate();
        numbered.try_for_each(|(position, item)| {
            change(self, item).map_err(|problem| format!("{field}[{position}]: {problem}"))
        })
    }

    fn change(&mut self, overriders: &Overriders) -> Changed {
        self.each("image", &overriders.image, Self::image)?;
        self.each("command", &overriders.command, |copy, words| {
            copy.words("command", words)
        })?;
        self.each("args", &overriders.args, |copy, words| {
            copy.words("args", words)
        })?;
        self.each("envs", &overriders.envs, Self::variables)?;
        self.each("annotations", &overriders.annotations, |copy, entries| {
            copy.entries("annotations", entries)
        })?;
        self.each("labels", &overriders.labels, |copy, entries| {
            copy.entries("labels", entries)
        })?;
        self.each("jsonpatch", &overriders.jsonpatch, Self::patch)
    }

    /// Those with one of these names, or all. One policy may serve several workloads and what they use, so it is no
    /// mistake if there are none.
    fn containers(&mut self, names: &[String]) -> impl Iterator<Item = &mut Value> {
        let pod = self
            .pod_spec
            .and_then(|pointer| self.object.pointer_mut(pointer)?.as_object_mut());
        let lists = pod
            .into_iter()
            .flatten()
            .filter(|(key, _)| ["containers", "initContainers"].contains(&key.as_str()));
        let all = lists
            .filter_map(|(_, list)| list.as_array_mut())
            .flatten()
            .filter(|it| it.is_object());
        all.filter(move |container| {
            names.is_empty() || names.iter().any(|name| container["name"] == *name)
        })
    }

    fn image(&mut self, overrider: &Image) -> Changed {
        let change = |field: Option<&mut Value>| match field {
            Some(Value::String(name)) => {
                image::change(name, &overrider.operations).map(|changed| *name = changed)
            }
            _ => Err(format!("there is no image at {:?}", overrider.image_path)),
        };
        if !overrider.image_path.is_empty() {
            return change(self.object.pointer_mut(&overrider.image_path));
        }
        self.containers(&overrider.container_names)
            .try_for_each(|container| change(container.get_mut("image")))
    }

    fn words(
        &mut self,
        field: &str,
        Words {
            container_name,
            operator,
            value,
        }: &Words,
    ) -> Changed {
        for container in self.containers(std::slice::from_ref(container_name)) {
            let (mut words, given) = (
                items(&container[field]).to_vec(),
                value.iter().map(|word| json!(word)),
            );
            match operator {
                ListOperator::Overwrite => words = given.collect(),
                ListOperator::Append => words.extend(given),
                ListOperator::Delete => {
                    words.retain(|word| value.iter().all(|unwanted| word != unwanted))
                }
            }
            set_list(container, field, words);
        }
        Ok(())
    }

    fn variables(
        &mut self,
        Variables {
            container_name,
            operator,
            value,
        }: &Variables,
    ) -> Changed {
        for container in self.containers(std::slice::from_ref(container_name)) {
            let mut all = items(&container["env"]).to_vec();
            for variable in value {
                let name = &variable["name"];
                match (
                    operator,
                    all.iter().position(|known| known["name"] == *name),
                ) {
                    (Operator::Delete, _) => all.retain(|known| known["name"] != *name),
                    (Operator::AddIfAbsent, Some(_)) => {
                        return Err(format!("addIfAbsent: {name} is already set"));
                    }
                    (Operator::Overwrite, Some(position)) => all[position] = variable.clone(),
                    (_, None) => all.push(variable.clone()),
                }
            }
            set_list(container, "env", all);
        }
        Ok(())
    }

    fn entries(&mut self, field: &str, Entries { operator, value }: &Entries) -> Changed {
        let mut all = self.object["metadata"][field]
            .as_object()
            .cloned()
            .unwrap_or_default();
        for (key, text) in value {
            match operator {
                Operator::AddIfAbsent if all.contains_key(key) => {
                    return Err(format!("addIfAbsent: {key:?} is already set"));
                }
                Operator::Delete => all.remove(key),
                Operator::AddIfAbsent | Operator::Overwrite => all.insert(key.clone(), json!(text)),
            };
        }
        self.object["metadata"][field] = all.into();
        Ok(())
    }

    fn patch(
        &mut self,
        Patch {
            operator,
            path,
            value,
        }: &Patch,
    ) -> Changed {
        let operation =
            serde_json::from_value(json!({"op": operator, "path": path, "value": value}));
        let operation = operation.map_err(|_| format!("{path} is no JSON pointer"))?;
        json_patch::patch(self.object, &[operation]).map_err(|_| match operator {
            PatchOperator::Test => format!("the test of {path} failed"),
            PatchOperator::Add => format!("there is no place for {path}"),
            PatchOperator::Replace | PatchOperator::Remove => format!("there is no {path}"),
        })
    }
}

/// The server stores no empty list, so one in an apply would never seem to be there.
fn set_list(container: &mut Value, field: &str, list: Vec<Value>) {
    match container.as_object_mut() {
        Some(fields) if list.is_empty() => drop(fields.remove(field)),
        _ => container[field] = list.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Checked;

    fn pod() -> Value {
        let app = json!({"name": "app", "image": "ealen/echo-server@sha256:b1", "args": ["-v", "a", "-v"], "env": [{"name": "A", "value": "1"}]});
        json!({
            "metadata": {"labels": {"abc": "xxx"}},
            "spec": {"initContainers": [{"name": "init", "image": "localhost:5000/init:1"}], "containers": [app]},
        })
    }

    fn under(rules: Value) -> Result<Value, String> {
        let (policy, mut object) = (
            Checked::<OverridePolicy>::new(json!({"overrideRules": rules})).content?,
            pod(),
        );
        let labels = Strings::from([("gpus".into(), "8".into())]);
        apply(&mut object, &policy, Some("/spec"), "eu", &labels).map(|()| object)
    }

    fn with(overriders: Value) -> Result<Value, String> {
        under(json!([{"overriders": overriders}]))
    }

    #[test]
    fn the_parts_of_an_image_change_one_by_one() {
        let operation = |part, operator, value| json!({"imageComponent": part, "operator": operator, "value": value});
        let operations = [
            operation("Registry", "addIfAbsent", "temp.io"),
            operation("Tag", "addIfAbsent", "0.5"),
        ];
        let changed =
            with(json!({"image": [{"containerNames": ["app"], "operations": operations}]}))
                .unwrap();
        assert_eq!(
            changed["spec"]["containers"][0]["image"],
            "temp.io/ealen/echo-server:0.5@sha256:b1"
        );
        let error = with(json!({"image": [{"operations": operations}]})).unwrap_err();
        assert_eq!(
            error,
            "spec.overrideRules[0]: image[0]: addIfAbsent: the image already has a Registry"
        );
        let operations = [
            operation("Registry", "delete", ""),
            operation("Repository", "overwrite", "a/b"),
        ];
        let changed = with(
            json!({"image": [{"imagePath": "/spec/initContainers/0/image", "operations": operations}]}),
        );
        assert_eq!(
            changed.unwrap()["spec"]["initContainers"][0]["image"],
            "a/b:1"
        );
    }

    #[test]
    fn overwrite_sets_what_is_absent_and_add_if_absent_refuses_what_is_there() {
        let labels = |operator, key: &str| {
            with(json!({"labels": [{"operator": operator, "value": {key: "xxx"}}]}))
        };
        for operator in ["addIfAbsent", "overwrite"] {
            assert_eq!(
                labels(operator, "def").unwrap()["metadata"]["labels"],
                json!({"abc": "xxx", "def": "xxx"})
            );
        }
        assert!(
            labels("addIfAbsent", "abc")
                .unwrap_err()
                .contains("\"abc\" is already set")
        );
        assert_eq!(
            labels("delete", "abc").unwrap()["metadata"]["labels"],
            json!({})
        );
        let variables = json!([{"name": "B", "value": "2"}, {"name": "A", "value": "3"}]);
        let changed =
            with(json!({"envs": [{"containerName": "app", "value": variables}]})).unwrap();
        assert_eq!(
            changed["spec"]["containers"][0]["env"],
            json!([variables[1], variables[0]])
        );
    }

    #[test]
    fn matching_rules_apply_in_order() {
        let rule = |targets, operator, word| json!({"targetClusters": targets, "overriders": {"args": [{"containerName": "app", "operator": operator, "value": [word]}]}});
        let large = json!({"clusterAffinity": [{"matchExpressions": [{"key": "gpus", "operator": "Gt", "values": ["4"]}]}]});
        let rules = [
            rule(json!({}), "delete", "-v"),
            rule(json!({"clusters": ["us"]}), "append", "us"),
            rule(
                json!({"clusters": ["eu"], "clusterSelector": {"gpus": "0"}}),
                "append",
                "none",
            ),
            rule(large, "append", "large"),
        ];
        assert_eq!(
            under(json!(rules)).unwrap()["spec"]["containers"][0]["args"],
            json!(["a", "large"])
        );
    }

    #[test]
    fn a_bad_patch_is_named_and_quotes_no_value() {
        let patch = |operator, path| {
            with(json!({"jsonpatch": [{"operator": operator, "path": path, "value": "hidden"}]}))
        };
        assert_eq!(
            patch("add", "/spec/hostname").unwrap()["spec"]["hostname"],
            "hidden"
        );
        for (operator, path, problem) in [
            ("replace", "/spec/hostname", "there is no /spec/hostname"),
            (
                "test",
                "/metadata/labels/abc",
                "the test of /metadata/labels/abc failed",
            ),
            (
                "replace",
                "/metadata/name",
                "may not change which object it is",
            ),
            ("replace", "spec.hostname", "is no JSON pointer"),
            ("move", "/spec", "unknown variant `move`"),
        ] {
            let error = patch(operator, path).unwrap_err();
            assert!(
                error.contains(problem) && !error.contains("hidden"),
                "{error}"
            );
        }
    }

    #[test]
    fn an_image_keeps_the_parts_that_are_not_named() {
        let mut random = fastrand::Rng::with_seed(20);
        let choices = [
            ["", "a.io/", "localhost/", "b:5000/"],
            ["app", "team/app", "a/b/c", "a_b"],
            ["", ":1", ":v1.2", ":latest"],
            ["", "", "@sha256:ab", "@a:b"],
        ];
        for _ in 0..500 {
            let [before, other] =
                [(); 2].map(|()| choices.map(|options| options[random.usize(..4)]));
            let (at, mut after) = (random.usize(..4), before);
            after[at] = other[at];
            let (component, value) = (
                ["Registry", "Repository", "Tag", "Digest"][at],
                other[at].trim_matches([':', '@', '/']),
            );
            let operator = if value.is_empty() {
                "delete"
            } else {
                "overwrite"
            };
            let operation = serde_json::from_value(
                json!({"imageComponent": component, "operator": operator, "value": value}),
            );
            assert_eq!(
                image::change(&before.concat(), &[operation.unwrap()]).unwrap(),
                after.concat()
            );
        }
    }
}
