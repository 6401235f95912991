//! Views: the part of a kind that a reader decodes and is woken by.

use std::{collections::BTreeMap, fmt, marker::PhantomData, ops::Deref};

use kube::api::{DynamicObject, ObjectMeta};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, Visitor},
};

use crate::StaticKind;

/// What a read can decode an object into. Every suitable type is one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read from a cluster",
    label = "needs `Deserialize + PartialEq + Send + Sync`",
    note = "a custom resource needs `#[kube(derive = \"PartialEq\")]`, and `PartialEq` on its spec and status",
    note = "any other struct needs `#[derive(Deserialize, PartialEq)]`"
)]
pub trait Readable: DeserializeOwned + PartialEq + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: DeserializeOwned + PartialEq + Send + Sync + 'static> Readable for V {}

/// A struct that names part of a kind.
///
/// Only its fields are decoded, and only a change to them, or a new uid, wakes the reader. A whole
/// `k8s-openapi` or `kube::CustomResource` type is the widest view of its kind.
///
/// ```
/// use fleetwatch::{View, k8s_openapi::api::core::v1::Pod};
/// use serde::Deserialize;
///
/// #[derive(Debug, Deserialize, PartialEq)]
/// struct Placement {
///     spec: PlacementSpec,
/// }
///
/// #[derive(Debug, Deserialize, PartialEq)]
/// #[serde(rename_all = "camelCase")]
/// struct PlacementSpec {
///     node_name: Option<String>,
/// }
///
/// impl View for Placement {
///     type Kind = Pod;
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read from a cluster",
    note = "a custom resource needs `#[kube(derive = \"PartialEq\")]`, and `PartialEq` on its spec and status",
    note = "any other struct needs `#[derive(Deserialize, PartialEq)]` and `impl View for {Self} {{ type Kind = ...; }}`"
)]
pub trait View: Readable {
    /// The kind that this is a view of.
    type Kind: StaticKind;

    /// Set this if the view has nothing but `metadata`. The server then sends nothing else.
    const METADATA_ONLY: bool = false;
}

#[diagnostic::do_not_recommend]
impl<K: StaticKind + Readable> View for K {
    type Kind = K;
}

/// Whether metadata serves the view. One that says so and has other fields would read them as absent.
pub(crate) fn is_metadata_only<V: View>() -> bool {
    V::METADATA_ONLY && !matches!(V::deserialize(FieldsProbe), Err(HasOtherFields(true)))
}

/// A deserializer that only looks at the names of a struct's fields, and answers through its error.
struct FieldsProbe;

#[derive(Debug, thiserror::Error)]
#[error("only the fields were asked for")]
struct HasOtherFields(bool);

impl de::Error for HasOtherFields {
    fn custom<T>(_: T) -> Self {
        Self(false)
    }
}

impl<'de> Deserializer<'de> for FieldsProbe {
    type Error = HasOtherFields;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, HasOtherFields> {
        Err(HasOtherFields(false))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, HasOtherFields> {
        Err(HasOtherFields(fields.iter().any(|field| {
            !matches!(*field, "metadata" | "apiVersion" | "kind")
        })))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// The labels of a `K`. Without a `K` it serves dynamic reads.
pub struct Labels<K = DynamicObject>(BTreeMap<String, String>, PhantomData<fn() -> K>);

/// The metadata of a `K`. Without a `K` it serves dynamic reads.
///
/// `resource_version` is empty here, since it moves with every write; [`Object`](crate::Object) has it.
pub struct Metadata<K = DynamicObject>(ObjectMeta, PhantomData<fn() -> K>);

#[derive(Deserialize)]
struct WithMetadata<M> {
    metadata: M,
}

impl<'de, K> Deserialize<'de> for Labels<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct OnlyLabels {
            labels: Option<BTreeMap<String, String>>,
        }
        let object = WithMetadata::<OnlyLabels>::deserialize(deserializer)?;
        Ok(Self(
            object.metadata.labels.unwrap_or_default(),
            PhantomData,
        ))
    }
}

impl<'de, K> Deserialize<'de> for Metadata<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = WithMetadata::<ObjectMeta>::deserialize(deserializer)?;
        Ok(Self(
            ObjectMeta {
                resource_version: None,
                ..object.metadata
            },
            PhantomData,
        ))
    }
}

macro_rules! metadata_view {
    ($view:ident, $content:ty) => {
        impl<K: StaticKind> View for $view<K> {
            type Kind = K;
            const METADATA_ONLY: bool = true;
        }

        impl<K> Deref for $view<K> {
            type Target = $content;

            fn deref(&self) -> &$content {
                &self.0
            }
        }

        impl<K> Clone for $view<K> {
            fn clone(&self) -> Self {
                Self(self.0.clone(), PhantomData)
            }
        }

        impl<K> PartialEq for $view<K> {
            fn eq(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }

        impl<K> fmt::Debug for $view<K> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

metadata_view!(Labels, BTreeMap<String, String>);
metadata_view!(Metadata, ObjectMeta);
