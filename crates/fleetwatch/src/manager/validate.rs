//! Mistakes in a manager's settings, found before anything connects.

use super::Manager;
use crate::{
    Cause, Error, Replicas, Result, controller::registry::check_compatible,
    types::name::is_dns_label,
};

impl Manager {
    pub(super) fn validate(&self, sharded: bool) -> Result<()> {
        let fail = |problem: String| Err(Error::new(Cause::Config, problem));
        let names = [
            ("the manager's name", Some(&self.name)),
            ("the namespace", self.namespace.as_ref()),
        ];
        let watched = self
            .watch_namespaces
            .iter()
            .flatten()
            .map(|name| ("the watched namespace", Some(name)));
        for (what, name) in names.into_iter().chain(watched) {
            if let Some(name) = name.filter(|name| !is_dns_label(name)) {
                return fail(format!(
                    "{what} {name:?} may have at most 63 lower-case letters, digits and inner dashes"
                ));
            }
        }
        if self.watch_namespaces.as_ref().is_some_and(Vec::is_empty) {
            return fail(
                "the list of namespaces to watch is empty; leave it out to watch all".into(),
            );
        }
        for (position, spec) in self.specs.iter().enumerate() {
            spec.validate(sharded, !self.providers.is_empty())?;
            check_compatible(spec, &self.specs[..position])?;
        }
        for (position, provider) in self.providers.iter().enumerate() {
            if provider
                .prefix
                .as_ref()
                .is_some_and(|prefix| prefix.is_empty() || prefix.contains('#'))
            {
                return fail("the prefix of a provider cannot be empty or contain #".into());
            }
            if self.providers[..position]
                .iter()
                .any(|earlier| earlier.prefix == provider.prefix)
            {
                return fail(
                    "two providers would name their members alike; give each its own prefix with members_as"
                        .into(),
                );
            }
        }
        if sharded && self.providers.is_empty() {
            return fail(
                "shards share the members of a fleet, but the manager has no provider of members"
                    .into(),
            );
        }
        self.replicas.iter().try_for_each(Replicas::validate)?;
        self.webhooks.validate()?;
        self.tuning.validate()
    }
}
