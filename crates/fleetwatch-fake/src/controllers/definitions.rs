//! Accepts the names of CRDs, serves their kinds, and deletes their objects with them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::is_ending;
use crate::{
    cluster::Cluster,
    custom::Versions,
    json::{Json, quote},
    kinds::{DEFINITIONS, condition, definition::CLEANUP, has_condition, set_condition},
    request::Call,
    status::Result,
    store::{Change, Key},
};

const API_SERVER: &str = "kube-apiserver";

impl Cluster {
    pub(super) fn sync_definitions(&mut self, change: &Change) {
        let [before, after] =
            [&change.old, &change.new].map(|it| it.as_ref().map(|it| it.value.meta("generation")));
        if before != after {
            // A name that one gives up can be another's.
            let group = change.key.path.split_once('.').map(|(_, group)| group);
            for key in self.store.keys(&change.key.collection, "") {
                if key.path.split_once('.').map(|(_, group)| group) == group {
                    self.accept_names(&key);
                    // Its own write makes the real controller look again, with the names that it just accepted in use.
                    self.accept_names(&key);
                }
            }
        }
        self.serve_definition(&change.key.path);
        self.finish_definition(&change.key);
    }

    pub fn serve_stored_definitions(&mut self) {
        for key in self.store.keys(&DEFINITIONS.into(), "") {
            self.serve_definition(&key.path);
        }
    }

    fn serve_definition(&mut self, name: &str) {
        let definition = self
            .store
            .find(DEFINITIONS, name)
            .filter(|it| has_condition(it, "Established"));
        let served = self.custom.get(name);
        if definition
            .zip(served)
            .is_some_and(|(definition, served)| served.is_of(definition))
        {
            return;
        }
        let before = match definition.and_then(|it| Versions::new(it, &self.converters)) {
            Some(versions) => self.custom.insert(name.to_owned(), versions),
            None => self.custom.remove(name),
        };
        if let Some(before) = before {
            self.store.reset(&before.stored.collection);
        }
    }

    fn accept_names(&mut self, key: &Key) {
        let Some(own) = self
            .store
            .get(key)
            .map(|it| &it.value)
            .filter(|it| it["spec"]["names"] != it["status"]["acceptedNames"])
        else {
            return;
        };
        // Its own accepted names are among these, so it cannot use one of them in a second way later.
        let is_rival = |other: &&Value| other["spec"]["group"] == own["spec"]["group"];
        let rivals: Vec<_> = self
            .store
            .values(DEFINITIONS, "")
            .filter(is_rival)
            .map(|it| &it["status"]["acceptedNames"])
            .collect();
        let (wanted, mut accepted) = (
            &own["spec"]["names"],
            own["status"]["acceptedNames"].clone(),
        );
        let (resources, kinds) = (
            &["plural", "singular", "shortNames"][..],
            &["kind", "listKind"][..],
        );
        let mut names = json!({ "type": "NamesAccepted", "status": "True", "reason": "NoConflicts", "message": "no conflicts found" });
        for (field, among, reason) in [
            ("plural", resources, "PluralConflict"),
            ("singular", resources, "SingularConflict"),
            ("shortNames", resources, "ShortNamesConflict"),
            ("kind", kinds, "KindConflict"),
            ("listKind", kinds, "ListKindConflict"),
        ] {
            let is_taken = |name: &&str| {
                accepted[field] != *name
                    && !accepted[field].has(name)
                    && rivals.iter().any(|rival| {
                        among
                            .iter()
                            .any(|field| rival[field] == *name || rival[field].has(name))
                    })
            };
            let asked = wanted[field]
                .items()
                .iter()
                .map(Json::text)
                .chain(wanted[field].as_str());
            let mut seen = BTreeSet::new();
            let taken: Vec<_> = asked
                .filter(is_taken)
                .filter(|name| seen.insert(*name))
                .map(|name| format!("{} is already in use", quote(name)))
                .collect();
            let message = match taken.as_slice() {
                [] => {
                    accepted.copy(field, wanted);
                    continue;
                }
                [only] => only.clone(),
                several => format!("[{}]", several.join(", ")),
            };
            names = json!({ "type": "NamesAccepted", "status": "False", "reason": reason, "message": message });
        }
        accepted.copy("categories", wanted);
        let (is_accepted, is_established, now) = (
            names["status"] == "True",
            has_condition(own, "Established"),
            self.clock.now(),
        );
        let established =
            |status, reason, message| condition("Established", status, reason, message);
        let has_names = "the initial names have been accepted";
        self.edit(key, "status", API_SERVER, |definition| {
            definition.slot("status").set("acceptedNames", accepted);
            set_condition(definition, names, &now);
            match (is_established, is_accepted) {
                (true, _) => {}
                (false, true) => set_condition(
                    definition,
                    established("False", "Installing", has_names),
                    &now,
                ),
                (false, false) => set_condition(
                    definition,
                    established("False", "NotAccepted", "not all names are accepted"),
                    &now,
                ),
            }
        });
        if is_accepted && !is_established {
            self.edit(key, "status", API_SERVER, |it| {
                set_condition(
                    it,
                    established("True", "InitialNamesAccepted", has_names),
                    &now,
                )
            });
        }
    }

    /// After a custom object has gone, which may have been the last.
    pub(super) fn finish_definition_of(&mut self, object: &Key) {
        let is_last = self.store.list(&object.collection, "").next().is_none();
        if is_last && let Some((group, plural)) = object.collection.split_once('/') {
            self.finish_definition(&Key::new(DEFINITIONS, "", &format!("{plural}.{group}")));
        }
    }

    fn finish_definition(&mut self, key: &Key) {
        if !self
            .store
            .get(key)
            .is_some_and(|it| is_ending(&it.value) && it.value.meta("finalizers").has(CLEANUP))
        {
            return;
        }
        let (now, was_established) = (self.clock.now(), self.custom.contains_key(&key.path));
        let terminating =
            |status, reason, message| condition("Terminating", status, reason, message);
        let in_progress = terminating(
            "True",
            "InstanceDeletionInProgress",
            "CustomResource deletion is in progress",
        );
        self.edit(key, "status", API_SERVER, |definition| {
            set_condition(definition, in_progress, &now)
        });
        if let Some(collection) = self
            .custom
            .get(&key.path)
            .map(|it| it.stored.collection.clone())
        {
            // Their deletions bring this here again, once the collector has seen them with their kind still served.
            let objects = self.store.keys(&collection, "");
            for object in &objects {
                self.remove(object, None);
            }
            if !objects.is_empty() {
                return;
            }
        }
        self.edit(key, "status", API_SERVER, |definition| {
            set_condition(
                definition,
                match was_established {
                    true => terminating(
                        "False",
                        "InstanceDeletionCompleted",
                        "removed all instances",
                    ),
                    false => terminating(
                        "False",
                        "NeverEstablished",
                        "resource was never established",
                    ),
                },
                &now,
            );
            definition
                .slot("metadata")
                .retain("finalizers", |it| it != CLEANUP);
        });
    }

    pub fn check_definition_takes_objects(&self, call: &Call) -> Result<()> {
        let resource = &call.resource;
        if resource.is_custom
            && self
                .store
                .find(
                    DEFINITIONS,
                    &format!("{}.{}", resource.plural, resource.group),
                )
                .is_some_and(is_ending)
        {
            return Err(call
                .subject()
                .forbidden("create not allowed while custom resource definition is terminating"));
        }
        Ok(())
    }
}
