//! Decoding records, and keeping a bounded set of recently used values decoded.

use std::{
    any::Any,
    collections::VecDeque,
    panic::catch_unwind,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::deferred::Uncompressed;
use crate::{
    Cause, Result,
    object::{Record, Spelling, spelling::MISSPELT},
    types::error::describe_panic,
};

/// The estimated bytes of decoded values that a manager keeps.
const BUDGET: usize = 8 << 20;

/// What the records of one manager share, whatever their kind and cluster.
#[derive(Default)]
pub(crate) struct RecordPools {
    pub(super) uncompressed: Uncompressed,
    decoded: Mutex<HotSet>,
}

/// The values decoded from one record, one per type.
#[derive(Default)]
pub(super) struct DecodedValues {
    first: Mutex<Option<Box<Decoded>>>,
}

impl DecodedValues {
    /// Whether any was used since this was last asked.
    fn take_used(&self) -> bool {
        self.first
            .lock()
            .as_mut()
            .is_some_and(|first| std::mem::take(&mut first.used))
    }
}

struct Decoded {
    /// Only the flag of the first value in the list is looked at, since a record's values are evicted together.
    used: bool,
    value: Arc<dyn Any + Send + Sync>,
    next: Option<Box<Decoded>>,
}

impl Record {
    /// The record as a `V`, shared with other readers. A `whole` value counts for more of the budget.
    pub fn value<V: DeserializeOwned + Send + Sync + 'static>(
        self: &Arc<Self>,
        whole: bool,
    ) -> Result<Arc<V>> {
        if let Some(value) = self.hot_value() {
            return Ok(value);
        }
        let value = Arc::new(self.decode::<V>()?);
        {
            let mut first = self.decoded.first.lock();
            *first = Some(Box::new(Decoded {
                used: false,
                value: value.clone(),
                next: first.take(),
            }));
        }
        // Structs take about five times their JSON. A view is taken to hold a twentieth of the object.
        let heap = if whole {
            self.json_len() * 5
        } else {
            self.json_len() / 4
        };
        let evicted = self
            .origin
            .pools
            .decoded
            .lock()
            .admit(Arc::downgrade(self), 256 + size_of::<V>() + heap);
        for record in evicted {
            let values = record.decoded.first.lock().take();
            drop(values);
        }
        Ok(value)
    }

    fn hot_value<V: Send + Sync + 'static>(&self) -> Option<Arc<V>> {
        let mut first = self.decoded.first.lock();
        let found = std::iter::successors(first.as_deref(), |decoded| decoded.next.as_deref())
            .find(|decoded| decoded.value.is::<V>())?;
        let value = found.value.clone();
        first.as_mut()?.used = true;
        value.downcast().ok()
    }

    /// Decodes the record without keeping the result.
    pub fn decode<V: DeserializeOwned>(&self) -> Result<V> {
        self.decode_part(&self.pooled_json())
    }

    /// Decodes JSON that came from this record, so that an error names the object.
    pub fn decode_part<V: DeserializeOwned>(&self, json: &[u8]) -> Result<V> {
        let fail = |message: String| self.error(Cause::Undecodable, "decode", message);
        if self.labels().is_none() {
            return Err(fail("its labels are not a map of strings".into()));
        }
        // A view's `Deserialize` is the user's code, and it also runs on an informer's task.
        let spelling = Spelling::of(&self.origin.kind);
        let decode = || {
            let mut parser = serde_json::Deserializer::from_slice(json);
            let value = spelling.decode(&mut parser)?;
            parser.end().map(|()| value)
        };
        let problem = match catch_unwind(decode) {
            Ok(Ok(value)) => return Ok(value),
            // Lifting serde_json's limit would not do: comparing and dropping a value recurse as well.
            Ok(Err(error))
                if error.is_syntax() && error.to_string().starts_with("recursion limit") =>
            {
                let problem =
                    "is nested 128 levels deep or more; read it through a view without that field";
                return Err(fail(format!(
                    "a field of it that {} includes {problem}",
                    std::any::type_name::<V>()
                )));
            }
            Ok(Err(error)) => error.to_string(),
            Err(panic) => describe_panic(&*panic),
        };
        let view = std::any::type_name::<V>();
        // serde quotes the value that it did not expect.
        let withheld = self.origin.kind.is_secret() && !problem.starts_with(MISSPELT);
        let problem = if withheld {
            "details of a Secret are withheld"
        } else {
            &problem
        };
        Err(fail(format!("it does not fit {view}: {problem}")))
    }
}

/// A clock: a value that was used since the hand last passed gets another round.
#[derive(Default)]
struct HotSet {
    ring: VecDeque<(Weak<Record>, usize)>,
    cost: usize,
}

impl HotSet {
    /// Returns the records whose values have to go.
    fn admit(&mut self, record: Weak<Record>, cost: usize) -> Vec<Arc<Record>> {
        let mut evicted = Vec::new();
        let mut reprieves = self.ring.len();
        while self.cost + cost > BUDGET {
            let Some((oldest, its_cost)) = self.ring.pop_front() else {
                break;
            };
            let live = oldest.upgrade();
            if reprieves > 0
                && live
                    .as_ref()
                    .is_some_and(|record| record.decoded.take_used())
            {
                reprieves -= 1;
                self.ring.push_back((oldest, its_cost));
            } else {
                self.cost -= its_cost;
                evicted.extend(live);
            }
        }
        self.ring.push_back((record, cost));
        self.cost += cost;
        evicted
    }
}

impl RecordPools {
    /// Frees what is still held of records that no longer exist, and compresses those that wait for a batch.
    pub fn sweep(&self) {
        self.uncompressed.compress_all();
        let mut hot = self.decoded.lock();
        hot.ring.retain(|(record, _)| record.strong_count() > 0);
        hot.cost = hot.ring.iter().map(|(_, cost)| cost).sum();
        let room = hot.ring.len() * 2;
        hot.ring.shrink_to(room);
    }
}

#[cfg(test)]
mod tests {
    use crate::object::Origin;
    use serde_json::{Value, json};

    use super::*;
    use crate::object::{WireObject, fixtures::record};

    #[test]
    fn decoded_values_stay_within_the_budget() {
        let object = json!({"metadata": {"name": "a"}, "data": "x".repeat(100_000)});
        let (origin, json) = (
            Origin::detached(crate::Kind::new("v1", "ConfigMap")),
            object.to_string(),
        );
        let records: Vec<_> = (0..60)
            .map(|_| {
                WireObject::parse(json.as_bytes())
                    .unwrap()
                    .into_record(&origin)
            })
            .collect();
        for record in &records {
            record.value::<Value>(true).unwrap();
        }
        let hot = records
            .iter()
            .filter(|record| record.hot_value::<Value>().is_some())
            .count();
        assert!(
            (1..=BUDGET / 500_000).contains(&hot),
            "{hot} values are decoded"
        );
    }

    #[test]
    fn an_error_about_a_secret_does_not_quote_it() {
        #[derive(Debug, serde::Deserialize)]
        struct Numeric {
            #[serde(rename = "data")]
            _data: u32,
        }
        let object = json!({"metadata": {"name": "a"}, "data": "hunter2"});
        assert!(
            record("ConfigMap", &object)
                .decode::<Numeric>()
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
        assert!(
            !record("Secret", &object)
                .decode::<Numeric>()
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}
