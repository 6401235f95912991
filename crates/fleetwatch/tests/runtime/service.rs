//! A `tower::Service` in place of the network, and seeded randomness.

use fleetwatch::{Connection, prelude::*};
use fleetwatch_testenv::{eventually, wait_until_at_rest};
use serde_json::json;

use crate::{
    fixture::{Fixture, Valued, child, config_maps},
    fleet::Listed,
    in_memory::new_manager,
};

/// kube's own client stands in for the transport.
fn through_service(f: &Fixture) -> Connection {
    let client = f.proxy.client();
    Connection::service(tower::service_fn(move |request| {
        let client = client.clone();
        async move { client.send(request).await }
    }))
}

#[tokio::test]
async fn the_home_cluster_and_a_member_can_be_reached_through_a_service() {
    let (f, members) = (Fixture::new().await, Listed::new());
    members.put("east", Ok(through_service(&f)));
    let controller = Controller::per_object_in(
        "c",
        f.parents(),
        async |parent: Object<Valued>, cx: Context| {
            cx.cluster("east")
                .await?
                .apply_dynamic(&config_maps(), &child("copy", &parent.data.value))
                .await
                .map(drop)
        },
    );
    let manager = new_manager("test")
        .connection(through_service(&f))
        .namespace(&f.namespace);
    let running = manager
        .members(members.provider())
        .add(controller)
        .start()
        .await
        .unwrap();
    for value in ["1", "2"] {
        f.put_parent("a", value).await;
        eventually("the copy", async || {
            f.get("copy").await["data"]["value"] == value
        })
        .await;
    }
    wait_until_at_rest(&running).await;
}

#[tokio::test]
async fn one_seed_gives_one_generated_name() {
    let mut names = Vec::new();
    for seed in [1, 1, 2] {
        let f = Fixture::new().await;
        let manager = f
            .start_with(|manager| manager.tune(|tuning| tuning.seed(seed)))
            .await;
        let body = json!({"metadata": {"generateName": "a-"}});
        names.push(
            manager
                .context("c")
                .create_dynamic(&config_maps(), &body)
                .untracked()
                .await
                .unwrap()
                .name()
                .to_owned(),
        );
    }
    assert!(names[0] == names[1] && names[1] != names[2], "{names:?}");
}
