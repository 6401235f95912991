//! Which `managedFields` are worth keeping: those of an object that a fleetwatch controller has applied.
//! They tell a new process that an apply would change nothing. For an object in stored format 1, they are
//! also the only proof of who made it.

use std::sync::LazyLock;

use memchr::memmem::Finder;

/// On each object that a key applies or creates. Its value is the key's hash.
pub(crate) const KEY_LABEL: &str = "fleetwatch.dev/key";
/// Beside it, a hash of the key and the object's own name, which is wrong on a copy.
pub(crate) const OBJECT_LABEL: &str = "fleetwatch.dev/object";

/// The digits of a key's hash, which ends the name of its field manager.
const HASH_DIGITS: usize = 24;

/// Whether the name ends as those of our field managers do.
pub(crate) fn is_our_manager(name: &[u8]) -> bool {
    name.last_chunk::<{ HASH_DIGITS + 1 }>()
        .is_some_and(|[dash, hash @ ..]| *dash == b'-' && hash.iter().all(u8::is_ascii_hexdigit))
}

pub(super) fn are_needed(managed_fields: &[u8], labels: &[u8], metadata_only: bool) -> bool {
    static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(KEY_LABEL));
    static OBJECT: LazyLock<Finder> = LazyLock::new(|| Finder::new(OBJECT_LABEL));
    (!metadata_only && has_our_apply(managed_fields))
        || (KEY.find(labels).is_some() && OBJECT.find(labels).is_none())
}

/// Relies on the server's order of keys. With any other, nothing is kept and the apply is sent.
fn has_our_apply(managed_fields: &[u8]) -> bool {
    static APPLY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#"","operation":"Apply""#));
    APPLY
        .find_iter(managed_fields)
        .any(|end| is_our_manager(&managed_fields[..end]))
}
