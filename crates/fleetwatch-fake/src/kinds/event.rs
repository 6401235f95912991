//! Events, which two APIs serve under different field names. They are stored as the core API has them.

use serde_json::Value;

use super::selected;
use crate::{
    json::Json,
    resource::{Rules, Strategy},
    schema::{Type, builtin, decode::decode},
    validation::{At, Errors, names},
};

/// Each field's name in the core API, and in events.k8s.io.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
    ("reportingComponent", "reportingController"),
];
const REFERENCE: [&str; 7] = [
    "kind",
    "namespace",
    "name",
    "uid",
    "apiVersion",
    "resourceVersion",
    "fieldPath",
];

pub(super) struct Event {
    pub is_core: bool,
}

fn renames(to_core: bool) -> [(&'static str, &'static str); 7] {
    RENAMED.map(|(core, new)| if to_core { (new, core) } else { (core, new) })
}

fn convert(ty: &Type, event: &mut Value, to_core: bool) {
    for (from, to) in renames(to_core) {
        let value = event.unset(from);
        event.set(to, value);
    }
    event.set(
        "apiVersion",
        if to_core { "v1" } else { "events.k8s.io/v1" },
    );
    // The two omit different fields. What was decoded once cannot fail.
    drop(decode(ty, event));
}

impl Event {
    fn as_core(&self, event: &Value) -> Value {
        let mut event = event.clone();
        self.write(&Type::Any, &mut event);
        event
    }
}

impl Strategy for Event {
    fn rules(&self) -> Rules {
        let name = if self.is_core {
            names::path_segment
        } else {
            names::subdomain
        };
        Rules {
            name,
            creates_on_update: true,
            takes_any_finalizer: self.is_core,
            checks_metadata_last: self.is_core,
            ..Rules::PLAIN
        }
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        let event = self.as_core(object);
        let event = At::new(&event, "");
        check_in_both(
            &event,
            if self.is_core {
                "reportingComponent"
            } else {
                "reportingController"
            },
            errors,
        );
        if self.is_core {
            return;
        }
        let old = old.map(|old| self.as_core(old));
        if let Some(series) = event
            .find("series")
            .filter(|series| old.as_ref().is_none_or(|old| old["series"] != **series))
        {
            if series["count"].int() < 2 {
                errors.invalid_text("series.count", "", "should be at least 2");
            }
            errors.present(&series.at("lastObservedTime"));
        }
        let Some(old) = old else {
            errors.present(&event.at("eventTime"));
            if !["Normal", "Warning"].contains(&event["type"].text()) {
                errors.invalid_text(
                    "type",
                    "",
                    format!("has invalid value: {}", event["type"].text()),
                );
            }
            for field in ["firstTimestamp", "lastTimestamp", "count", "source"]
                .into_iter()
                .filter(|it| !event[it].is_blank())
            {
                errors.invalid_text(field, "", "needs to be unset");
            }
            return;
        };
        let others = [
            "reason",
            "type",
            "eventTime",
            "action",
            "related",
            "reportingInstance",
        ];
        for field in RENAMED.map(|(core, _)| core).into_iter().chain(others) {
            let path = if field == "reportingComponent" {
                "reportingController"
            } else {
                field
            };
            if field == "count" && event[field] != old[field] {
                errors.invalid_value(path, event[field].int(), "field is immutable");
            } else {
                errors.immutable(&At::new(&event[field], path), &old[field]);
            }
        }
    }

    fn write(&self, _: &Type, object: &mut Value) {
        if !self.is_core {
            convert(&builtin::named("core.Event"), object, true);
        }
    }

    fn read(&self, ty: &Type, object: &mut Value) {
        if !self.is_core {
            convert(ty, object, false);
        }
    }

    fn selectable(&self, object: &Value, field: &str) -> Option<String> {
        let (reference, reporter) = if self.is_core {
            ("involvedObject", "reportingComponent")
        } else {
            ("regarding", "reportingController")
        };
        if field == "source" && self.is_core {
            return Some(
                object["source"]
                    .get("component")
                    .unwrap_or(&object[reporter])
                    .text()
                    .to_owned(),
            );
        }
        let is_of_reference = field
            .split_once('.')
            .is_some_and(|(first, rest)| first == reference && REFERENCE.contains(&rest));
        (is_of_reference || ["reason", "type", reporter].contains(&field))
            .then(|| selected(object, field, ""))
    }
}

fn check_in_both(event: &At, reporter: &str, errors: &mut Errors) {
    let (namespace, subject) = (
        event.meta("namespace").text(),
        event["involvedObject"]["namespace"].text(),
    );
    let is_legacy = event["eventTime"].is_null();
    let is_misplaced = match subject {
        "" => namespace != "default" && (is_legacy || namespace != "kube-system"),
        _ => is_legacy && namespace != subject,
    };
    if is_misplaced {
        errors.invalid_text(
            "involvedObject.namespace",
            subject,
            "does not match event.namespace",
        );
    }
    if is_legacy {
        return;
    }
    let reporter = At::new(&event["reportingComponent"], reporter);
    errors.present(&reporter);
    errors.name(&reporter, names::qualified);
    for (field, limit) in [
        ("reportingInstance", 128),
        ("action", 128),
        ("reason", 128),
        ("message", 1024),
    ] {
        if field != "message" {
            errors.present(&event.at(field));
        }
        if event[field].text().len() > limit {
            errors.invalid_text(field, "", format!("can have at most {limit} characters"));
        }
    }
}
