//! The kinds in `data`, and the objects that their templates stand for.
//!
//! A key that ends in `?` is there at times, and one that ends in `!` rarely. `{any: [..], rare: [..]}` is
//! one of its values, `{some: [..]}` is a list of some of them, and `{use: name}` is a shared part.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use fastrand::Rng;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

pub static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| load("kinds"));
static PARTS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| load("parts"));

pub fn load<T: DeserializeOwned>(name: &str) -> T {
    let path = format!(
        "{}/tests/fake/differential/data/{name}.yaml",
        env!("CARGO_MANIFEST_DIR")
    );
    serde_saphyr::from_str(&std::fs::read_to_string(&path).expect(&path)).expect(&path)
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Kind {
    pub api_version: String,
    pub kind: String,
    pub cluster_scoped: bool,
    /// Besides `status`, which a kind has if it has a template for it.
    pub subresources: Vec<String>,
    pub field_selectors: Vec<String>,
    /// The kinds that share its sequences, as `apiVersion kind`.
    pub with: Vec<String>,
    pub body: Value,
    /// A valid object, if the usual choices of `body` do not make one.
    pub plain: Option<Value>,
    pub status: Value,
}

impl Kind {
    pub fn named(name: &str) -> &'static Kind {
        KINDS
            .iter()
            .find(|it| format!("{} {}", it.api_version, it.kind) == name)
            .expect(name)
    }

    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.api_version == "v1" {
            "api"
        } else {
            "apis"
        };
        // The real server writes Events about Services, which must not be among those of a sequence.
        let suffix = if self.kind == "Service" {
            "-services"
        } else {
            ""
        };
        let scope = if self.cluster_scoped {
            String::new()
        } else {
            format!("/namespaces/{namespace}{suffix}")
        };
        format!(
            "/{root}/{}{scope}/{}s",
            self.api_version,
            self.kind.to_lowercase()
        )
    }
}

pub fn part(name: &str) -> &'static Value {
    PARTS.get(name).expect(name)
}

/// Most choices follow `base`, so that two objects from one base differ in a few places, as two versions of
/// an object do.
pub struct Expander<'a> {
    pub random: &'a mut Rng,
    pub base: u64,
    /// The chance that a choice leaves the base.
    pub drift: f64,
    /// The chance of each rare choice.
    pub rarity: f64,
}

impl Expander<'_> {
    fn choices(&mut self, path: &str) -> Rng {
        let mut hasher = DefaultHasher::new();
        (self.base, path).hash(&mut hasher);
        if self.random.f64() < self.drift {
            self.random.fork()
        } else {
            Rng::with_seed(hasher.finish())
        }
    }

    pub fn expand(&mut self, template: &Value, path: &str) -> Value {
        if let Some(name) = template["use"].as_str() {
            return self.expand(part(name), path);
        }
        if let Some(usual) = template["any"].as_array() {
            let chosen = match template["rare"].as_array() {
                Some(rare) if self.random.f64() < self.rarity => self.random.choice(rare),
                _ => self.choices(&format!("{path}|")).choice(usual),
            };
            return self.expand(chosen.expect("a choice"), &format!("{path}|"));
        }
        if let Some(all) = template["some"].as_array() {
            let mut choices = self.choices(&format!("{path}*"));
            let mut chosen: Vec<_> = (0..all.len()).filter(|_| choices.u8(..3) > 0).collect();
            choices.shuffle(&mut chosen);
            if self.random.f64() < self.rarity {
                chosen.extend(chosen.first().copied());
            }
            return chosen
                .into_iter()
                .map(|index| self.expand(&all[index], &format!("{path}/{index}")))
                .collect();
        }
        match template {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, it)| self.expand(it, &format!("{path}/{index}")))
                .collect(),
            Value::Object(fields) => {
                let mut object = Map::new();
                for (key, field) in fields {
                    let path = format!("{path}/{key}");
                    let is_present = match key.chars().last() {
                        Some('?') => self.choices(&path).u8(..5) < 2,
                        Some('!') => self.random.f64() < self.rarity,
                        _ => true,
                    };
                    if is_present {
                        object.insert(
                            key.trim_end_matches(['?', '!']).into(),
                            self.expand(field, &path),
                        );
                    }
                }
                object.into()
            }
            plain => plain.clone(),
        }
    }
}

pub fn plain_object(kind: &Kind, name: &str) -> Value {
    let mut object = Expander {
        random: &mut Rng::with_seed(0),
        base: 0,
        drift: 0.0,
        rarity: 0.0,
    }
    .expand(kind.plain.as_ref().unwrap_or(&kind.body), "");
    object["apiVersion"] = kind.api_version.as_str().into();
    object["kind"] = kind.kind.as_str().into();
    object["metadata"] = json!({ "name": name, "labels": { "case": "yes", "tier": "a" } });
    object
}
