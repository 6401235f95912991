//! Webhooks that refuse a policy or a type config which is wrong in itself.

use fleetwatch::{
    StaticKind,
    prelude::*,
    webhook::{Review, Verdict, Webhook},
};

use crate::api::{
    Spec, WithSpec,
    override_policy::OverridePolicy,
    policy::Policy,
    type_config::TypeConfig,
    typed::{self, Typed},
};

/// A source names its policy in a label.
const LONGEST_POLICY_NAME: usize = 63;

pub fn add_to(manager: Manager) -> Manager {
    manager
        .webhook(validator::<typed::PropagationPolicy, Policy>(
            "propagation-policies",
        ))
        .webhook(validator::<typed::ClusterPropagationPolicy, Policy>(
            "propagation-cluster-policies",
        ))
        .webhook(validator::<typed::OverridePolicy, OverridePolicy>(
            "propagation-overrides",
        ))
        .webhook(validator::<typed::ClusterOverridePolicy, OverridePolicy>(
            "propagation-cluster-overrides",
        ))
        .webhook(validator::<typed::FederatedTypeConfig, TypeConfig>(
            "propagation-type-configs",
        ))
}

/// The controller checks all this again, so nothing needs to be refused while it is down.
fn validator<K: StaticKind, T: Spec + PartialEq + Send + Sync + 'static>(name: &str) -> Webhook {
    let judge = |new, review, _: Context| std::future::ready(judge::<K, T>(&new, &review));
    Webhook::validating(name, judge).fail_open(true)
}

fn judge<K: StaticKind, T: Spec + PartialEq + Send + Sync + 'static>(
    new: &Typed<K, WithSpec<T>>,
    review: &Review<Typed<K, WithSpec<T>>>,
) -> Result<Verdict> {
    let (spec, old) = (&new.0.spec, review.old()?);
    // What was stored while nobody checked can still be relabelled, or lose a finalizer.
    if old
        .as_ref()
        .is_some_and(|old| old.0.spec.digest == spec.digest)
    {
        return Ok(Verdict::allow());
    }
    if old.is_none()
        && Kind::of::<K>().name().ends_with("Policy")
        && review.name().len() > LONGEST_POLICY_NAME
    {
        return Ok(Verdict::allow().invalid(
            "metadata.name",
            "a label can name only a policy of at most 63 characters",
        ));
    }
    Ok(match &spec.content {
        Ok(_) => spec
            .notices()
            .into_iter()
            .fold(Verdict::allow(), Verdict::warn),
        Err(problem) => Verdict::refuse(problem),
    })
}
