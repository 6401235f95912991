//! Label sets. One that many objects carry is kept once, and any other inside its record.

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

/// Keys and values, each followed by a NUL, which no label can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LabelSet<'a>(pub(super) &'a str);

impl<'a> LabelSet<'a> {
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut parts = self.0.split_terminator('\0');
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    pub fn get(self, key: &str) -> Option<&'a str> {
        self.iter()
            .find_map(|(candidate, value)| (candidate == key).then_some(value))
    }
}

/// The text of a [`LabelSet`], behind a pointer of one word.
pub(super) type SharedLabels = Arc<Box<str>>;

pub(super) enum KeptLabels {
    Shared(SharedLabels),
    Own(String),
    /// They are not a map of strings.
    Malformed,
}

#[derive(Default)]
pub(super) struct LabelSets(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By the digest of their JSON.
    shared: HashMap<u64, Weak<Box<str>>>,
    /// Some bits of recent digests, filed by other bits, each with some that stand for its object. A mix-up only
    /// shares a set too early or too late.
    sightings: Vec<(u16, u32)>,
}

impl LabelSets {
    /// Sharing costs about 100 bytes, so a set is shared only once a second object has it. That is known by its
    /// cluster's client and its path.
    pub fn keep(&self, json: &[u8], object: (u64, &str)) -> KeptLabels {
        let id = digest(json);
        let mut known = self.0.lock();
        if let Some(labels) = known.shared.get(&id).and_then(Weak::upgrade) {
            return KeptLabels::Shared(labels);
        }
        let Some(text) = text_of(json) else {
            return KeptLabels::Malformed;
        };
        known.sightings.resize(SIGHTINGS, (0, 0));
        let (mark, object) = ((id >> 48) as u16, digest(object) as u32);
        let last = std::mem::replace(
            &mut known.sightings[id as usize % SIGHTINGS],
            (mark, object),
        );
        if last.0 != mark || last.1 == object {
            return KeptLabels::Own(text);
        }
        let labels = Arc::new(text.as_str().into());
        known.shared.insert(id, Arc::downgrade(&labels));
        KeptLabels::Shared(labels)
    }

    pub fn drop_unused(&self) {
        let shared = &mut self.0.lock().shared;
        shared.retain(|_, labels| labels.strong_count() > 0);
        shared.shrink_to(shared.len() * 2);
    }
}

fn text_of(json: &[u8]) -> Option<String> {
    #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
    let labels: Option<BTreeMap<Text, Text>> = serde_json::from_slice(json).ok()?;
    let mut text = String::with_capacity(json.len());
    for part in labels
        .iter()
        .flatten()
        .flat_map(|(key, value)| [&key.0, &value.0])
    {
        if part.contains('\0') {
            return None;
        }
        text.push_str(part);
        text.push('\0');
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_shared_once_a_second_object_has_it() {
        let (sets, json) = (LabelSets::default(), br#"{"b":"2","a":""}"#);
        let [
            _,
            KeptLabels::Own(_),
            KeptLabels::Shared(second),
            KeptLabels::Shared(third),
        ] = ["a", "a", "b", "c"].map(|path| sets.keep(json, (0, path)))
        else {
            panic!("it is not shared")
        };
        assert!(Arc::ptr_eq(&second, &third));
        assert_eq!(
            LabelSet(&third).iter().collect::<Vec<_>>(),
            [("a", ""), ("b", "2")]
        );
    }
}
