//! A controller's presence in one cluster: its own objects, warm reads and sources there.

use std::sync::Arc;

use tokio_util::sync::DropGuard;

use super::{
    Installation, Triggers,
    fan_out::deferred,
    inbox::{Inbox, LaneId, Message, unique_id},
    link::Link,
    plan::{Duty, Plan},
};
use crate::{
    Cause, Cluster, ClusterName, Error, Key, Kind, ObjectName, Result, Wait,
    cache::{Interest, Lens, Notice, ReadSpec, Role, Selection, Subscription, Watcher},
    flood::sparingly,
    object::{Record, ServerSelectors},
    tasks::Tasks,
};

pub(super) struct Lane {
    pub id: LaneId,
    pub cluster: Cluster,
    /// Runs and sources. They end with the lane.
    pub tasks: Tasks,
    pub primary: Option<Arc<Primary>>,
    /// What the first run waits for. Each is cleared when it is ready.
    gates: Vec<Option<Wait>>,
    _warm: Vec<Subscription>,
    _stop: DropGuard,
}

/// The controller's own objects.
pub(super) struct Primary {
    cluster: Cluster,
    kind: Kind,
    selected: (Selection, Subscription),
    /// Objects that have left the selection may still carry the controller's finalizer.
    terminating: Option<(Selection, Subscription)>,
    /// For a fan-out with hooks: the Secrets that keep deleted objects for this member.
    deferred: Option<(Selection, Subscription)>,
}

impl Lane {
    pub fn open(
        plan: &Plan,
        installation: &Arc<Installation>,
        cluster: Cluster,
        inbox: &Inbox,
        tasks: Tasks,
    ) -> Result<Self> {
        let id = (cluster.name().clone(), unique_id());
        let mut gates = Vec::new();
        let mut triggers = |source: Arc<str>, gated: bool| {
            gates.push(gated.then(|| Wait { cluster: id.0.clone(), source: source.clone(), error: None }));
            let (cluster, installation) = (cluster.clone(), installation.clone());
            Triggers {
                source,
                cluster,
                installation,
                inbox: inbox.clone(),
                lane: id.clone(),
                gate: gates.len() - 1,
            }
        };
        let mut primary = None;
        if let Some(spec) = &plan.primary {
            let triggers = triggers(format!("the list of {}", spec.kind).into(), true);
            let kept_in = if matches!(plan.duty, Duty::Member(_)) { &installation.home } else { &cluster };
            let objects = Arc::new(Primary::subscribe(spec, plan, kept_in, &triggers)?);
            primary = Some(objects.clone());
            tasks.spawn(async move {
                objects.selected.1.report_until_synced(|error| triggers.report(Err(error))).await
            });
        }
        if let Duty::Member(fan_out) = &plan.duty
            && fan_out.field.is_some()
        {
            tasks.spawn(fan_out.clone().follow_reachability(cluster.clone()));
        }
        for source in &plan.sources {
            tasks.spawn(
                source.clone().keep_running(plan.name.clone(), triggers(source.name.clone(), source.syncing)),
            );
        }
        let warm = plan.warm.iter().map(|spec| cluster.hold(spec)).collect::<Result<_>>()?;
        Ok(Self { id, cluster, _stop: tasks.stop_on_drop(), tasks, primary, gates, _warm: warm })
    }

    pub fn handle_gate(&mut self, gate: usize, state: Result<(), Error>) {
        match (self.gates.get_mut(gate), state) {
            (Some(gate), Ok(())) => *gate = None,
            (Some(Some(wait)), Err(error)) => wait.error = Some(error),
            _ => {}
        }
    }

    /// The keys for what is cached so far.
    pub fn keys(&self) -> Vec<Key> {
        let key = |object| Key { cluster: self.id.0.clone(), object };
        self.primary
            .as_ref()
            .map_or_else(|| vec![key(None)], |primary| primary.names().map(Some).map(key).collect())
    }

    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.gates.iter().flatten()
    }

    /// Gives each wait that has no cause yet the one that it is taking too long.
    pub fn handle_sync_timeout(&mut self, plan: &Plan, waited: std::time::Duration) {
        let controller = &*plan.name;
        for wait in self.gates.iter_mut().flatten() {
            let late = || {
                Error::new(Cause::NotSynced, format!("not synced within {waited:?}"))
                    .in_cluster(&wait.cluster)
            };
            let error = wait.error.get_or_insert_with(late);
            if plan.optional && error.cause() == Cause::NotServed {
                continue;
            }
            let message = format!("has not started, and still waits for {}: {error}", wait.source);
            sparingly!(WARN, controller, &wait.cluster, message, controller);
        }
    }
}

impl Primary {
    fn subscribe(spec: &ReadSpec, plan: &Plan, cluster: &Cluster, triggers: &Triggers) -> Result<Self> {
        let feed = |gate, name_of| {
            Arc::new(KeyFeed { inbox: triggers.inbox.clone(), lane: triggers.lane.clone(), gate, name_of })
                as _
        };
        let subscribe = |kind: &Kind, selection: Selection, lens: Lens, feed| {
            let interest = Interest { selection: selection.clone(), lens, role: Role::Primary };
            (selection, cluster.cache().kind(kind).subscribe(interest, &feed))
        };
        let (selection, lens) = (spec.selection()?, plan.primary_lens(spec, &triggers.installation.name));
        let terminating = terminating_around(&selection).filter(|_| plan.has_finalizer()).map(|around| {
            // Metadata alone would not decode as the view.
            let lens = if around.scope == selection.scope { lens.clone() } else { Lens::OutsideStatus };
            subscribe(&spec.kind, around, lens, feed(None, own_name))
        });
        let deferred = match &plan.duty {
            Duty::Member(fan_out) if plan.has_finalizer() => {
                let waiting = fan_out.deferred_in(&triggers.installation, &triggers.lane.0);
                Some(subscribe(
                    &deferred::kind(),
                    waiting,
                    Lens::Fields(Arc::default()),
                    feed(None, deferred::object_name),
                ))
            }
            _ => None,
        };
        Ok(Self {
            cluster: cluster.clone(),
            kind: spec.kind.clone(),
            selected: subscribe(&spec.kind, selection, lens, feed(Some(triggers.gate), own_name)),
            terminating,
            deferred,
        })
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    fn names(&self) -> impl Iterator<Item = ObjectName> {
        let cached =
            |(_, held): &(Selection, Subscription)| held.give_up(held.read(None, None)).unwrap_or_default();
        let own = std::iter::once(&self.selected).chain(&self.terminating).flat_map(cached);
        let deferred =
            self.deferred.iter().flat_map(cached).filter_map(|found| deferred::object_name(&found.record));
        own.filter_map(|found| own_name(&found.record)).chain(deferred)
    }

    /// The object, with the key's own writes in it, and whether it is still selected.
    pub async fn read(
        &self,
        plan: &Plan,
        link: &Link,
        name: &ObjectName,
    ) -> Result<Option<(Arc<Record>, bool)>> {
        let link = link.on(self.cluster.clone());
        if let Some(record) = self.read_from(&self.selected, &link, name).await? {
            return Ok(Some((record, true)));
        }
        let Some(terminating) = &self.terminating else { return Ok(None) };
        let record = match self.read_from(terminating, &link, name).await? {
            Some(record) if !plan.holds_finalizer(&record)? => None,
            Some(record) if terminating.0.scope != self.selected.0.scope => {
                link.fetch(&self.kind, name).await?.filter(|whole| whole.uid() == record.uid())
            }
            other => other,
        };
        Ok(record.map(|record| (record, false)))
    }

    async fn read_from(
        &self,
        (selection, held): &(Selection, Subscription),
        link: &Link,
        name: &ObjectName,
    ) -> Result<Option<Arc<Record>>> {
        match link
            .read_through(&self.kind, held, Some(&selection.named(name)))
            .await
            .map(|mut found| found.pop())
        {
            Ok(Some(found)) => found.doubt.map_or(Ok(Some(found.record)), Err),
            Err(error) if error.cause() != Cause::NotServed => Err(error),
            _ => Ok(None),
        }
    }

    /// The Secrets that keep earlier objects of this name. A process that may not read them has stored none.
    pub async fn read_deferred(&self, hub: &Link, name: &ObjectName) -> Result<Vec<Arc<Record>>> {
        let Some((selection, held)) = &self.deferred else { return Ok(Vec::new()) };
        match hub.read_through(&deferred::kind(), held, Some(&deferred::of_object(selection, name))).await {
            Err(error) if error.cause() == Cause::Forbidden => Ok(Vec::new()),
            found => Ok(found?.into_iter().map(|found| found.record).collect()),
        }
    }
}

fn own_name(record: &Record) -> Option<ObjectName> {
    Some(ObjectName::from_path(record.path()))
}

/// The terminating objects that may once have been in a selection, if any can leave it.
fn terminating_around(selection: &Selection) -> Option<Selection> {
    let mut scope = selection.scope.clone();
    if let Some(selectors) = scope.dedicated.take() {
        // The server hides what leaves a dedicated watch, so this takes the metadata of all that could have.
        let mut fields = selectors.fields.clone();
        fields.0.retain(|term| match &*term.field {
            "metadata.name" | "metadata.namespace" => true,
            field => field == "spec.nodeName" && term.equal && !term.value.is_empty(),
        });
        let lasting = ServerSelectors { fields, ..ServerSelectors::default() };
        scope.metadata_only |= lasting != *selectors;
        scope.dedicated =
            (lasting != ServerSelectors::default() || lasting == *selectors).then(|| Arc::new(lasting));
    }
    let can_leave = selection.criteria.is_some() || scope != selection.scope;
    can_leave.then(|| {
        Selection { scope, ..Selection::default() }.narrowed(|criteria| criteria.only_terminating = true)
    })
}

/// Turns changes to the controller's own objects into keys.
struct KeyFeed {
    inbox: Inbox,
    lane: LaneId,
    gate: Option<usize>,
    name_of: fn(&Record) -> Option<ObjectName>,
}

impl Watcher for KeyFeed {
    fn notify(&self, notice: Notice<'_>) {
        match (&notice, self.gate) {
            (Notice::Changed { old, new, .. }, _) => {
                let cluster: ClusterName = self.lane.0.clone();
                let name = new.or(*old).and_then(|record| (self.name_of)(record));
                if let (Some(name), Some(wake)) = (name, self.inbox.wake_for(&notice)) {
                    let key = Key { cluster, object: Some(name) };
                    self.inbox.send(Message::Trigger(key, wake));
                }
            }
            (Notice::Synced, Some(gate)) => {
                self.inbox.send(Message::Gate { lane: self.lane.clone(), gate, state: Ok(()) })
            }
            _ => {}
        }
    }
}
