//! Label sets. One that many objects carry is kept once. So is a list of keys, and the rest is in the record.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::util::{digest::digest, room::prune};

/// How many of the sets that were seen only once are remembered.
const SIGHTINGS: usize = 2048;

/// Each key and each value is followed by a NUL, which no label can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LabelSet<'a> {
    keys: &'a str,
    values: &'a str,
}

impl<'a> LabelSet<'a> {
    /// Joins the parts of [`KeptLabels`]. It returns `None` if they were not a map of strings.
    pub(super) fn new(shared: Option<&'a SharedLabels>, own: &'a str) -> Option<Self> {
        if let Some(SharedLabels { keys, values }) = shared {
            return Some(Self {
                keys,
                values: values.as_deref().unwrap_or(own),
            });
        }
        let parts = || own.split_inclusive('\0');
        let (keys, values) = own.split_at(parts().take(parts().count() / 2).map(str::len).sum());
        (own != MALFORMED).then_some(Self { keys, values })
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.keys
            .split_terminator('\0')
            .zip(self.values.split_terminator('\0'))
    }

    pub fn get(self, key: &str) -> Option<&'a str> {
        self.iter()
            .find_map(|(candidate, value)| (candidate == key).then_some(value))
    }
}

/// What several objects have in common: the keys, and perhaps the values too.
pub(super) struct SharedLabels {
    keys: Box<str>,
    values: Option<Box<str>>,
}

/// The labels of one object.
pub(super) struct KeptLabels {
    pub shared: Option<Arc<SharedLabels>>,
    /// What is not shared: nothing, the values, or the keys and then the values.
    pub own: String,
}

/// No label set reads like this, since each key has a value.
const MALFORMED: &str = "\0";

#[derive(Default)]
pub(super) struct LabelSets(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By the digest of their JSON, or of their keys if they have no values.
    shared: HashMap<u64, Weak<SharedLabels>>,
    /// Some bits of recent digests, filed by other bits, each with some that stand for its object. A mix-up only
    /// shares a set too early or too late.
    sightings: Vec<(u16, u32)>,
}

impl Known {
    fn find(&self, id: u64) -> Option<Arc<SharedLabels>> {
        self.shared.get(&id)?.upgrade()
    }

    fn share(&mut self, id: u64, keys: &str, values: Option<&str>) -> Arc<SharedLabels> {
        let shared = Arc::new(SharedLabels {
            keys: keys.into(),
            values: values.map(Box::from),
        });
        self.shared.insert(id, Arc::downgrade(&shared));
        shared
    }

    fn was_seen_on_another(&mut self, id: u64, object: u32) -> bool {
        self.sightings.resize(SIGHTINGS, (0, 0));
        let mark = (id >> 48) as u16;
        let last = std::mem::replace(&mut self.sightings[id as usize % SIGHTINGS], (mark, object));
        last.0 == mark && last.1 != object
    }
}

impl LabelSets {
    /// Sharing costs about 100 bytes, so a set is shared only once a second object has it. That is known by its
    /// cluster's client and its path.
    pub fn keep(&self, json: &[u8], object: (u64, &str)) -> KeptLabels {
        let kept = |shared, own| KeptLabels { shared, own };
        // Sets have even ids and lists of keys odd ones, so that neither takes the place of the other's sighting.
        let (id, object) = (digest(json) & !1, digest(object) as u32);
        let mut known = self.0.lock();
        if let Some(shared) = known.find(id) {
            return kept(Some(shared), String::new());
        }
        let Some((keys, values)) = split(json) else {
            return kept(None, MALFORMED.into());
        };
        if known.was_seen_on_another(id, object) {
            return kept(Some(known.share(id, &keys, Some(&values))), String::new());
        }
        let id = digest(&keys) | 1;
        match known.find(id) {
            Some(shared) => kept(Some(shared), values),
            None if known.was_seen_on_another(id, object) => {
                kept(Some(known.share(id, &keys, None)), values)
            }
            None => kept(None, keys + &values),
        }
    }

    pub fn drop_unused(&self) {
        prune(&mut self.0.lock().shared, |_, labels| {
            labels.strong_count() > 0
        });
    }
}

/// The keys and the values of a [`LabelSet`].
fn split(json: &[u8]) -> Option<(String, String)> {
    #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
    let labels: Option<BTreeMap<Text, Text>> = serde_json::from_slice(json).ok()?;
    let [mut keys, mut values] = [(); 2].map(|()| String::with_capacity(json.len()));
    for (key, value) in labels.iter().flatten() {
        for (text, Text(part)) in [(&mut keys, key), (&mut values, value)] {
            if part.contains('\0') {
                return None;
            }
            text.push_str(part);
            text.push('\0');
        }
    }
    Some((keys, values))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(kept: &KeptLabels) -> Option<Vec<(&str, &str)>> {
        Some(
            LabelSet::new(kept.shared.as_deref(), &kept.own)?
                .iter()
                .collect(),
        )
    }

    #[test]
    fn a_set_is_shared_once_a_second_object_has_it() {
        let (sets, json) = (LabelSets::default(), br#"{"b":"2","a":""}"#);
        let all = ["a", "a", "b"].map(|path| sets.keep(json, (0, path)));
        assert!(all[1].shared.is_none());
        for kept in &all {
            assert_eq!(pairs(kept).unwrap(), [("a", ""), ("b", "2")]);
        }
        assert!(all[2].own.is_empty());
    }

    #[test]
    fn sets_that_differ_only_in_their_values_share_their_keys() {
        let sets = LabelSets::default();
        let keep = |name| sets.keep(format!(r#"{{"app":"{name}"}}"#).as_bytes(), (0, name));
        let all = ["a", "b"].map(keep);
        assert_eq!(
            (all[1].own.as_str(), pairs(&all[1])),
            ("b\0", Some(vec![("app", "b")]))
        );
    }

    #[test]
    fn no_labels_differ_from_malformed_ones() {
        let keep = |json: &str| LabelSets::default().keep(json.as_bytes(), (0, "a"));
        assert_eq!(pairs(&keep("null")), Some(vec![]));
        assert_eq!(pairs(&keep(r#"{"a":1}"#)), None);
    }
}
