//! The text of an RBAC file.

use std::{collections::BTreeMap, fmt, str::FromStr};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use serde_json::json;

use super::rules::{Place, Right, Rules};
use crate::{
    Error,
    types::{name::is_dns_label, permission_log::Target},
};

const HEADER: &str = "\
# The rights that the tests make the operator need. `manifests` prints them as roles.
# To write this file anew: FLEETWATCH_UPDATE_RBAC=1 cargo test
";

/// A key whose last rule someone has deleted is null.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct File {
    cluster: Option<Vec<Rule>>,
    every_namespace: Option<Vec<Rule>>,
    own_namespace: Option<Vec<Rule>>,
    namespaces: Option<BTreeMap<String, Option<Vec<Rule>>>>,
    members: Option<Box<File>>,
}

/// `PolicyRule` would pass over a misspelt `resourceNames`, and so grant more.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    paths: Vec<String>,
    verbs: Vec<String>,
}

impl FromStr for Rules {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut rules = Self::default();
        let file = serde_saphyr::from_str::<Option<File>>(text);
        let file = file.map_err(|error| {
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned()
        });
        file.and_then(|file| rules.add(file.unwrap_or_default(), false))
            .map_err(|problem| Error::config(format!("the RBAC file is not valid: {problem}")))?;
        Ok(rules)
    }
}

impl Rules {
    fn add(&mut self, file: File, in_members: bool) -> Result<(), String> {
        let mut places = vec![
            (Place::Cluster, file.cluster),
            (Place::EveryNamespace, file.every_namespace),
            (Place::OwnNamespace, file.own_namespace),
        ];
        for (name, rules) in file.namespaces.into_iter().flatten() {
            if !is_dns_label(&name) {
                return Err(format!("{name:?} is not the name of a namespace"));
            }
            places.push((Place::Namespace(name), rules));
        }
        for (place, rules) in places {
            for rule in rules.iter().flatten() {
                self.0.extend(rule.rights(in_members, &place)?);
            }
        }
        match file.members {
            Some(_) if in_members => Err("members have no members".into()),
            Some(members) => self.add(*members, true),
            None => Ok(()),
        }
    }

    fn write_places(&self, f: &mut fmt::Formatter<'_>, in_members: bool) -> fmt::Result {
        let (margin, mut has_namespaces) = (if in_members { "  " } else { "" }, false);
        for (place, rules) in self.by_place(in_members) {
            let (key, margin) = match place {
                Place::Cluster => ("cluster".into(), margin.into()),
                Place::EveryNamespace => ("everyNamespace".into(), margin.into()),
                Place::OwnNamespace => ("ownNamespace".into(), margin.into()),
                Place::Namespace(name) => {
                    if !std::mem::replace(&mut has_namespaces, true) {
                        writeln!(f, "{margin}namespaces:")?;
                    }
                    (scalar(name), format!("{margin}  "))
                }
            };
            writeln!(f, "{margin}{key}:")?;
            for rule in rules {
                writeln!(f, "{margin}  - {}", in_one_line(rule))?;
            }
        }
        Ok(())
    }
}

impl Rule {
    fn rights(&self, in_members: bool, place: &Place) -> Result<Vec<Right>, String> {
        let words = [
            &self.api_groups,
            &self.resources,
            &self.resource_names,
            &self.paths,
            &self.verbs,
        ];
        if let Some(wildcard) = words.into_iter().flatten().find(|word| word.contains('*')) {
            return Err(format!("{wildcard:?} is a wildcard; name what is needed"));
        }
        let mut targets: Vec<_> = self.paths.iter().cloned().map(Target::Path).collect();
        if !targets.is_empty() && *place != Place::Cluster {
            return Err("nonResourceURLs belong under `cluster`".into());
        }
        for group in &self.api_groups {
            targets.extend(self.resources.iter().map(|resource| Target::Resource {
                group: group.clone(),
                resource: resource.clone(),
            }));
        }
        if targets.is_empty() || self.verbs.is_empty() {
            return Err(
                "a rule needs apiGroups, resources and verbs; the core group is \"\"".into(),
            );
        }
        let mut names: Vec<_> = self.resource_names.iter().cloned().map(Some).collect();
        names.extend(names.is_empty().then_some(None));
        let mut rights = Vec::new();
        for target in &targets {
            for name in &names {
                rights.extend(self.verbs.iter().map(|verb| Right {
                    in_members,
                    place: place.clone(),
                    target: target.clone(),
                    verb: verb.clone(),
                    name: name.clone(),
                }));
            }
        }
        Ok(rights)
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HEADER)?;
        self.write_places(f, false)?;
        if self.0.iter().any(|right| right.in_members) {
            writeln!(f, "members:")?;
        }
        self.write_places(f, true)
    }
}

fn in_one_line(rule: PolicyRule) -> String {
    let fields = [
        ("apiGroups", rule.api_groups),
        ("resources", rule.resources),
        ("resourceNames", rule.resource_names),
        ("nonResourceURLs", rule.non_resource_urls),
        ("verbs", Some(rule.verbs)),
    ];
    let field = |(key, words): (&str, Option<Vec<String>>)| {
        let words: Vec<_> = words?.iter().map(|word| scalar(word)).collect();
        Some(format!("{key}: [{}]", words.join(", ")))
    };
    let fields: Vec<_> = fields.into_iter().filter_map(field).collect();
    format!("{{{}}}", fields.join(", "))
}

/// Quoted, unless every YAML parser takes it for this text.
fn scalar(word: &str) -> String {
    let is_plain = word.starts_with(|c: char| c.is_ascii_lowercase())
        && word
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "./-".contains(c))
        && !["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(&word);
    if is_plain {
        word.into()
    } else {
        json!(word).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = r#"cluster:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {nonResourceURLs: ["/metrics"], verbs: [get]}
ownNamespace:
  - {apiGroups: [""], resources: [secrets], resourceNames: ["null"], verbs: [get]}
namespaces:
  "123":
    - {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}
members:
  everyNamespace:
    - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
"#;

    fn rules(text: &str) -> Rules {
        text.parse().unwrap()
    }

    #[test]
    fn a_file_reads_as_it_was_written_however_it_was_saved() {
        let written = rules(WHOLE).to_string();
        assert_eq!(written, format!("{HEADER}{WHOLE}"));
        for saved in [
            format!("\u{feff}{written}"),
            written.replace('\n', "\r\n"),
            format!("---\n{written}"),
        ] {
            assert_eq!(rules(&saved), rules(WHOLE));
        }
        for empty in ["", HEADER, "cluster:\nmembers:\n"] {
            assert_eq!(rules(empty), Rules::default());
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            (
                "cluster: [{apiGroups: ['*'], resources: [a], verbs: [get]}]",
                "wildcard",
            ),
            (
                "cluster: [{apiGroups: [a], resources: [a], resourceName: [b], verbs: [get]}]",
                "resourceName",
            ),
            (
                "cluster: [{resources: [a], verbs: [get]}]",
                "needs apiGroups",
            ),
            (
                "ownNamespace: [{nonResourceURLs: [/a], verbs: [get]}]",
                "under `cluster`",
            ),
            ("kind: ClusterRole", "kind"),
            ("namespaces: {Team A: []}", "Team A"),
        ] {
            let error = text.parse::<Rules>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_rule_that_was_narrowed_to_names_stays_so_while_those_suffice() {
        let get = |names: &str| {
            rules(&format!(
                "ownNamespace: [{{apiGroups: [''], resources: [secrets], resourceNames: [{names}], verbs: [get]}}]"
            ))
        };
        assert_eq!(get("a, b").updated(&get("a")), get("a"));
        assert_eq!(
            get("a, b").unused(&get("a")),
            ["get secrets named b in its own namespace"]
        );
        assert_eq!(
            get("a").missing(&get("a, b")),
            ["get secrets in its own namespace"]
        );
        assert_eq!(get("a").updated(&get("a, b")), get(""));
        assert_eq!(get("").updated(&get("a")), get(""));
    }
}
