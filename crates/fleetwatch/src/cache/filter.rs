//! Which changes to a selected object matter to whoever depends on it.

use std::{
    any::{TypeId, type_name},
    hash::{Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use smallvec::SmallVec;

use crate::{
    Readable,
    object::{Reading, Record},
    util::digest::hasher,
    wire::json,
};

/// The object keys that lead to one field.
pub(crate) type FieldPath = Vec<String>;

#[derive(Clone, Hash, PartialEq)]
pub(crate) enum ChangeFilter {
    Whole,
    /// Every write, even one that changes only what is not cached.
    Version,
    View(&'static ViewFilter),
    OutsideStatus,
    /// The same, except for a new value of this annotation.
    OutsideStatusAnd(Arc<str>),
    Status,
    Fields(Arc<Vec<FieldPath>>),
}

pub(crate) struct ViewFilter {
    view: TypeId,
    pub(super) name: fn() -> &'static str,
    pub(super) fields: fn() -> Option<Vec<String>>,
    same: fn(&Arc<Record>, &Arc<Record>) -> bool,
}

impl PartialEq for ViewFilter {
    fn eq(&self, other: &Self) -> bool {
        self.view == other.view
    }
}

impl Hash for ViewFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.view.hash(state);
    }
}

impl ChangeFilter {
    pub fn view<V: Readable>() -> Self {
        Self::View(
            &const {
                ViewFilter {
                    view: TypeId::of::<V>(),
                    name: type_name::<V>,
                    fields: crate::util::struct_fields::of::<V>,
                    same: same_view::<V>,
                }
            },
        )
    }

    pub fn view_type(&self) -> Option<TypeId> {
        match self {
            Self::View(filter) => Some(filter.view),
            _ => None,
        }
    }

    pub fn sees_change(&self, old: &Arc<Record>, new: &Arc<Record>) -> bool {
        if old.digests == new.digests && !matches!(self, Self::Version) {
            return false;
        }
        match self {
            Self::View(filter) => !(filter.same)(old, new),
            Self::OutsideStatusAnd(annotation) => {
                self.digest(old) != self.digest(new) && !differ_only_in(annotation, old, new)
            }
            _ => self.digest(old) != self.digest(new),
        }
    }

    /// A digest of what the filter sees. A view has none of its own, and gives that of the whole.
    pub fn digest(&self, record: &Record) -> u64 {
        match self {
            Self::Whole | Self::View(_) => crate::util::digest::digest(record.digests),
            Self::Version => record.event_id(),
            Self::OutsideStatus | Self::OutsideStatusAnd(_) => record.digests.outside_status,
            Self::Status => record.digests.status,
            Self::Fields(paths) => {
                let (object, mut state) = (record.pooled_json(), hasher());
                for path in paths.iter() {
                    json::value_at(&object, path.iter().map(String::as_str)).hash(&mut state);
                }
                state.finish()
            }
        }
    }
}

/// What a few filters have made of one change. In a fleet each member has an interest in the same object, and
/// comparing a large view for each would take the square of their number.
#[derive(Default)]
pub(super) struct Judged<'a>(SmallVec<[(&'a ChangeFilter, bool); MAX_JUDGED]>);

const MAX_JUDGED: usize = 8;

impl<'a> Judged<'a> {
    pub fn sees_change(
        &mut self,
        filter: &'a ChangeFilter,
        old: &Arc<Record>,
        new: &Arc<Record>,
    ) -> bool {
        if let Some((_, sees)) = self.0.iter().find(|(known, _)| *known == filter) {
            return *sees;
        }
        let sees = filter.sees_change(old, new);
        if self.0.len() < MAX_JUDGED {
            self.0.push((filter, sees));
        }
        sees
    }
}

/// Whether `new` has the annotation, and is otherwise `old` outside the status.
fn differ_only_in(annotation: &str, old: &Record, new: &Record) -> bool {
    let value = |record: &Record| {
        json::value_at(&record.json(), ["metadata", "annotations", annotation]).map(<[u8]>::to_vec)
    };
    let rest = |record: &Record| {
        let mut object: serde_json::Value = record.decode().ok()?;
        object.as_object_mut()?.remove("status");
        let metadata = object.get_mut("metadata")?.as_object_mut()?;
        metadata.remove("resourceVersion");
        let annotations = metadata
            .entry("annotations")
            .or_insert(serde_json::json!({}));
        annotations.as_object_mut()?.remove(annotation);
        Some(object)
    };
    value(new).is_some_and(|new| Some(new) != value(old))
        && rest(old).is_some_and(|old| Some(old) == rest(new))
}

fn same_view<V: Readable>(old: &Arc<Record>, new: &Arc<Record>) -> bool {
    let new = if old.has_lasting::<V>() {
        new.value::<V>(Reading::of_all(false))
    } else {
        new.unkept_view()
    };
    let (Ok(old), Ok(new)) = (old.unkept_view::<V>(), new) else {
        return false;
    };
    Arc::ptr_eq(&old, &new) || catch_unwind(AssertUnwindSafe(|| old == new)).unwrap_or(false)
}
