//! The parameters of a request.

use serde_json::{Value, json};

use super::{Call, UnknownFields};
use crate::{
    json::{Json, quote},
    status::{Result, Status, Subject},
    validation::{At, Errors},
};

const KNOWN: &[&str] = &[
    "allowWatchBookmarks",
    "continue",
    "dryRun",
    "fieldManager",
    "fieldSelector",
    "fieldValidation",
    "force",
    "gracePeriodSeconds",
    "includeObject",
    "labelSelector",
    "limit",
    "orphanDependents",
    "pretty",
    "propagationPolicy",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "timeout",
    "timeoutSeconds",
    "watch",
];
const MANAGER_LIMIT: usize = 128;

pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(
            form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    pub fn check_known(&self) -> Result<()> {
        match self
            .0
            .iter()
            .find(|(name, _)| !KNOWN.contains(&name.as_str()))
        {
            Some((name, _)) => Err(Status::not_modelled(format!(
                "the parameter {}",
                quote(name)
            ))),
            None => Ok(()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)
            .map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn number(&self, name: &str) -> Result<Option<i64>> {
        let malformed = |text| {
            Status::bad_request(format!(
                "strconv.ParseInt: parsing {}: invalid syntax",
                quote(text)
            ))
        };
        self.get(name)
            .map(|text| text.parse().map_err(|_| malformed(text)))
            .transpose()
    }

    fn dry_run(&self) -> Value {
        self.0
            .iter()
            .filter(|(key, _)| key == "dryRun")
            .map(|(_, value)| value.as_str())
            .collect()
    }

    /// Reads the options of a create, update or patch into the call. `kind` is the name of their type.
    pub fn read_write_options(
        &self,
        call: &mut Call,
        kind: &str,
        is_apply: bool,
        user_agent: &str,
    ) -> Result<()> {
        let mut errors = Errors::default();
        let manager = self.text("fieldManager");
        if is_apply && manager.is_empty() {
            errors.required("fieldManager", "is required for apply patch");
        } else if !is_apply && kind == "PatchOptions" && self.get("force").is_some() {
            errors.forbidden("force", "may not be specified for non-apply patch");
        }
        if manager.len() > MANAGER_LIMIT {
            errors.too_long("fieldManager", MANAGER_LIMIT);
        }
        for (index, character) in manager.char_indices().filter(|(_, it)| it.is_control()) {
            let detail = format!(
                "invalid character U+{:04X} (at position {index})",
                u32::from(character)
            );
            errors.invalid_text("fieldManager", manager, detail);
        }
        call.is_dry_run = check_dry_run(&self.dry_run(), &mut errors);
        call.unknown_fields = match self.text("fieldValidation") {
            "Ignore" => UnknownFields::Ignore,
            "Strict" => UnknownFields::Strict,
            other => {
                errors.one_of(
                    &At::new(&other.into(), "fieldValidation"),
                    &["", "Ignore", "Strict", "Warn"],
                );
                UnknownFields::Warn
            }
        };
        let program = user_agent.split('/').next().unwrap_or_default();
        let name = [manager, program].into_iter().find(|name| !name.is_empty());
        call.manager = name
            .unwrap_or("unknown")
            .chars()
            .take(MANAGER_LIMIT)
            .collect();
        Subject::new("meta.k8s.io", kind, "").check(errors)
    }

    /// The `DeleteOptions` of a request without a body.
    pub fn delete_options(&self) -> Result<Value> {
        let mut options = json!({ "dryRun": self.dry_run() });
        options.set("gracePeriodSeconds", self.number("gracePeriodSeconds")?);
        options.set("propagationPolicy", self.get("propagationPolicy"));
        options.set("orphanDependents", self.flag("orphanDependents"));
        Ok(options)
    }

    /// Returns whether the delete is a dry run.
    pub fn check_delete_options(options: &Value) -> Result<bool> {
        let mut errors = Errors::default();
        if let Some(policy) = At::new(options, "").find("propagationPolicy") {
            if !options["orphanDependents"].is_null() {
                errors.invalid(
                    &policy,
                    "orphanDependents and deletionPropagation cannot be both set",
                );
            }
            if !["Foreground", "Background", "Orphan"].contains(&policy.text()) {
                errors.unsupported(&policy, &["Foreground", "Background", "Orphan", "nil"]);
            }
        }
        let is_dry_run = check_dry_run(&options["dryRun"], &mut errors);
        Subject::new("meta.k8s.io", "DeleteOptions", "").check(errors)?;
        Ok(is_dry_run)
    }

    pub fn check_list_options(&self, is_watch: bool) -> Result<()> {
        const MATCH: &str = "resourceVersionMatch";
        let mut errors = Errors::default();
        let (matching, version) = (self.text(MATCH), self.text("resourceVersion"));
        let has_initial = self.get("sendInitialEvents").is_some();
        let mut forbid = |is_wrong: bool, field, detail| {
            if is_wrong {
                errors.forbidden(field, detail);
            }
        };
        let is_matching = !matching.is_empty();
        forbid(
            is_matching && !self.text("continue").is_empty(),
            MATCH,
            "resourceVersionMatch is forbidden when continue is provided",
        );
        let supported: &[&str] = if is_watch {
            forbid(
                has_initial && matching != "NotOlderThan",
                MATCH,
                "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
            );
            forbid(
                is_matching && !has_initial,
                MATCH,
                "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
            );
            &["NotOlderThan"]
        } else {
            forbid(
                is_matching && version.is_empty(),
                MATCH,
                "resourceVersionMatch is forbidden unless resourceVersion is provided",
            );
            forbid(
                matching == "Exact" && version == "0",
                MATCH,
                r#"resourceVersionMatch "exact" is forbidden for resourceVersion "0""#,
            );
            forbid(
                has_initial,
                "sendInitialEvents",
                "sendInitialEvents is forbidden for list",
            );
            &["Exact", "NotOlderThan", ""]
        };
        if is_matching {
            errors.one_of(&At::new(&matching.into(), MATCH), supported);
        }
        Subject::new("meta.k8s.io", "ListOptions", "").check(errors)
    }
}

fn check_dry_run(values: &Value, errors: &mut Errors) -> bool {
    if values.items().iter().any(|value| value != "All") {
        errors.unsupported(&At::new(values, "dryRun"), &["All"]);
    }
    !values.is_blank()
}
