//! The forms in which a context takes bodies, namespaces and selectors.

use std::collections::BTreeMap;

use fleetwatch::{
    k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::LabelSelector},
    prelude::*,
};
use serde_json::json;

use crate::fixture::{Fixture, child, names, read};

#[tokio::test]
async fn labels_select_as_their_text_does_and_an_absent_namespace_changes_nothing() -> Result<()> {
    let (fixture, other) = (Fixture::new().await, Fixture::new().await);
    let own = fixture.namespace.as_str();
    fixture
        .put_labelled("a", "1", json!({"of": own, "tier": "web"}))
        .await;
    fixture.put_labelled("b", "1", json!({"of": own})).await;
    other.put_labelled("c", "1", json!({"of": own})).await;
    let (_started, cx) = fixture.context().await;
    let ours = || cx.list::<ConfigMap>().matching([("of", own)]);

    let web = BTreeMap::from([("tier".to_owned(), "web".to_owned())]);
    assert_eq!(names(&ours().matching(&web).await?), "a");
    let in_spec = LabelSelector {
        match_labels: Some(web),
        ..LabelSelector::default()
    };
    assert_eq!(names(&ours().matching(&in_spec).await?), "a");
    let error = ours().matching([("tier", "web,of")]).await.unwrap_err();
    assert!(
        error.to_string().contains("is not a valid label value"),
        "{error}"
    );

    assert_eq!(ours().namespace(None::<&str>).await?.len(), 3);
    assert_eq!(
        ours().namespace(own).namespace(None::<&str>).await?.len(),
        2
    );
    let found = ours().namespace(Some(&other.namespace)).await?;
    assert_eq!(names(&found), "c");
    assert!(
        cx.get::<ConfigMap>("c")
            .namespace(found[0].namespace())
            .await?
            .is_some()
    );
    Ok(())
}

#[tokio::test]
async fn json_is_written_as_a_static_kind_and_a_helper_without_state_is_tracked() {
    let fixture = Fixture::new().await;
    fixture.put("source", "1").await;
    let copy = async |cx: Context<&'static str>| {
        let value = read(&cx.without_state(), "source").await?;
        cx.apply_json::<ConfigMap>(child(cx.state(), &value))
            .await?;
        let set = cx
            .set_json::<ConfigMap>("set")
            .namespace(cx.own_namespace());
        set.apply([child(&format!("member-{value}"), "")]).await?;
        if cx.get::<ConfigMap>("once").await?.is_none() {
            cx.create_json::<ConfigMap>(child("once", &value)).await?;
        }
        Ok::<_, Error>(())
    };
    let controller = Controller::per_cluster("copy", copy);
    let started = fixture
        .start_with(|manager| manager.add_with_state(controller, "copy"))
        .await;
    started.new_runs().await;
    fixture.put("source", "2").await;
    started.new_runs().await;
    assert_eq!(
        fixture.existing().await,
        ["copy", "member-2", "once", "source"]
    );
    assert_eq!(fixture.get("copy").await["data"], child("", "2")["data"]);
}
