//! Maps whose order depends only on what was done to them.
//!
//! They are for whatever is walked to wake keys, send requests or drop subscriptions. The order of a `HashMap` would
//! make two runs from one seed differ.

use foldhash::fast::RandomState;

pub(crate) type OrderedMap<K, V> = indexmap::IndexMap<K, V, RandomState>;
pub(crate) type OrderedSet<T> = indexmap::IndexSet<T, RandomState>;
