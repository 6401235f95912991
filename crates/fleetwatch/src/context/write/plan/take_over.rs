//! Making fields ours that another field manager wrote, or that none did.
//!
//! An apply removes only what its own field manager wrote before. So entries in `managedFields` are rewritten
//! into ours, and the apply that follows treats their fields as its own.

use serde_json::{Map, Value, json};

use super::{
    field_digests::{FieldDigests, Path},
    managed_fields::{Entry, assign, place_of, steps},
    merge::{merge, nested},
};

/// Our field manager, and its subresource.
pub(crate) type Ours<'a> = (&'a str, &'a str);

/// Takes all that an earlier operator wrote. Returns whether there was anything.
pub(crate) fn from_former_managers(
    entries: &mut Vec<Entry>,
    ours: Ours,
    former: &[String],
) -> bool {
    let is_former = |entry: &Entry| entry.subresource == ours.1 && former.contains(&entry.manager);
    let base = entries
        .iter()
        .find(|entry| entry.is_apply_by(ours.0, ours.1));
    let Some(base) = base.or(entries.iter().find(|entry| is_former(entry))) else {
        return false;
    };
    // The fields of different API versions cannot be added up.
    let api_version = base.api_version.clone();
    let mut taken = Value::Null;
    for mut entry in entries.extract_if(.., |entry| {
        is_former(entry) && entry.api_version == api_version
    }) {
        // A finalizer goes when its clean-up is done, and not because an apply leaves it out.
        if let Some(Value::Object(metadata)) = entry.fields_v1.get_mut("f:metadata") {
            metadata.remove("f:finalizers");
        }
        merge(&mut taken, &entry.fields_v1);
    }
    hand_to(entries, ours, &api_version, &taken)
}

/// The fields of a body, now and when it was last applied.
pub(crate) struct Wanted<'a> {
    pub now: &'a FieldDigests,
    pub before: &'a FieldDigests,
    /// The label that stays with the other manager, so that it is still recognised when more is dropped.
    pub mark: &'a str,
}

/// Takes the body's fields, and no others, from managers that wrote them in our stead, as a restore does.
pub(crate) fn from_stand_ins(
    entries: &mut Vec<Entry>,
    ours: Ours,
    live: &Value,
    wanted: &Wanted,
    stands_in: impl Fn(&Entry) -> bool,
) -> bool {
    let api_version = live["apiVersion"].as_str().unwrap_or_default();
    let mut taken = Value::Null;
    for entry in entries
        .iter_mut()
        .filter(|entry| entry.api_version == api_version && stands_in(entry))
    {
        let part = wanted.take(&mut entry.fields_v1, live, Path::default(), false);
        if !part.is_empty() {
            merge(&mut taken, &part.into());
        }
    }
    hand_to(entries, ours, api_version, &taken)
}

impl Wanted<'_> {
    /// Moves our fields out of `set`, which describes `live`.
    fn take(&self, set: &mut Value, live: &Value, path: Path, in_item: bool) -> Map<String, Value> {
        let mut taken = Map::new();
        let Some(set) = set.as_object_mut() else {
            return taken;
        };
        set.retain(|step, below| {
            let (live, path, is_item) = match (step.strip_prefix("f:"), live) {
                (Some(field), _) if field != self.mark => (&live[field], path.field(field), false),
                (None, Value::Array(items)) => match place_of(step, items) {
                    Some(place) => (&items[place], path.item(&items[place]), true),
                    None => return true,
                },
                _ => return true,
            };
            let (wanted, in_item) = (self.now.contains(path), in_item || is_item);
            if !wanted && !self.before.contains(path) {
                return true;
            }
            // What is dropped from a container goes with its defaults, which alone would be invalid.
            if steps(below).next().is_none() || (in_item && !wanted) {
                taken.insert(step.clone(), below.take());
                return false;
            }
            let mut part = self.take(below, live, path, in_item);
            if is_item
                && let Some(itself) = below.as_object_mut().and_then(|below| below.remove("."))
            {
                part.insert(".".into(), itself);
            }
            if !part.is_empty() {
                taken.insert(step.clone(), part.into());
            }
            steps(below).next().is_some()
        });
        taken
    }
}

/// Takes the reference to an earlier owner of the same name, which the server allows no second beside.
pub(crate) fn owner_reference(
    entries: &mut Vec<Entry>,
    ours: Ours,
    api_version: &str,
    uid: &str,
) -> bool {
    let step = format!("k:{}", json!({"uid": uid}));
    let holds = |entry: &Entry| {
        entry
            .below(&["metadata", "ownerReferences"])
            .is_some_and(|it| it.get(&step).is_some())
    };
    let mut holders = entries.iter().filter(|entry| holds(entry)).peekable();
    if holders.peek().is_some() && holders.all(|entry| entry.is_apply_by(ours.0, ours.1)) {
        return false;
    }
    let path = ["f:metadata".into(), "f:ownerReferences".into(), step];
    for entry in entries.iter_mut() {
        remove(&mut entry.fields_v1, &path);
    }
    hand_to(entries, ours, api_version, &nested(&path, json!({})))
}

/// Takes a field that makes the server refuse `body`, though the body does not have it and nobody set it.
/// `field` is written as in the refusal. A stand-in's entry also has the defaults that it was restored with.
pub(crate) fn refused_default(
    entries: &mut Vec<Entry>,
    ours: Ours,
    (live, body): (&Value, &Value),
    field: &str,
    stands_in: impl Fn(&Entry) -> bool,
) -> bool {
    let Some(own) = entries
        .iter()
        .find(|entry| entry.is_apply_by(ours.0, ours.1))
    else {
        return false;
    };
    let (mut set, mut value, mut wanted, mut path) = (&*own.fields_v1, live, body, Vec::new());
    for part in field.split(['.', '[']) {
        let step = match (part.strip_suffix(']').map(str::parse), value) {
            (Some(Ok(place)), Value::Array(items)) => {
                let Some(step) = steps(set).find(|step| place_of(step, items) == Some(place))
                else {
                    return false;
                };
                let in_body = wanted
                    .as_array()
                    .and_then(|items| items.get(place_of(step, items)?));
                (value, wanted) = (&value[place], in_body.unwrap_or(&Value::Null));
                step.to_owned()
            }
            _ => {
                (value, wanted) = (&value[part], &wanted[part]);
                format!("f:{part}")
            }
        };
        set = &set[&step];
        path.push(step);
    }
    let owns = |entry: &Entry| {
        path.iter()
            .try_fold(&*entry.fields_v1, |set, step| set.get(step))
            .is_some()
    };
    if value.is_null()
        || !wanted.is_null()
        || entries.iter().any(|entry| owns(entry) && !stands_in(entry))
    {
        return false;
    }
    for entry in entries.iter_mut() {
        remove(&mut entry.fields_v1, &path);
    }
    hand_to(
        entries,
        ours,
        live["apiVersion"].as_str().unwrap_or_default(),
        &nested(&path, json!({})),
    )
}

/// Also removes the parents that this leaves empty, which would stand for owning them whole.
fn remove(set: &mut Value, path: &[String]) {
    let (Some(fields), [step, rest @ ..]) = (set.as_object_mut(), path) else {
        return;
    };
    let Some(below) = fields.get_mut(step) else {
        return;
    };
    let had_steps = steps(below).next().is_some();
    remove(below, rest);
    if rest.is_empty() || (had_steps && steps(below).next().is_none()) {
        fields.remove(step);
    }
}

fn hand_to(entries: &mut Vec<Entry>, ours: Ours, api_version: &str, fields: &Value) -> bool {
    if !fields.is_null() {
        assign(entries, ours, api_version, fields);
    }
    !fields.is_null()
}
