//! FederatedTypeConfig: a kind to propagate, and where its replicas are.

use fleetwatch::prelude::*;
use serde::{Deserialize, Serialize};

use super::{API_VERSION, Checked, Spec, names, require};

const OVERRIDE_CONTROLLER: &str = "kubeadmiral.io/overridepolicy-controller";

pub fn kind() -> Kind {
    Kind::new(API_VERSION, "FederatedTypeConfig")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TypeConfig {
    pub source_type: SourceType,
    controllers: Vec<Vec<String>>,
    pub path_definition: Paths,
    pub status_collection: Collection,
    status_aggregation: Switch,
    auto_migration: Switch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceType {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural_name: String,
    pub scope: String,
}

/// Dotted paths. An empty one is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Paths {
    pub label_selector: String,
    pub replicas_spec: String,
    pub replicas_status: String,
    pub available_replicas_status: String,
    pub ready_replicas_status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Collection {
    pub enabled: bool,
    pub fields: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Switch {
    enabled: Option<bool>,
}

impl SourceType {
    pub fn to_kind(&self) -> Kind {
        match &*self.group {
            "" => Kind::new(&self.version, &self.kind),
            group => Kind::new(format!("{group}/{}", self.version), &self.kind),
        }
    }

    /// Such as `deployments.apps`.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural_name, self.group)
            .trim_end_matches('.')
            .into()
    }

    /// The group and the kind, to match on.
    pub fn id(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }
}

impl Paths {
    pub fn of_status(&self) -> impl Iterator<Item = &str> {
        let all = [
            &self.replicas_status,
            &self.available_replicas_status,
            &self.ready_replicas_status,
        ];
        all.into_iter()
            .filter_map(|path| path.strip_prefix("status."))
    }
}

/// For a group and a kind, whether or not a type config names them.
pub fn runs_once(id: (&str, &str)) -> bool {
    matches!(id, ("batch", "Job") | ("", "Pod"))
}

impl TypeConfig {
    /// Stands in for that of a kind which is no longer federated.
    pub fn bare(kind: &Kind) -> Self {
        let source_type = SourceType {
            group: kind.group().into(),
            version: kind.version().into(),
            kind: kind.name().into(),
            ..SourceType::default()
        };
        Self {
            source_type,
            ..Self::default()
        }
    }

    pub fn aggregates(&self) -> bool {
        self.status_aggregation.enabled != Some(false)
    }

    /// A Job or a Pod that has ended would run again if its copy were made anew, as after its time to live.
    pub fn runs_once(&self) -> bool {
        runs_once(self.source_type.id())
    }

    pub fn holds_data(&self) -> bool {
        matches!(
            self.source_type.id(),
            ("", "PersistentVolumeClaim" | "PersistentVolume")
        )
    }

    pub fn migrates(&self) -> bool {
        self.auto_migration.enabled == Some(true) && !self.path_definition.label_selector.is_empty()
    }
}

impl Spec for TypeConfig {
    fn notices(&self) -> Vec<String> {
        let steps = || self.controllers.iter().flatten();
        let others = steps().filter(|step| {
            ![names::SCHEDULER, names::FOLLOWER, OVERRIDE_CONTROLLER].contains(&step.as_str())
        });
        let mut notices: Vec<_> = others
            .map(|step| format!("{step} in spec.controllers has no effect"))
            .collect();
        for usual in [names::SCHEDULER, OVERRIDE_CONTROLLER] {
            if !self.controllers.is_empty() && steps().all(|step| step != usual) {
                notices.push(format!(
                    "spec.controllers leaves out {usual}, whose policies apply all the same"
                ));
            }
        }
        if self.auto_migration.enabled == Some(true) && !self.migrates() {
            notices.push(
                "spec.autoMigration has no effect without spec.pathDefinition.labelSelector".into(),
            );
        }
        notices
    }

    fn validate(&self) -> Result<(), String> {
        let (source, paths) = (&self.source_type, &self.path_definition);
        let is_name = |text: &str| {
            text.chars()
                .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || "-.".contains(it))
        };
        require(
            is_name(&source.group),
            "spec.sourceType.group is no API group such as apps",
        )?;
        require(
            !source.version.is_empty() && is_name(&source.version),
            "spec.sourceType.version is no version such as v1",
        )?;
        require(!source.kind.is_empty(), "spec.sourceType.kind is missing")?;
        let is_plural = !source.plural_name.is_empty() && is_name(&source.plural_name);
        require(
            is_plural,
            "spec.sourceType.pluralName is no name such as configmaps",
        )?;
        require(
            ["Namespaced", "Cluster"].contains(&&*source.scope),
            "spec.sourceType.scope must be Namespaced or Cluster",
        )?;
        let is_record = source.group == super::GROUP
            && ["FederatedObject", "CollectedStatus"]
                .iter()
                .any(|it| source.kind.ends_with(it));
        require(
            !is_record,
            "spec.sourceType is one of the federation's own records",
        )?;
        let defined = [
            &paths.label_selector,
            &paths.replicas_spec,
            &paths.replicas_status,
            &paths.available_replicas_status,
            &paths.ready_replicas_status,
        ];
        for path in defined
            .into_iter()
            .filter(|path| !path.is_empty())
            .chain(&self.status_collection.fields)
        {
            let is_dotted = !path.contains(['[', ' '])
                && !path.starts_with('/')
                && path.split('.').all(|step| !step.is_empty());
            require(
                is_dotted,
                &format!("{path:?} is no dotted path such as spec.replicas"),
            )?;
        }
        let is_content = |path: &String| {
            !matches!(
                path.split('.').next(),
                Some("metadata" | "type" | "immutable")
            )
        };
        require(
            source.id() != ("", "Secret") || !self.status_collection.fields.iter().any(is_content),
            "spec.statusCollection.fields would copy the content of Secrets",
        )
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Stored {
    pub metadata: Meta,
    pub spec: Checked<TypeConfig>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    creation_timestamp: String,
    pub annotations: super::Strings,
}

/// The kinds that are propagated, each with the name of its config.
#[derive(PartialEq)]
pub struct Kinds(pub Vec<(String, TypeConfig)>);

impl Kinds {
    /// Whatever its version.
    pub fn find(&self, kind: &Kind) -> Option<&TypeConfig> {
        self.0
            .iter()
            .map(|(_, config)| config)
            .find(|config| config.source_type.id() == (kind.group(), kind.name()))
    }
}

/// A derived value. Of the configs that name one kind, the oldest counts.
pub async fn kinds(cx: Context) -> Result<Kinds> {
    let stored = super::none_unless_served(cx.list_dynamic::<Stored>(&kind()).each().await)?;
    let mut stored: Vec<_> = stored.into_iter().flatten().collect();
    stored.sort_by(|a, b| {
        a.metadata
            .creation_timestamp
            .cmp(&b.metadata.creation_timestamp)
    });
    let mut kinds = Kinds(Vec::new());
    for object in stored {
        if let Ok(config) = &object.spec.content
            && kinds.find(&config.source_type.to_kind()).is_none()
        {
            kinds.0.push((object.name().into(), config.clone()));
        }
    }
    Ok(kinds)
}
