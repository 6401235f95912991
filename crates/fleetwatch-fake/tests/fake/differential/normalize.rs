//! Removes what two correct servers may differ in, and the known differences that the manual lists.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::side::Reply;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// Uids and cluster IPs. The templates' own addresses are in 10.96.0.0/24.
static ALLOCATED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|10\.96\.[1-9][0-9]*\.[0-9]+")
});
static GENERATED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(x-made[0-9]+-)[a-z0-9]{5}"));
/// The parts of messages that differ, and what is left of them.
static MESSAGES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let leads = [
        "accessor error",
        "but isn't",
        "compilation failed",
        "duplicate nodePort",
        "must be a valid CIDR",
        "not currently held",
        "strict decoding error",
        "The order in patch list",
        "types are not identical",
        "unable to find api field",
        "unable to parse requirement",
        "unknown patch type",
    ];
    let misfits = "failed to create|failed to convert new|.*not declared in schema";
    vec![
        (pattern(&format!("(?s)({}).*", leads.join("|"))), "$1"),
        (pattern(&format!("(?s)^({misfits}).*")), "does not fit"),
        (pattern(r"(ResourceVersion in [a-z ]+(: |\())[0-9]+"), "$1"),
        (pattern(r"(?s)(cannot be handled as a \w+: )[^s].*"), "$1"),
        (
            pattern(r#"^(Invalid value: "\w+": ).* (evaluating rule)"#),
            "$1$2",
        ),
        (
            pattern(r"(?s)^map: .* (does not contain declared merge key)"),
            "$1",
        ),
        (pattern(r"\(groups=.*\)"), ""),
        (pattern(r"(?s)^(Forbidden: [^\n]*)\n.*"), "$1"),
    ]
});

pub struct Normalizer {
    /// Controllers take their own number of writes, so their versions cannot be matched.
    ignores_versions: bool,
    names: BTreeMap<String, usize>,
    versions: BTreeMap<String, usize>,
}

impl Normalizer {
    pub fn new(ignores_versions: bool) -> Self {
        Self {
            ignores_versions,
            names: BTreeMap::new(),
            versions: BTreeMap::new(),
        }
    }

    pub fn reply(&mut self, mut reply: Reply) -> Value {
        let is_modelled = |warning: &String| {
            [
                "unknown field",
                "ownerReferences contains duplicate",
                "is deprecated\"",
            ]
            .iter()
            .any(|it| warning.contains(it))
        };
        reply.warnings.retain(is_modelled);
        reply.warnings.sort();
        if reply.body["status"] == "Failure" {
            failure(&mut reply.body);
        }
        if matches!(
            reply.body["kind"].as_str(),
            Some("TokenRequest" | "SubjectAccessReview")
        ) {
            reply.body["metadata"]["managedFields"] = Value::Null;
        }
        self.value(json!({ "code": reply.code, "body": reply.body, "warnings": reply.warnings }))
    }

    pub fn events(&mut self, events: Vec<Value>) -> Value {
        let version = |event: &Value| {
            event["object"]["metadata"]["resourceVersion"]
                .as_str()?
                .parse::<u64>()
                .ok()
        };
        let are_in_order = events.is_sorted_by(|first, second| version(first) < version(second));
        self.value(json!({ "all": events, "areInOrder": are_in_order }))
    }

    pub fn value(&mut self, mut value: Value) -> Value {
        self.visit("", &mut value);
        value
    }

    fn text(&mut self, text: String) -> String {
        // The patterns are slow in a debug build.
        if text.len() < 36 && !text.starts_with("10.96.") && !text.contains("x-made") {
            return text;
        }
        let text = ALLOCATED.replace_all(&text, |found: &Captures| {
            format!("<{}>", number(&mut self.names, &found[0]))
        });
        GENERATED.replace_all(&text, "$1").into_owned()
    }

    fn visit(&mut self, key: &str, value: &mut Value) {
        match (key, &mut *value) {
            ("resourceVersion", Value::String(_)) if self.ignores_versions => {
                *value = "version".into()
            }
            ("resourceVersion", Value::String(version)) => {
                *value = number(&mut self.versions, version).into()
            }
            ("continue" | "token", Value::String(token)) if !token.is_empty() => {
                *value = "token".into()
            }
            // The templates' own ports are below these, and their times are in 2020.
            ("nodePort" | "healthCheckNodePort", Value::Number(port))
                if port.as_i64() > Some(30_085) =>
            {
                *value = "port".into()
            }
            (_, Value::String(time))
                if time.len() == 20
                    && time.ends_with('Z')
                    && time.starts_with("20")
                    && !time.starts_with("2020") =>
            {
                *value = "time".into()
            }
            (_, Value::String(text)) => *text = self.text(std::mem::take(text)),
            (_, Value::Array(items)) => {
                // Their order follows their times.
                if key == "managedFields" {
                    let identity = |it: &Value| {
                        ["manager", "operation", "subresource", "apiVersion"]
                            .map(|field| it[field].as_str().map(String::from))
                    };
                    items.sort_by_cached_key(|it| (identity(it), it["time"].is_null()));
                }
                for item in items {
                    self.visit("", item);
                }
            }
            (_, Value::Object(map)) => {
                // A list has the version of the whole store, which others write to as well.
                if map.contains_key("items")
                    && let Some(version) = map
                        .get_mut("metadata")
                        .and_then(|it| it.get_mut("resourceVersion"))
                {
                    *version = version.is_string().into();
                }
                // The references come before the managed fields that name them, which are in the order of the uids.
                if let Some(owners) = map.get_mut("ownerReferences") {
                    self.visit("", owners);
                }
                for (key, mut child) in std::mem::take(map) {
                    self.visit(&key, &mut child);
                    map.insert(self.text(key), child);
                }
            }
            _ => {}
        }
    }
}

fn number(seen: &mut BTreeMap<String, usize>, name: &str) -> usize {
    let next = seen.len();
    *seen.entry(name.to_owned()).or_insert(next)
}

fn message(text: &str) -> String {
    let mut text = text.to_owned();
    // The real server shows a struct or a list with the names of its Go fields.
    if let Some((lead, rest)) = text
        .split_once(" value: ")
        .filter(|(_, rest)| rest.starts_with(['{', '[']) || rest.starts_with("null"))
    {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let end = if values.next().is_some_and(|it| it.is_ok()) {
            values.byte_offset()
        } else {
            0
        };
        text = format!("{lead} value: ..{}", &rest[end..]);
    }
    MESSAGES.iter().fold(text, |text, (pattern, rest)| {
        pattern.replace_all(&text, *rest).into_owned()
    })
}

fn failure(status: &mut Value) {
    let text = status["message"].as_str().unwrap_or_default().to_owned();
    let Some(causes) = status
        .pointer_mut("/details/causes")
        .and_then(Value::as_array_mut)
    else {
        status["message"] = message(&text).into();
        return;
    };
    for cause in causes.iter_mut() {
        let detail = cause["message"].as_str().unwrap_or_default();
        cause["message"] = if cause["field"] == "patch" {
            "".into()
        } else {
            message(detail).into()
        };
    }
    // Their order follows Go's maps, and some checks run twice. The message repeats them.
    causes.sort_by_cached_key(Value::to_string);
    causes.dedup();
    let is_single = causes.len() == 1;
    status["message"] = match text.split_once(" is invalid: ") {
        Some((subject, _)) => subject.into(),
        None if is_single => message(&text).into(),
        None => text.split(':').next().into(),
    };
}
