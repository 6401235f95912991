//! A kind as a value.

use std::{
    any::TypeId,
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, LazyLock},
};

use foldhash::HashMap;
use kube::{Resource, core::NamespaceResourceScope};
use parking_lot::RwLock;

/// A Rust type that stands for one kind: a `k8s-openapi` type or a `kube::CustomResource`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the type of a Kubernetes kind",
    label = "expected a `k8s-openapi` type or a `kube::CustomResource`",
    note = "for JSON, name the kind, as in `cx.apply_json::<Pod>(&json)`; for a kind chosen at run time, use the `_dynamic` method",
    note = "an `Object` that was read is changed with `cx.patch`, or by applying a new value with only your fields",
    note = "if this is such a type, `cargo tree -d` may show two versions of `k8s-openapi` or `kube`"
)]
pub trait StaticKind: Resource<DynamicType = (), Scope: 'static> + 'static {}

#[diagnostic::do_not_recommend]
impl<K: Resource<DynamicType = (), Scope: 'static> + 'static> StaticKind for K {}

/// A group, version and kind. Dynamic reads and writes take one.
#[derive(Clone)]
pub struct Kind(Arc<Names>);

struct Names {
    api_version: String,
    kind: String,
    route: Option<Route>,
}

/// Where a server serves a kind.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub plural: Arc<str>,
    pub namespaced: bool,
}

impl Kind {
    /// A kind named as in a manifest, such as `("apps/v1", "Deployment")`. Each cluster's discovery
    /// supplies its plural and scope.
    pub fn new(api_version: impl Into<String>, kind: impl Into<String>) -> Self {
        Self(Arc::new(Names {
            api_version: api_version.into(),
            kind: kind.into(),
            route: None,
        }))
    }

    /// The kind of a Rust type.
    pub fn of<K: StaticKind>() -> Self {
        // Every typed read comes through here, so it must not allocate.
        static KNOWN: LazyLock<RwLock<HashMap<TypeId, Kind>>> = LazyLock::new(RwLock::default);
        if let Some(kind) = KNOWN.read().get(&TypeId::of::<K>()) {
            return kind.clone();
        }
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let kind = Self(Arc::new(Names {
            api_version: K::api_version(&()).into(),
            kind: K::kind(&()).into(),
            route: Some(Route {
                plural: K::plural(&()).into(),
                namespaced,
            }),
        }));
        KNOWN.write().insert(TypeId::of::<K>(), kind.clone());
        kind
    }

    /// The API version, such as `apps/v1`, or `v1` for the core group.
    pub fn api_version(&self) -> &str {
        &self.0.api_version
    }

    /// The group. It is empty for the core group.
    pub fn group(&self) -> &str {
        self.0
            .api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// The version within the group.
    pub fn version(&self) -> &str {
        self.0.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// The name of the kind, such as `Deployment`.
    pub fn name(&self) -> &str {
        &self.0.kind
    }

    /// The plural and scope, if they are known without discovery.
    pub(crate) fn route(&self) -> Option<&Route> {
        self.0.route.as_ref()
    }

    /// Whether kube-apiserver itself defines the kind. Some other groups in `k8s.io` are CRDs.
    pub(crate) fn is_built_in(&self) -> bool {
        const GROUPS: [&str; 18] = [
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "authentication",
            "authorization",
            "certificates",
            "coordination",
            "discovery",
            "events",
            "flowcontrol.apiserver",
            "internal.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "resource",
            "scheduling",
            "storage",
            "storagemigration",
        ];
        let group = self.group();
        !group.contains('.')
            || group
                .strip_suffix(".k8s.io")
                .is_some_and(|stem| GROUPS.contains(&stem))
    }

    pub(crate) fn is_version_of(&self, other: &Self) -> bool {
        (self.group(), self.name()) == (other.group(), other.name())
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.api_version() == "v1" && self.name() == "Secret"
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.name() == other.name() && self.api_version() == other.api_version())
    }
}

impl Eq for Kind {}

impl Hash for Kind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.api_version(), self.name()).hash(state);
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.api_version())
    }
}
