//! Makes a sequence of requests from a seed.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    case::{Case, DOOMED, Mode, NAMESPACE, Step},
    patches::{add_directives, json_patch, spoil, thin},
    template::{Expander, KINDS, Kind, part, plain_object},
};

const MANAGERS: [&str; 3] = ["alice", "bob", "kubectl"];
const DEFINITION: &str = "apiextensions.k8s.io/v1 CustomResourceDefinition";

impl Case {
    pub fn new(mode: Mode, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (kinds, length) = match mode {
            Mode::Definitions => (vec![Kind::named(DEFINITION)], 10),
            Mode::Garbage => (
                [
                    "v1 ConfigMap",
                    "example.com/v1 Blob",
                    "batch/v1 Job",
                    "v1 Pod",
                    "v1 PersistentVolumeClaim",
                    "example.com/v1 Gadget",
                ]
                .map(Kind::named)
                .into(),
                20,
            ),
            Mode::Requests => {
                // The last kind is the definition.
                let kind = &KINDS[seed as usize % (KINDS.len() - 1)];
                (
                    kind.with
                        .iter()
                        .map(|it| Kind::named(it))
                        .fold(vec![kind], |all, it| [all, vec![it]].concat()),
                    50,
                )
            }
        };
        // The real server waits five seconds before it empties a namespace, so few sequences delete one.
        let namespace = if mode == Mode::Garbage && seed.is_multiple_of(16) {
            DOOMED
        } else {
            NAMESPACE
        };
        let mut generator = Generator {
            base: random.u64(..),
            random,
            mode,
            namespace,
            kinds: &kinds,
            present: BTreeSet::new(),
        };
        let mut steps: Vec<_> = (0..length).map(|index| generator.step(index)).collect();
        if namespace == DOOMED {
            steps.insert(
                0,
                Step::new(
                    "POST",
                    "/api/v1/namespaces",
                    json!({ "metadata": { "name": DOOMED } }),
                ),
            );
            steps.push(Step::new(
                "DELETE",
                format!("/api/v1/namespaces/{DOOMED}"),
                Value::Null,
            ));
        }
        Self {
            watches_selector: generator.one_in(3),
            mode,
            kinds,
            steps,
        }
    }
}

struct Generator<'a> {
    random: Rng,
    base: u64,
    mode: Mode,
    namespace: &'static str,
    kinds: &'a [&'static Kind],
    /// The objects that probably exist.
    present: BTreeSet<String>,
}

impl Generator<'_> {
    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.u8(..choices.len() as u8) as usize]
    }

    fn expand(&mut self, template: &Value, id: &str) -> Value {
        let (drift, rarity) = (
            self.pick(&[0.0, 0.05, 0.2, 0.5]),
            self.pick(&[0.0, 0.0, 0.01, 0.08]),
        );
        let value = Expander {
            random: &mut self.random,
            base: self.base,
            drift,
            rarity,
        }
        .expand(template, id);
        let name = id.split_once('/').map_or("", |(_, name)| name);
        let text = value
            .to_string()
            .replace("$self", id)
            .replace("$name", name)
            .replace("$plural", name.trim_end_matches(".test.example.com"));
        serde_json::from_str(&text).expect("JSON")
    }

    fn object(&mut self, kind: &Kind, name: &str, has_status: bool) -> Value {
        let id = format!("{}/{name}", kind.kind);
        let mut object = self.expand(&kind.body, &id);
        if !kind.status.is_null() && (has_status || self.one_in(6)) {
            object["status"] = self.expand(&kind.status, &id);
        }
        object["apiVersion"] = kind.api_version.as_str().into();
        object["kind"] = kind.kind.as_str().into();
        object["metadata"] = self.expand(part("metadata"), &id);
        if self.one_in(12) {
            spoil(&mut object, &mut self.random);
        }
        object
    }

    fn step(&mut self, index: usize) -> Step {
        if self.mode == Mode::Garbage {
            return self.garbage_step();
        }
        let kind = if self.one_in(3) {
            self.pick(self.kinds)
        } else {
            self.kinds[0]
        };
        let name = match self.mode {
            Mode::Definitions => self.pick(&[
                "x-as.test.example.com",
                "x-as.test.example.com",
                "x-bs.test.example.com",
            ]),
            _ => self.pick(&["x-a", "x-a", "x-a", "x-b", "x-c"]),
        };
        let namespace = if self.one_in(100) {
            "absent"
        } else {
            self.namespace
        };
        let (collection, id) = (kind.collection(namespace), format!("{}/{name}", kind.kind));
        let path = format!("{collection}/{name}");
        let choice = if !self.present.contains(&id) && !self.one_in(5) {
            self.random.u8(..12)
        } else {
            self.random.u8(..100)
        };
        let mut step = match choice {
            0..6 => {
                let mut object = self.object(kind, name, false);
                if self.mode == Mode::Requests && self.one_in(8) {
                    object["metadata"]["name"] = Value::Null;
                    object["metadata"]["generateName"] = format!("x-made{index:02}-").into();
                } else {
                    self.present.insert(id);
                }
                Step::new("POST", collection + &self.options(false), object)
            }
            6..12 => {
                self.present.insert(id);
                Step::new(
                    "APPLY",
                    path + &self.options(true),
                    self.object(kind, name, false),
                )
            }
            12..60 => self.write(kind, name, path, false),
            60..74 if !kind.status.is_null() => self.write(kind, name, path + "/status", true),
            74..84 if !kind.subresources.is_empty() => self.subresource(kind, name, &path, &id),
            60..84 => self.write(kind, name, path, false),
            84..86 => Step::new("GET", path, Value::Null),
            86..92 => Step::new("PAGES", collection + &self.selectors(kind), Value::Null),
            92 if kind.kind != "Namespace" => {
                Step::new("DELETE", collection + &self.selectors(kind), Value::Null)
            }
            93 if self.mode == Mode::Requests => Step::new(
                "POST",
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                self.expand(part("review"), ""),
            ),
            _ => {
                self.present.remove(&id);
                Step::new("DELETE", path, self.expand(part("deleteOptions"), &id))
            }
        };
        step.wants_metadata = self.one_in(25)
            && !["/scale", "/token", "/eviction", "/binding", "reviews"]
                .iter()
                .any(|it| step.path.contains(it));
        step.is_limited = self.one_in(25);
        step
    }

    fn options(&mut self, is_apply: bool) -> String {
        let mut options = vec![format!("fieldManager={}", self.pick(&MANAGERS))];
        if self.one_in(if is_apply { 80 } else { 6 }) {
            options.clear();
        }
        let rare = ["dryRun=Some", "fieldValidation=Maybe", "force=false"];
        let others = [
            (if is_apply { 2 } else { 250 }, "force=true"),
            (15, "dryRun=All"),
            (12, "fieldValidation=Strict"),
            (25, "fieldValidation=Ignore"),
            (100, self.pick(&rare)),
        ];
        options.extend(
            others
                .into_iter()
                .filter(|(count, _)| self.one_in(*count))
                .map(|(_, option)| option.to_owned()),
        );
        format!("?{}", options.join("&"))
    }

    fn write(&mut self, kind: &Kind, name: &str, path: String, has_status: bool) -> Step {
        let object = self.object(kind, name, has_status);
        self.send_as_any_write(path, object)
    }

    fn send_as_any_write(&mut self, path: String, mut object: Value) -> Step {
        let method = self.pick(&[
            "APPLY",
            "APPLY",
            "APPLY",
            "APPLY",
            "PUT",
            "EDIT",
            "MERGE",
            "MERGE",
            "STRATEGIC",
            "STRATEGIC",
            "JSON",
        ]);
        match method {
            "APPLY" if self.one_in(3) => thin(&mut object, false, &mut self.random),
            "EDIT" | "MERGE" | "STRATEGIC" => thin(&mut object, true, &mut self.random),
            "JSON" => object = json_patch(&object, &mut self.random),
            _ => {}
        }
        if method == "STRATEGIC" {
            add_directives(&mut object, &mut self.random);
        }
        Step::new(method, path + &self.options(method == "APPLY"), object)
    }

    fn subresource(&mut self, kind: &Kind, name: &str, path: &str, id: &str) -> Step {
        let subresource = self
            .random
            .choice(&kind.subresources)
            .expect("a subresource");
        let path = format!("{path}/{subresource}");
        match subresource.as_str() {
            "scale" if self.one_in(5) => Step::new("GET", path, Value::Null),
            "scale" => {
                let scale = self.expand(part("scale"), id);
                self.send_as_any_write(path, scale)
            }
            "finalize" => Step::new(
                "EDIT",
                path + &self.options(false),
                self.object(kind, name, false),
            ),
            other => Step::new(
                "POST",
                path + &self.options(false),
                self.expand(part(other), id),
            ),
        }
    }

    fn selectors(&mut self, kind: &Kind) -> String {
        const LABELS: [&str; 9] = [
            "tier=a",
            "tier!=a",
            "tier",
            "!tier",
            "tier in (a, b)",
            "tier notin (b)",
            "rank>1",
            "tier==b,rank",
            "tier=?",
        ];
        let mut query = form_urlencoded::Serializer::new(String::new());
        // The real server has objects of its own without a namespace.
        let mut labels: Vec<_> = kind.cluster_scoped.then_some("case").into_iter().collect();
        if self.one_in(2) {
            labels.push(self.pick(&LABELS));
        }
        query.append_pair("labelSelector", &labels.join(","));
        if self.one_in(2) {
            let common = [
                "metadata.name=x-a",
                "metadata.name!=x-a",
                "metadata.namespace=test",
                "metadata.uid=a",
            ];
            let all: Vec<_> = kind
                .field_selectors
                .iter()
                .map(String::as_str)
                .chain(common)
                .collect();
            query.append_pair("fieldSelector", self.pick(&all));
        }
        let others = [
            "",
            "",
            "&limit=1",
            "&limit=2",
            "&limit=500",
            "&resourceVersionMatch=Exact",
            "&sendInitialEvents=true",
        ];
        format!("?{}{}", query.finish(), self.pick(&others))
    }

    /// Owners come after their dependents in the list of kinds, since the outcome of a cycle is a race.
    fn garbage_step(&mut self) -> Step {
        let place = self.random.u8(..self.kinds.len() as u8) as usize;
        let (kind, name) = (self.kinds[place], "x-a");
        let (collection, id) = (
            kind.collection(self.namespace),
            format!("{}/{name}", kind.kind),
        );
        let later = self
            .kinds
            .iter()
            .rev()
            .take_while(|it| it.kind != kind.kind)
            .filter(|it| self.present.contains(&format!("{}/{name}", it.kind)));
        let reference = |it: &&Kind| {
            let uid = format!("$uid:{}/{name}", it.kind);
            json!({ "apiVersion": it.api_version, "kind": it.kind, "name": name, "uid": uid })
        };
        let mut owners: Vec<_> = later.map(reference).collect();
        owners.retain_mut(|owner| {
            owner["blockOwnerDeletion"] = self.random.bool().into();
            self.random.bool()
        });
        let finalizers: &[&str] = if self.one_in(4) {
            &["example.com/a"]
        } else {
            &[]
        };
        if self.present.insert(id.clone()) {
            let mut object = plain_object(kind, name);
            object["metadata"]["ownerReferences"] = owners.into();
            object["metadata"]["finalizers"] = json!(finalizers);
            return Step::new("POST", collection, object);
        }
        let path = format!("{collection}/{name}");
        match self.random.u8(..6) {
            0 => Step::new(
                "MERGE",
                path,
                json!({ "metadata": { "ownerReferences": owners } }),
            ),
            1 | 2 => Step::new("MERGE", path, json!({ "metadata": { "finalizers": null } })),
            _ => {
                self.present.remove(&id);
                Step::new(
                    "DELETE",
                    path,
                    json!({ "propagationPolicy": self.pick(&[None, Some("Background"), Some("Foreground"), Some("Foreground"), Some("Orphan")]) }),
                )
            }
        }
    }
}
