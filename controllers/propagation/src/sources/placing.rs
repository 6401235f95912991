//! Working out a source's plan from its policy, and only anew when there is a reason.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::prelude::*;
use serde_json::Value;

use super::Subject;
use crate::{
    api::{
        Checked, digest, items, member, names,
        outcome::some_of,
        policy::{Mode, Policy},
        record::{Leader, Plan, Problem, Record, Shares, State},
        source::{self, PolicyRef, node_ports_in, replicas_in},
    },
    content::{followers, node_ports, pod_spec_pointer, render::render},
    policies,
    records::collected,
    schedule::{Bar, Bars, Request, Scheduler},
};

const GPU: &str = "nvidia.com/gpu";

/// The members that the source's own policy gives it.
#[derive(Default)]
pub(super) struct Placed {
    pub shares: Shares,
    /// The members that have been down for too long.
    pub failed: BTreeSet<String>,
    pub state: State,
}

/// Why a source cannot be placed.
enum Stop {
    /// Its owner has to correct something.
    Mistake(Problem),
    Failure(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

fn mistake(reason: &'static str) -> impl Fn(String) -> Stop {
    move |message| Stop::Mistake(Problem::new(reason, message))
}

fn ignored<T>(policy: &Checked<T>, name: &PolicyRef) -> impl Iterator<Item = String> {
    policy
        .ignored
        .iter()
        .map(move |path| format!("{path} of {name} has no effect"))
}

impl Subject<'_> {
    pub(super) async fn plan(&self) -> Result<Plan> {
        let (source, before) = (&self.source, &self.previous.state);
        let mut placed = if source.is_deleted {
            Placed {
                state: State {
                    followers: before.followers.clone(),
                    is_ending: true,
                    ..State::default()
                },
                ..Placed::default()
            }
        } else {
            match self.place().await {
                Ok(placed) => placed,
                Err(Stop::Failure(error)) => return Err(error),
                Err(Stop::Mistake(problem)) => {
                    let state = State {
                        inputs: String::new(),
                        problem: Some(problem.into()),
                        is_ending: false,
                        triggers: if self.returned().next().is_some() {
                            String::new()
                        } else {
                            before.triggers.clone()
                        },
                        ..before.clone()
                    };
                    Placed {
                        shares: self.current(),
                        failed: BTreeSet::new(),
                        state,
                    }
                }
            }
        };
        placed.state.policies = source
            .policy()
            .into_iter()
            .chain(source.override_policies())
            .collect();
        placed.state.is_dry_run =
            source.is_set(names::DRY_RUN) && self.previous.members().next().is_none();
        let roles = self.roles(&placed);
        (placed.state.needed_in, placed.state.is_abandoned) = (self.needed_in(&roles), false);
        placed.state.former = self.former();
        let leader = |leader: &Object<Record>| Leader {
            group: leader.kind.group().into(),
            kind: leader.kind.name().into(),
            namespace: leader.namespace().unwrap_or_default().into(),
            name: leader.source.name().into(),
        };
        Ok(Plan {
            roles: roles.into(),
            follows: self.leaders.iter().map(leader).collect(),
            state: placed.state,
        })
    }

    /// The shares so far, of the members that are not being removed or have been added again.
    fn current(&self) -> Shares {
        let mut shares = self.previous.roles.scheduled();
        shares.retain(|name, _| {
            self.members
                .get(name)
                .is_some_and(|member| !member.is_deleted)
        });
        shares.extend(
            self.returned()
                .map(|(name, share)| (name.to_owned(), share)),
        );
        shares
    }

    async fn place(&self) -> Result<Placed, Stop> {
        let source = &self.source;
        source
            .check_annotations()
            .map_err(mistake("BadAnnotation"))?;
        let overrides = policies::overrides(self.cx, source)
            .await?
            .map_err(mistake("BadOverridePolicy"))?;
        let (template, mut placed) = (source::template(source)?, Placed::default());
        placed.state.inputs = source.inputs(&template, self.config);
        if placed.state.inputs == self.previous.state.inputs {
            placed
                .state
                .assigned_ports
                .clone_from(&self.previous.state.assigned_ports);
        } else if !node_ports_in(&template, self.config).is_empty() {
            let managed = self.cx.managed_fields_untracked(source).await?;
            placed.state.assigned_ports = node_ports::assigned(&template, &managed);
        }
        placed.state.notices = source.notices();
        for (name, policy) in &overrides {
            placed.state.notices.extend(ignored(&policy.spec, name));
        }
        if let Some(name) = source
            .policy()
            .filter(|_| source.annotation(names::NOT_FEDERATED).is_none())
        {
            let policy = policies::read(self.cx, &name, &source.object_name())
                .await?
                .map_err(mistake("BadPolicy"))?;
            placed.state.notices.extend(ignored(&policy.spec, &name));
            self.schedule(&policy.spec, &template, &mut placed).await?;
        } else {
            let slip = source
                .unknown_like("pol")
                .filter(|_| source.policy().is_none());
            if let Some((key, _)) = slip.filter(|_| !self.current().is_empty()) {
                let problem = format!(
                    "it has {key} and not the label {}, so its copies stay",
                    names::POLICY
                );
                return Err(mistake("BadPolicy")(problem));
            }
            // The followers stay for as long as a copy does.
            placed
                .state
                .followers
                .clone_from(&self.previous.state.followers);
            if source.annotation(names::NO_SCHEDULING).is_some() {
                placed.shares = self.current();
            }
        }
        // Replicas must not leave one member for another in which they cannot be written.
        if !overrides.is_empty() && placed.shares != self.current() {
            for (name, member, share) in placed
                .shares
                .iter()
                .filter_map(|(name, share)| Some((name, self.members.get(name)?, share)))
            {
                let rendered = render(
                    template.clone(),
                    self.config,
                    *share,
                    &overrides,
                    (name, &member.labels),
                );
                rendered
                    .map_err(|problem| format!("For {name}, {problem}"))
                    .map_err(mistake("BadOverridePolicy"))?;
            }
        }
        Ok(placed)
    }

    async fn schedule(
        &self,
        stored: &Checked<Policy>,
        template: &Value,
        placed: &mut Placed,
    ) -> Result<(), Stop> {
        let (source, before, state) = (&self.source, &self.previous.state, &mut placed.state);
        let policy = stored
            .content
            .as_ref()
            .map_err(Clone::clone)
            .map_err(mistake("BadPolicy"))?;
        let request = Request::new(policy, source).map_err(mistake("BadAnnotation"))?;
        let policy = &request.policy;
        let pod = pod_spec_pointer(&self.config.source_type)
            .and_then(|pointer| template.pointer(pointer));
        if !policy.disable_follower_scheduling && source.namespace().is_some() {
            state.followers = followers::of(source, pod.unwrap_or(&Value::Null))
                .map_err(mistake("BadAnnotation"))?;
        }
        let replicas =
            replicas_in(template, self.config).filter(|_| policy.scheduling_mode == Mode::Divide);
        if policy.scheduling_mode == Mode::Divide
            && replicas.is_none()
            && (pod.is_some() || template["spec"]["replicas"].is_number())
        {
            state.notices.push("it is duplicated and not divided, since no pathDefinition.replicasSpec leads to its replicas".into());
        }
        if policy.scheduling_mode == Mode::Divide
            && replicas.is_none()
            && self.current().values().any(Option::is_some)
        {
            let problem = "its replicas are divided, but the FederatedTypeConfig's pathDefinition.replicasSpec no longer leads to them";
            return Err(mistake("BadTypeConfig")(problem.into()));
        }
        if !policy.disable_follower_scheduling
            && before.followers != state.followers
            && !self.is_rolled_out()
        {
            // The pods of the earlier template still need what that named.
            state.followers.extend_from_slice(&before.followers);
            state.followers.sort();
            state.followers.dedup();
        }
        let unknown: Vec<_> = policy
            .placement
            .iter()
            .filter(|it| self.members.get(&it.cluster).is_none())
            .collect();
        if !unknown.is_empty() {
            let names = some_of(unknown.iter().map(|it| it.cluster.clone()), ", ");
            let problem =
                format!("the placement names {names}, but there is no such FederatedCluster");
            let listed: BTreeSet<_> = policy.placement.iter().map(|it| &it.cluster).collect();
            // A slip in a member's name must not delete what runs there.
            if let Some(dropped) = self
                .current()
                .into_keys()
                .find(|name| !listed.contains(name))
            {
                return Err(mistake("BadPolicy")(format!(
                    "{problem}, so {dropped} keeps its copy"
                )));
            }
            state.notices.push(problem);
        }
        if let Some(migration) = policy
            .auto_migration
            .as_ref()
            .filter(|_| replicas.is_some())
        {
            state.migrate_after = migration
                .threshold()
                .filter(|_| self.config.migrates())
                .map(|it| it.as_secs());
            match state.migrate_after {
                Some(_) => state.room = self.room(state.inputs == before.inputs),
                None => state.notices.push(
                    "autoMigration has no effect, since the FederatedTypeConfig does not enable it"
                        .into(),
                ),
            }
        }
        let current = self.current();
        if self.config.runs_once() && source.has_ended {
            if current.is_empty() {
                state
                    .notices
                    .push("it has ended, and so is started in no member".into());
            }
            placed.shares = current;
            return Ok(());
        }
        if source.annotation(names::NO_SCHEDULING).is_some()
            || (policy.reschedule_policy.disable_rescheduling && !current.is_empty())
        {
            let running = current.values().copied().sum::<Option<u64>>();
            if let Some((wanted, running)) = replicas
                .zip(running)
                .filter(|(wanted, running)| wanted != running)
            {
                let message = format!(
                    "{running} replicas are placed and not {wanted}, since rescheduling is turned off"
                );
                state.problem = Some(Problem::new("ReplicasNotPlaced", message).into());
            }
            placed.shares = current;
            return Ok(());
        }
        let bars = Bars::new(
            &request,
            &self.members,
            &current,
            self.cx.state().options.failover_after,
            self.cx.now(),
        );
        bars.changes_in
            .inspect(|delay| self.cx.requeue_after(*delay));
        placed.failed = bars
            .by_member
            .iter()
            .filter(|(_, bar)| **bar == Bar::Failed)
            .map(|(name, _)| (*name).into())
            .collect();
        let containers = items(&pod.unwrap_or(&Value::Null)["containers"]);
        let demands: Vec<_> = containers
            .iter()
            .map(|container| &container["resources"])
            .collect();
        let wants_gpu = demands
            .iter()
            .any(|it| !it["limits"][GPU].is_null() || !it["requests"][GPU].is_null());
        let scheduler = Scheduler {
            request: &request,
            members: &self.members,
            bars: &bars,
            kind: member::served_as(&self.config.source_type),
            key: &source.object_name().to_string(),
            replicas,
            weighed_by: if wants_gpu { GPU } else { "cpu" },
            current: &current,
            room: &state.room,
        };
        let content = (policy
            .reschedule_policy
            .reschedule_when
            .policy_content_changed
            != Some(false))
        .then_some(stored.digest);
        let asked = (
            source.policy(),
            content,
            names::SCHEDULING.map(|key| source.annotation(key)),
            replicas,
            demands,
        );
        state.triggers = format!("{:x}", digest(&(asked, scheduler.triggers())));
        let has_other_members = current != self.previous.roles.scheduled();
        if state.triggers == before.triggers
            && !has_other_members
            && !current.is_empty()
            && !before
                .awaited
                .iter()
                .any(|name| self.members.is_ready(name))
        {
            state.awaited.clone_from(&before.awaited);
            placed.shares = current;
            return Ok(());
        }
        let decision = scheduler.decide(&member::resources(self.cx).await?);
        if decision.problem.is_some() {
            // Any change may make room, so every run tries again.
            state.triggers.clear();
        }
        (placed.shares, state.awaited, state.problem) = (
            decision.shares,
            decision.awaited,
            decision.problem.map(Box::new),
        );
        state
            .awaited
            .extend(unknown.iter().map(|it| it.cluster.clone()));
        Ok(())
    }

    /// Whether no member has pods of an earlier template, as far as the kind's status can tell.
    fn is_rolled_out(&self) -> bool {
        let is_done = |name: &String| {
            self.fresh_summary(name)
                .is_some_and(|it| it.rolled_out == Some(self.source.generation))
        };
        !collected::has_summaries(self.config) || self.current().keys().all(is_done)
    }

    /// A member that has been cut back to its room reports no lack of it. The estimate then stands until the source
    /// is scaled, or a minimum would send the replicas straight back.
    fn room(&self, keeps_estimates: bool) -> BTreeMap<String, u64> {
        let mut room = self.previous.state.room.clone();
        room.retain(|name, _| keeps_estimates && self.members.get(name).is_some());
        for (name, share) in self.current() {
            match self
                .fresh_summary(&name)
                .map(|summary| (summary.room, summary.is_ready))
            {
                Some((Some(estimate), _)) => drop(room.insert(name, estimate)),
                Some((None, true)) if share > room.get(&name).copied() => drop(room.remove(&name)),
                _ => {}
            }
        }
        room
    }
}
