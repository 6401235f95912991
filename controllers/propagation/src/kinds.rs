//! Keeps a controller of sources running for each federated kind.

use std::{collections::HashMap, sync::Arc};

use fleetwatch::{ControllerGuard, Handle, Triggers, prelude::*};
use tokio::sync::{Mutex, watch};

use crate::{
    api::{
        self, fnv32, names,
        type_config::{self, SourceType, Stored},
    },
    reports::Shared,
    sources,
};

pub const CONTROLLER_PREFIX: &str = "propagate-";

/// It belongs to a task, so that the controllers go when the manager does.
pub struct Running {
    handle: Handle,
    guards: Mutex<HashMap<Kind, ControllerGuard>>,
}

pub struct Registry {
    pub shared: Arc<Shared>,
    pub running: watch::Receiver<std::sync::Weak<Running>>,
}

pub async fn lend(handle: Handle, to: watch::Sender<std::sync::Weak<Running>>) -> Result<()> {
    let running = Arc::new(Running {
        handle,
        guards: Mutex::default(),
    });
    to.send_replace(Arc::downgrade(&running));
    running.handle.stopping().await;
    // The manager lets their runs finish, which dropping a guard would not.
    running
        .guards
        .lock()
        .await
        .drain()
        .for_each(|(_, guard)| guard.detach());
    Ok(())
}

fn controller_name(kind: &SourceType) -> String {
    let plural: String = kind
        .plural_name
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(40)
        .collect();
    format!(
        "{CONTROLLER_PREFIX}{plural}-{:08x}",
        fnv32(&[&kind.group, "/", &kind.kind])
    )
}

pub async fn reconcile(cx: Context<Registry>) -> Result<()> {
    let (kinds, Registry { shared, running }) = (cx.derived(type_config::kinds).await?, cx.state());
    let running = running
        .clone()
        .wait_for(|it| it.strong_count() > 0)
        .await
        .ok()
        .and_then(|it| it.upgrade());
    let Some(running) = running else {
        return Ok(());
    };
    let mut guards = running.guards.lock().await;
    let is_federated = |kind: &Kind| {
        kinds
            .find(kind)
            .is_some_and(|config| config.source_type.version == kind.version())
    };
    for (kind, guard) in guards
        .extract_if(|kind, _| !is_federated(kind))
        .collect::<Vec<_>>()
    {
        tracing::info!("no longer propagating {kind:?}");
        guard.remove().await;
        shared.unregister(&kind);
    }
    for (_, config) in &kinds.0 {
        let kind = config.source_type.to_kind();
        if guards.contains_key(&kind) {
            continue;
        }
        tracing::info!("propagating {kind:?}");
        let (for_source, its_kind) = (shared.clone(), kind.clone());
        let register = move |triggers: Triggers| {
            for_source.register(&its_kind, &triggers);
            std::future::ready(Ok(()))
        };
        let controller = Controller::per_object_in(
            &controller_name(&config.source_type),
            Query::dynamic(&kind),
            sources::reconcile,
        );
        let controller = controller
            .include_terminating()
            .optional()
            .on_home()
            .syncing_source("reports", register);
        guards.insert(
            kind,
            running.handle.add_with_state(controller, shared.clone())?,
        );
    }
    Ok(())
}

/// Says what of a type config has no effect. The annotation outlasts the Event, and keeps a restart from repeating it.
pub async fn explain(stored: Object<Stored>, cx: Context) -> Result<()> {
    let mut notices = stored.spec.notices();
    match &stored.spec.content {
        Err(problem) => notices = vec![format!("Its kind is not propagated: {problem}")],
        Ok(config) => {
            let kinds = cx.derived(type_config::kinds).await?;
            let first = kinds
                .0
                .iter()
                .find(|(_, other)| other.source_type.id() == config.source_type.id());
            if let Some((name, _)) = first.filter(|(name, _)| name != stored.name()) {
                notices = vec![format!(
                    "It has no effect, since {name} names the same kind"
                )];
            }
        }
    }
    let note = (!notices.is_empty()).then(|| notices.join("; "));
    if stored.metadata.annotations.get(names::IGNORED) != note.as_ref() {
        api::set_annotation(&cx, &stored, names::IGNORED, note.as_deref()).await?;
        if let Some(note) = note {
            cx.publish(&stored, Event::warning("Ignored", note).action("Propagate"));
        }
    }
    Ok(())
}
