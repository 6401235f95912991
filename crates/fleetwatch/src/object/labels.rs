//! Label sets. One that many objects carry is kept once. Of any other, the keys are, and its record has the values.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::util::digest::digest;

/// How many of the sets that were seen only once are remembered.
const SIGHTINGS: usize = 2048;

/// Each key and each value is followed by a NUL, which no label can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LabelSet<'a> {
    keys: &'a str,
    values: &'a str,
}

impl<'a> LabelSet<'a> {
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

impl SharedLabels {
    pub fn with<'a>(&'a self, own_values: &'a str) -> LabelSet<'a> {
        LabelSet {
            keys: &self.keys,
            values: self.values.as_deref().unwrap_or(own_values),
        }
    }
}

pub(super) struct KeptLabels {
    pub shared: Arc<SharedLabels>,
    /// Empty if they are shared.
    pub own_values: String,
}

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

impl LabelSets {
    /// Sharing costs about 100 bytes, so a set is shared only once a second object has it. That is known by its
    /// cluster's client and its path. It returns `None` if the labels are not a map of strings.
    pub fn keep(&self, json: &[u8], object: (u64, &str)) -> Option<KeptLabels> {
        let id = digest(json);
        let mut known = self.0.lock();
        if let Some(shared) = known.shared.get(&id).and_then(Weak::upgrade) {
            return Some(KeptLabels {
                shared,
                own_values: String::new(),
            });
        }
        let (keys, mut own_values) = split(json)?;
        known.sightings.resize(SIGHTINGS, (0, 0));
        let (mark, object) = ((id >> 48) as u16, digest(object) as u32);
        let last = std::mem::replace(
            &mut known.sightings[id as usize % SIGHTINGS],
            (mark, object),
        );
        let (id, values) = if last.0 != mark || last.1 == object {
            (digest(("keys", &keys)), None)
        } else {
            (id, Some(std::mem::take(&mut own_values).as_str().into()))
        };
        let place = known.shared.entry(id).or_default();
        let shared = place.upgrade().unwrap_or_else(|| {
            let shared = Arc::new(SharedLabels {
                keys: keys.as_str().into(),
                values,
            });
            *place = Arc::downgrade(&shared);
            shared
        });
        Some(KeptLabels { shared, own_values })
    }

    pub fn drop_unused(&self) {
        let shared = &mut self.0.lock().shared;
        shared.retain(|_, labels| labels.strong_count() > 0);
        shared.shrink_to(shared.len() * 2);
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

    #[test]
    fn a_set_is_shared_once_a_second_object_has_it() {
        let (sets, json) = (LabelSets::default(), br#"{"b":"2","a":""}"#);
        let all = ["a", "a", "b", "c"].map(|path| sets.keep(json, (0, path)).unwrap());
        assert_eq!(
            all.each_ref().map(|it| it.own_values.is_empty()),
            [false, false, true, true]
        );
        assert!(Arc::ptr_eq(&all[2].shared, &all[3].shared));
        for KeptLabels { shared, own_values } in &all {
            assert_eq!(
                Vec::from_iter(shared.with(own_values).iter()),
                [("a", ""), ("b", "2")]
            );
        }
    }

    #[test]
    fn sets_that_differ_only_in_their_values_share_their_keys() {
        let sets = LabelSets::default();
        let [one, other] =
            [br#"{"app":"1"}"#, br#"{"app":"2"}"#].map(|json| sets.keep(json, (0, "a")).unwrap());
        assert!(Arc::ptr_eq(&one.shared, &other.shared));
        assert_eq!(
            [one, other].map(|it| it.shared.with(&it.own_values).get("app").map(String::from)),
            [Some("1".into()), Some("2".into())]
        );
    }
}
