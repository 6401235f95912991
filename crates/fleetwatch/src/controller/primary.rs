//! A controller's own objects, each of which has a key.

use std::sync::Arc;

use super::{
    inbox::{ClusterId, Inbox, Message},
    source::Triggers,
};
use crate::{
    Cause, Cluster, ClusterName, Key, Kind, ObjectName, Result,
    cache::{
        ChangeFilter, Found, Interest, Notice, ReadSpec, Role, Selection, Subscription, Watcher,
    },
    context::{key_handle::KeyRunner, run_context::RunContext, write::finalizers},
    object::{Record, ServerSelectors},
    scheduler::wake::Wake,
};

pub(crate) struct Primary {
    cluster: Cluster,
    kind: Kind,
    selected: (Selection, Subscription),
    /// Objects that have left the selection may still carry the controller's finalizer.
    terminating: Option<(Selection, Subscription)>,
    extra: Option<(ExtraKeys, Subscription)>,
}

/// Objects of another kind that each name a key, which then runs although its own object has gone.
pub(crate) struct ExtraKeys {
    pub kind: Kind,
    pub selection: Selection,
    pub name_of: fn(&Record) -> Option<ObjectName>,
}

impl Primary {
    /// `filter` says which changes to an object run its key.
    pub fn subscribe(
        query: &ReadSpec,
        filter: ChangeFilter,
        has_finalizer: bool,
        extra: Option<ExtraKeys>,
        cluster: &Cluster,
        triggers: &Triggers,
    ) -> Result<Self> {
        let subscribe =
            |kind: &Kind, selection: &Selection, filter: ChangeFilter, gate, name_of| {
                let feed = KeyFeed {
                    inbox: triggers.inbox.clone(),
                    cluster_state: triggers.cluster_state.clone(),
                    gate,
                    name_of,
                };
                let interest = Interest {
                    selection: selection.clone(),
                    filter,
                    role: Role::Primary,
                };
                cluster
                    .cache()
                    .kind(kind)
                    .subscribe(interest, &(Arc::new(feed) as _))
            };
        let selection = query.selection()?;
        let terminating = terminating_around(&selection)
            .filter(|_| has_finalizer)
            .map(|around| {
                // Metadata alone would not decode as the view.
                let filter = if around.scope == selection.scope {
                    filter.clone()
                } else {
                    ChangeFilter::OutsideStatus
                };
                let held = subscribe(&query.kind, &around, filter, None, own_name);
                (around, held)
            });
        let extra = extra.map(|extra| {
            let held = subscribe(
                &extra.kind,
                &extra.selection,
                ChangeFilter::Fields(Arc::default()),
                None,
                extra.name_of,
            );
            (extra, held)
        });
        let held = subscribe(
            &query.kind,
            &selection,
            filter,
            Some(triggers.gate),
            own_name,
        );
        Ok(Self {
            cluster: cluster.clone(),
            kind: query.kind.clone(),
            selected: (selection, held),
            terminating,
            extra,
        })
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// The dependency of every key on its own object.
    pub fn subscription(&self) -> &Subscription {
        &self.selected.1
    }

    /// Passes on each cause that keeps the objects from loading, and `Ok` if the keys are to start without some.
    pub async fn report_until_synced(&self, report: impl Fn(Result<()>)) {
        if self
            .selected
            .1
            .report_until_synced(|error| report(Err(error)))
            .await
        {
            report(Ok(()));
        }
    }

    /// The names of the keys for what is cached so far.
    pub fn names(&self, named: Option<&str>) -> Vec<ObjectName> {
        let own = std::iter::once(&self.selected)
            .chain(&self.terminating)
            .flat_map(|(selection, held)| {
                let narrower = named.map(|name| selection.named_in_any_namespace(name));
                held.finish_read(held.read(narrower.as_ref(), None))
                    .unwrap_or_default()
            });
        let mut names: Vec<_> = own.filter_map(|found| own_name(&found.record)).collect();
        if let Some((extra, held)) = &self.extra {
            names.extend(
                held.finish_read(held.read(None, None))
                    .unwrap_or_default()
                    .iter()
                    .filter_map(|found| (extra.name_of)(&found.record)),
            );
        }
        names
    }

    /// The object, with the key's own writes in it, and whether it is still selected.
    pub async fn read(
        &self,
        run_cx: &RunContext,
        name: &ObjectName,
    ) -> Result<Option<(Arc<Record>, bool)>> {
        let run_cx = run_cx.on(self.cluster.clone());
        if let Some(record) = self.read_from(&self.selected, &run_cx, name).await? {
            return Ok(Some((record, true)));
        }
        let Some(terminating) = &self.terminating else {
            return Ok(None);
        };
        let record = match self.read_from(terminating, &run_cx, name).await? {
            Some(record) if !finalizers::are_on(&run_cx, &record)? => None,
            Some(record) if terminating.0.scope != self.selected.0.scope => run_cx
                .reader()
                .fetch(&self.kind, name)
                .await?
                .filter(|whole| whole.uid() == record.uid()),
            other => other,
        };
        Ok(record.map(|record| (record, false)))
    }

    async fn read_from(
        &self,
        (selection, held): &(Selection, Subscription),
        run_cx: &RunContext,
        name: &ObjectName,
    ) -> Result<Option<Arc<Record>>> {
        match run_cx
            .reader()
            .read_through(&self.kind, held, Some(&selection.named(name)))
            .await
            .map(|mut found| found.pop())
        {
            Ok(Some(found)) => found.decode_error.map_or(Ok(Some(found.record)), Err),
            Err(error) if error.cause() != Cause::NotServed => Err(error),
            _ => Ok(None),
        }
    }

    /// Reads those of the [further objects](ExtraKeys) that `narrow` selects, through a context on their cluster.
    pub async fn read_extra(
        &self,
        run_cx: &RunContext,
        narrow: impl FnOnce(&Selection) -> Selection,
    ) -> Result<Vec<Found>> {
        let Some((extra, held)) = &self.extra else {
            return Ok(Vec::new());
        };
        run_cx
            .reader()
            .read_through(&extra.kind, held, Some(&narrow(&extra.selection)))
            .await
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
        let lasting = ServerSelectors {
            fields,
            ..ServerSelectors::default()
        };
        scope.metadata_only |= lasting != *selectors;
        scope.dedicated = (lasting != ServerSelectors::default() || lasting == *selectors)
            .then(|| Arc::new(lasting));
    }
    let can_leave = selection.criteria.is_some() || scope != selection.scope;
    can_leave.then(|| {
        Selection {
            scope,
            ..Selection::default()
        }
        .narrowed(|criteria| criteria.only_terminating = true)
    })
}

/// Turns changes to the controller's own objects into keys.
struct KeyFeed {
    inbox: Arc<Inbox>,
    cluster_state: ClusterId,
    gate: Option<usize>,
    name_of: fn(&Record) -> Option<ObjectName>,
}

impl Watcher for KeyFeed {
    fn notify(&self, notice: Notice<'_>) {
        match (&notice, self.gate) {
            (Notice::Changed { old, new, .. }, _) => {
                let cluster: ClusterName = self.cluster_state.0.clone();
                let name = new.or(*old).and_then(|record| (self.name_of)(record));
                if let (Some(name), Some(wake)) = (
                    name,
                    Wake::from_notice(&notice, self.inbox.wants_transitions()),
                ) {
                    let key = Key {
                        cluster,
                        object: Some(name),
                    };
                    self.inbox.send(Message::Trigger(key, wake));
                }
            }
            (Notice::Synced, Some(gate)) => self.inbox.send(Message::Gate {
                cluster_state: self.cluster_state.clone(),
                gate,
                state: Ok(()),
            }),
            _ => {}
        }
    }
}
