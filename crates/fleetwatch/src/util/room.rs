//! Holding no more memory than a collection needs.

/// `collect` makes room for more and then shrinks it, which leaves a hole in the heap behind each slice.
pub(crate) fn exact_slice<T>(all: impl Iterator<Item = T>) -> Box<[T]> {
    let mut exact = Vec::with_capacity(all.size_hint().0);
    exact.extend(all);
    exact.into()
}

/// Removes entries, and gives back their room once most have gone (G8).
pub(crate) fn prune<K: Eq + std::hash::Hash, V>(
    map: &mut foldhash::HashMap<K, V>,
    stays: impl Fn(&K, &V) -> bool,
) {
    map.retain(|key, value| stays(key, value));
    map.shrink_to(map.len() * 2);
}
