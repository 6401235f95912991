//! Sets of paths in an object, in the notation of `fieldsV1`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::json::Json;

/// A tree whose edges are path elements: `f:name`, `k:{"name":"a"}` or `v:"a"`. No child is empty.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct FieldSet {
    /// Whether the path to this node is in the set.
    pub is_member: bool,
    pub children: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub fn member() -> Self {
        Self {
            is_member: true,
            children: BTreeMap::new(),
        }
    }

    /// The set of some paths of fields, such as `spec.replicas`.
    pub fn of(paths: &[&str]) -> Self {
        let mut set = Self::default();
        for path in paths {
            let node = path.split('.').fold(&mut set, |node, name| {
                node.children.entry(format!("f:{name}")).or_default()
            });
            node.is_member = true;
        }
        set
    }

    pub fn is_empty(&self) -> bool {
        !self.is_member && self.children.is_empty()
    }

    /// Adds the paths of `child` below an element, which is made only if there are any.
    pub fn attach(&mut self, element: impl FnOnce() -> String, child: FieldSet) {
        if !child.is_empty() {
            self.children.entry(element()).or_default().add(child);
        }
    }

    pub fn add(&mut self, other: FieldSet) {
        self.is_member |= other.is_member;
        if self.children.is_empty() {
            self.children = other.children;
            return;
        }
        for (element, child) in other.children {
            self.children.entry(element).or_default().add(child);
        }
    }

    pub fn subtract(&mut self, other: &FieldSet) {
        self.remove(other, false);
    }

    /// Also removes everything below a path of `other`.
    pub fn subtract_trees(&mut self, other: &FieldSet) {
        self.remove(other, true);
    }

    fn remove(&mut self, other: &FieldSet, with_children: bool) {
        self.is_member &= !other.is_member;
        if with_children && other.is_member {
            self.children.clear();
        } else if !other.children.is_empty() {
            self.children.retain(|element, child| {
                if let Some(other) = other.children.get(element) {
                    child.remove(other, with_children);
                }
                !child.is_empty()
            });
        }
    }

    pub fn intersection(&self, other: &FieldSet) -> FieldSet {
        let mut shared = Self {
            is_member: self.is_member && other.is_member,
            ..Self::default()
        };
        for (element, child) in &self.children {
            if let Some(other) = other.children.get(element) {
                shared.attach(|| element.clone(), child.intersection(other));
            }
        }
        shared
    }

    /// `None` if the value is not a valid `fieldsV1`.
    pub fn from_value(value: &Value) -> Option<Self> {
        let mut set = Self::default();
        for (element, child) in value.as_object()? {
            if element == "." {
                set.is_member = true;
            } else if element.as_bytes().get(1) == Some(&b':') {
                let mut child = Self::from_value(child)?;
                child.is_member |= child.children.is_empty();
                set.children.insert(element.clone(), child);
            } else {
                return None;
            }
        }
        Some(set)
    }

    pub fn into_value(self) -> Value {
        let mut map = Map::new();
        if self.is_member && !self.children.is_empty() {
            map.insert(".".into(), Map::new().into());
        }
        map.extend(
            self.children
                .into_iter()
                .map(|(element, child)| (element, child.into_value())),
        );
        map.into()
    }

    /// The paths as a conflict names them, such as `.spec.containers[name="a"].image`.
    pub fn paths(&self) -> Vec<String> {
        let members = self.children.iter().filter(|(_, child)| child.is_member);
        let mut paths: Vec<_> = members.map(|(element, _)| show(element)).collect();
        for (element, child) in &self.children {
            paths.extend(child.paths().iter().map(|rest| show(element) + rest));
        }
        paths
    }
}

pub(super) fn show(element: &str) -> String {
    match element.split_once(':') {
        Some(("k", keys)) => {
            let keys: Value = serde_json::from_str(keys).unwrap_or_default();
            let pairs: Vec<_> = keys
                .entries()
                .map(|(key, value)| format!("{key}={value}"))
                .collect();
            format!("[{}]", pairs.join(","))
        }
        Some(("v", value)) => format!("[={value}]"),
        Some(("f", name)) => format!(".{name}"),
        _ => format!("[{element}]"),
    }
}
