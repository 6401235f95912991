//! The operator: a ConfigMap, a Service and a Deployment for each App.

use std::{sync::Arc, time::Duration};

use bench_common::{App, children, stay};
use futures::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        predicates,
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use serde_json::json;

use crate::{Kind, Setup, reflect};

struct State {
    client: Client,
    config_maps: Store<ConfigMap>,
}

async fn reconcile(app: Arc<App>, state: Arc<State>) -> kube::Result<Action> {
    let namespace = app.namespace().unwrap_or_default();
    let defaults = state
        .config_maps
        .get(&ObjectRef::new(children::DEFAULTS).within(&namespace));
    apply(
        &state.client,
        &app,
        children::config_map(&app, defaults.as_deref()),
    )
    .await?;
    apply(&state.client, &app, children::service(&app)).await?;
    apply(&state.client, &app, children::deployment(&app)).await?;

    let status = children::status(&app);
    if app.status.as_ref() != Some(&status) {
        let patch = Patch::Merge(json!({"status": status}));
        let apps = Api::<App>::namespaced(state.client.clone(), &namespace);
        apps.patch_status(&app.name_any(), &PatchParams::default(), &patch)
            .await?;
    }
    Ok(Action::await_change())
}

async fn apply<K>(client: &Client, owner: &App, mut child: K) -> kube::Result<()>
where
    K: Kind<Scope = NamespaceResourceScope>,
{
    child
        .owner_references_mut()
        .extend(owner.controller_owner_ref(&()));
    let api = Api::<K>::namespaced(client.clone(), &owner.namespace().unwrap_or_default());
    api.patch(
        &child.name_any(),
        &PatchParams::apply("bench").force(),
        &Patch::Apply(&child),
    )
    .await?;
    Ok(())
}

pub async fn run(setup: Setup) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let (config_maps, events) = reflect::<ConfigMap>(&client, setup);
    let (apps, app_events) = reflect::<App>(&client, setup);
    let mut changed_apps = app_events.applied_objects().boxed();
    if setup == Setup::Tuned {
        changed_apps = changed_apps
            .predicate_filter(predicates::generation, Default::default())
            .boxed();
    }
    let concerned = {
        let apps = apps.clone();
        move |config_map: ConfigMap| -> Vec<ObjectRef<App>> {
            let namespace = config_map.namespace().unwrap_or_default();
            if config_map.name_any() == children::DEFAULTS {
                let heirs =
                    apps.state_filter(|app| app.metadata.namespace.as_ref() == Some(&namespace));
                return heirs
                    .iter()
                    .map(|app| ObjectRef::from_obj(&**app))
                    .collect();
            }
            let owners = config_map.owner_references().iter();
            owners
                .filter_map(|owner| ObjectRef::from_owner_ref(Some(&namespace), owner, ()))
                .collect()
        }
    };
    let controller = Controller::for_stream(changed_apps, apps)
        .watches_stream(events.touched_objects(), concerned)
        .owns(
            Api::<Service>::all(client.clone()),
            watcher::Config::default(),
        )
        .owns(
            Api::<Deployment>::all(client.clone()),
            watcher::Config::default(),
        )
        .with_config(Config::default().concurrency(16))
        .run(
            reconcile,
            |_, _, _| Action::requeue(Duration::from_secs(1)),
            Arc::new(State {
                client,
                config_maps,
            }),
        );
    tokio::spawn(controller.for_each(async |_| {}));
    stay().await
}
