//! Types that stand for kinds, where an index or a webhook needs one.

use std::marker::PhantomData;

use fleetwatch::{Readable, StaticKind, View};
use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Deserializer};

use super::{API_VERSION, GROUP, VERSION};

macro_rules! kinds {
    ($($name:ident $plural:literal $scope:ty;)*) => {$(
        pub struct $name(ObjectMeta);

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &str = API_VERSION;
            const GROUP: &str = GROUP;
            const KIND: &str = stringify!($name);
            const VERSION: &str = VERSION;
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.0
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.0
            }
        }
    )*};
}

kinds! {
    FederatedObject "federatedobjects" NamespaceResourceScope;
    ClusterFederatedObject "clusterfederatedobjects" ClusterResourceScope;
    PropagationPolicy "propagationpolicies" NamespaceResourceScope;
    ClusterPropagationPolicy "clusterpropagationpolicies" ClusterResourceScope;
    OverridePolicy "overridepolicies" NamespaceResourceScope;
    ClusterOverridePolicy "clusteroverridepolicies" ClusterResourceScope;
    FederatedTypeConfig "federatedtypeconfigs" ClusterResourceScope;
}

/// `V` as a view of the kind `K`.
pub struct Typed<K, V>(pub V, PhantomData<fn() -> K>);

impl<'de, K, V: Deserialize<'de>> Deserialize<'de> for Typed<K, V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(V::deserialize(from)?, PhantomData))
    }
}

impl<K, V: PartialEq> PartialEq for Typed<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K: StaticKind, V: Readable> View for Typed<K, V> {
    type Kind = K;
}
