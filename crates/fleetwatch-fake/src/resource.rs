//! One version of one kind, as it is served.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use crate::{
    cluster::Cluster,
    json::{Json, quote},
    request::Call,
    schema::Type,
    status::{Result, Status, Subject},
    store::{Key, Stored},
    validation::{At, Errors, names},
};

/// The [`Resource::form`] of what is stored as the built-in kinds serve it.
pub(crate) const BUILT_IN_FORM: u64 = 1;

/// The form of a reply that is never stored, and so is served as it is.
pub(crate) const REPLY_FORM: u64 = 2;

pub(crate) struct Resource {
    pub group: String,
    pub version: String,
    pub api_version: String,
    pub kind: String,
    pub list_kind: String,
    pub plural: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub is_namespaced: bool,
    pub is_custom: bool,
    /// Its path in etcd, below `/registry`.
    pub collection: Arc<str>,
    /// Tells this definition of the stored version from others. `None` for another version.
    pub form: Option<u64>,
    pub ty: Arc<Type>,
    pub subresources: Vec<&'static str>,
    pub scale: Option<ScalePaths>,
    /// The `additionalPrinterColumns` of a custom resource.
    pub columns: Value,
    /// What every request is warned of.
    pub warning: Option<String>,
    pub strategy: Arc<dyn Strategy>,
}

#[derive(Clone)]
pub(crate) struct ScalePaths {
    pub wanted: String,
    pub current: String,
    pub selector: Option<String>,
}

/// The ways in which the kinds' storage differs.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub name: names::Rule,
    pub has_generation: bool,
    /// Whether a PUT can create.
    pub creates_on_update: bool,
    pub needs_version_to_update: bool,
    /// Whether a delete answers with the object, in place of a `Status`.
    pub returns_deleted: bool,
    pub keeps_status_on_create: bool,
    /// Whether a finalizer may lack a domain.
    pub takes_any_finalizer: bool,
    /// Whether a create reports errors in the metadata only if there are no others.
    pub checks_metadata_last: bool,
    /// The fields that a write to the status does not manage.
    pub not_in_status: &'static [&'static str],
}

impl Rules {
    pub const PLAIN: Self = Self {
        name: names::subdomain,
        has_generation: false,
        creates_on_update: false,
        needs_version_to_update: false,
        returns_deleted: false,
        keeps_status_on_create: false,
        takes_any_finalizer: false,
        checks_metadata_last: false,
        not_in_status: &["spec"],
    };
    pub const WITH_GENERATION: Self = Self {
        has_generation: true,
        ..Self::PLAIN
    };
}

/// What one kind adds to the steps of a write, in their order. `old` is absent on a create.
pub(crate) trait Strategy: Send + Sync {
    fn rules(&self) -> Rules {
        Rules::PLAIN
    }

    /// Drops unknown fields and returns their paths.
    fn decode(
        &self,
        ty: &Type,
        object: &mut Value,
        _is_applied: bool,
    ) -> Result<Vec<String>, String> {
        let unknown = crate::schema::decode::decode(ty, object)?;
        crate::kinds::apply_defaults(ty, object);
        Ok(unknown)
    }

    /// The mutating admission plugins, and the refusal of what is not modelled.
    fn admit(
        &self,
        _object: &mut Value,
        _old: Option<&Value>,
        _call: &Call,
        _cluster: &Cluster,
    ) -> Result<()> {
        Ok(())
    }

    /// Hands out addresses and ports.
    fn allocate(
        &self,
        _object: &mut Value,
        _old: Option<&Value>,
        _call: &Call,
        _cluster: &mut Cluster,
    ) -> Result<()> {
        Ok(())
    }

    /// Sets the fields that are the server's to set. The status has been reset.
    fn prepare(&self, _object: &mut Value, _old: Option<&Value>, _now: &str) {}

    /// The same for a write to the status. The spec has been reset.
    fn prepare_status(&self, _object: &mut Value, _old: &Value) {}

    fn starts_generation(&self, object: &Value, old: &Value) -> bool {
        object["spec"] != old["spec"]
    }

    fn validate(&self, _object: &At, _old: Option<&Value>, _errors: &mut Errors) {}

    fn validate_status(&self, _object: &At, _old: &Value, _errors: &mut Errors) {}

    /// The validating admission plugins.
    fn approve(
        &self,
        _object: &Value,
        _old: Option<&Value>,
        _call: &Call,
        _cluster: &Cluster,
    ) -> Result<()> {
        Ok(())
    }

    /// Converts to the stored version.
    fn write(&self, _ty: &Type, _object: &mut Value) {}

    /// Whether [`Strategy::read`] would change an object that was just written in the stored version.
    fn changes_on_read(&self, _object: &Value) -> bool {
        false
    }

    /// Converts from the stored version.
    fn read(&self, _ty: &Type, _object: &mut Value) {}

    /// The JSON pointer of a stored field that a reply leaves out.
    fn hidden(
        &self,
        _object: &Value,
        _is_metadata_only: bool,
        _is_raw: bool,
    ) -> Option<&'static str> {
        None
    }

    /// The type of another version that an object can be converted to directly.
    fn type_of(&self, _api_version: &str) -> Option<Arc<Type>> {
        None
    }

    /// The object in another version, if a webhook converts the kind.
    fn converted(&self, _object: &Value, _api_version: &str) -> Option<Value> {
        None
    }

    /// The value that a field selector compares, if the field is supported.
    fn selectable(&self, _object: &Value, _field: &str) -> Option<String> {
        None
    }
}

impl Resource {
    pub fn has(&self, subresource: &str) -> bool {
        self.subresources.contains(&subresource)
    }

    pub fn key(&self, namespace: &str, name: &str) -> Key {
        let namespace = if self.is_namespaced { namespace } else { "" };
        Key::new(self.collection.clone(), namespace, name)
    }

    /// For errors that name the resource.
    pub fn subject<'a>(&'a self, name: &'a str) -> Subject<'a> {
        Subject::new(&self.group, &self.plural, name)
    }

    /// For errors that name the kind.
    pub fn kind_subject<'a>(&'a self, name: &'a str) -> Subject<'a> {
        // Both APIs store the core kind.
        let group = if &*self.collection == "events" {
            ""
        } else {
            &self.group
        };
        Subject::new(group, &self.kind, name)
    }

    /// A stored object in this version.
    pub fn read<'a>(&self, stored: &'a Stored) -> Cow<'a, Value> {
        if self.form == Some(stored.form) || stored.form == REPLY_FORM {
            return Cow::Borrowed(&stored.value);
        }
        let mut object = stored.value.clone();
        self.strategy.read(&self.ty, &mut object);
        object.set("apiVersion", self.api_version.as_str());
        Cow::Owned(object)
    }

    pub fn selectable(&self, object: &Value, field: &str) -> Option<String> {
        match field {
            "metadata.name" => Some(object.meta("name").text().to_owned()),
            "metadata.namespace"
                if self.is_namespaced
                    || self.group == "rbac.authorization.k8s.io"
                    || self.group == "apiextensions.k8s.io" =>
            {
                Some(object.meta("namespace").text().to_owned())
            }
            _ => self.strategy.selectable(object, field),
        }
    }

    pub fn check_selectable(&self, field: &str) -> Result<()> {
        if self.selectable(&Value::Null, field).is_some() {
            return Ok(());
        }
        let has_own_fields = ["Event", "Namespace", "Node", "Pod", "Secret", "Service"]
            .contains(&self.kind.as_str());
        Err(Status::bad_request(match self.kind.as_str() {
            _ if self.is_custom || has_own_fields => format!("field label not supported: {field}"),
            "Job" => format!("field label {} not supported for Job", quote(field)),
            _ => format!(
                r#"{} is not a known field selector: only "metadata.name", "metadata.namespace""#,
                quote(field)
            ),
        }))
    }
}
