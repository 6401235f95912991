//! Clean-up behind a finalizer, and objects that are being deleted.

use fleetwatch::{PerObject, prelude::*};
use serde_json::{Value, json};

use crate::fixture::{Fixture, NOTHING, Valued, child, config_maps, read};

/// Its clean-up is pending for as long as `blocker` exists, and fails while that says `fail`.
fn controller(f: &Fixture) -> Controller<PerObject<Valued>> {
    let reconcile = |_, cx: Context| async move {
        cx.apply_dynamic(&config_maps(), &child("effect", "made"))
            .await
            .map(drop)
    };
    Controller::per_object_in("c", f.parents(), reconcile).cleanup(
        "example.com/ours",
        |_, cx: Context| async move {
            match &*read(&cx, "blocker").await? {
                "-" => cx
                    .apply_dynamic(&config_maps(), &child("effect", "undone"))
                    .await
                    .map(|_| Cleanup::Done),
                "fail" => Err(Error::terminal("on purpose")),
                _ => Ok(Cleanup::Pending),
            }
        },
    )
}

#[tokio::test]
async fn the_finalizer_comes_before_any_effect_and_stays_until_the_clean_up_is_done() {
    let f = Fixture::new().await;
    f.put_parent("parent", "1").await;
    f.set_finalizers("parent", &["example.com/theirs"]).await;
    let started = f.start(controller(&f)).await;
    let first = started.new_runs().await.remove(0);
    assert_eq!(
        first
            .writes
            .iter()
            .map(|write| write.object.name.name())
            .collect::<Vec<_>>(),
        ["parent", "effect"]
    );

    let finalizers = async || f.get("parent").await["metadata"]["finalizers"].take();
    for blocker in ["pending", "fail"] {
        f.put("blocker", blocker).await;
        f.delete("parent").await;
        assert_eq!(started.new_keys().await, ["parent"]);
        assert_eq!(
            finalizers().await,
            json!(["example.com/theirs", "example.com/ours"])
        );
    }
    f.delete("blocker").await;
    assert_eq!(started.new_writes().await, ["apply effect", "patch parent"]);
    assert_eq!(finalizers().await, json!(["example.com/theirs"]));
    let status = started.controllers().await.remove(0);
    assert_eq!((status.keys, status.dependencies), (0, 0));
}

#[tokio::test]
async fn a_finalizer_that_someone_removes_is_put_back() {
    let f = Fixture::new().await;
    f.put_parent("parent", "1").await;
    let started = f.start(controller(&f)).await;
    started.new_writes().await;
    f.set_finalizers("parent", &[]).await;
    assert_eq!(started.new_writes().await, ["patch parent"]);
}

#[tokio::test]
async fn an_object_that_left_the_selection_is_still_cleaned_up_even_by_a_later_process() {
    for restart in [false, true] {
        let f = Fixture::new().await;
        f.put_parent("parent", "1").await;
        let mut started = Some(f.start(controller(&f)).await);
        started.as_ref().unwrap().new_writes().await;
        f.patch("parent", json!({"metadata": {"labels": null}}))
            .await;
        assert_eq!(started.as_ref().unwrap().new_writes().await, NOTHING);
        started.take_if(|_| restart);
        f.delete("parent").await;
        let started = if let Some(started) = started {
            started
        } else {
            f.start(controller(&f)).await
        };
        assert_eq!(started.new_writes().await, ["apply effect", "patch parent"]);
        assert_eq!(f.get("parent").await, Value::Null);
    }
}

#[tokio::test]
async fn a_terminating_object_is_reconciled_only_on_request() {
    let f = Fixture::new().await;
    f.put_parent("parent", "1").await;
    f.set_finalizers("parent", &["example.com/theirs"]).await;
    f.delete("parent").await;
    let idle = || Controller::per_object_in("c", f.parents(), |_, _| async { Ok::<_, Error>(()) });
    assert_eq!(f.start(controller(&f)).await.new_keys().await, NOTHING);
    assert_eq!(f.start(idle()).await.new_keys().await, NOTHING);
    assert_eq!(
        f.start(idle().include_terminating()).await.new_keys().await,
        ["parent"]
    );
}
