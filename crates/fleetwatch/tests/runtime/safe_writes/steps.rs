//! Several applies of one object or status in a run, and several writers of one list of conditions.

use fleetwatch::{PerObject, prelude::*};
use fleetwatch_testenv::{Fault, Match, audit, eventually};
use serde_json::{Value, json};

use crate::fixture::{Fixture, config_maps, widget_crd};

/// Applies each of the widget's `steps` to a child's data and to the status.
fn stepping(f: &Fixture) -> Controller<PerObject<Value>> {
    Controller::per_object_in(
        "c",
        super::all_widgets(f),
        |widget: Object<Value>, cx: Context| async move {
            for step in widget["spec"]["steps"].as_array().unwrap() {
                cx.apply_dynamic(
                    &config_maps(),
                    &json!({"metadata": {"name": "a"}, "data": step}),
                )
                .await?;
                cx.apply_status(&widget, step).await?;
            }
            Ok::<_, Error>(())
        },
    )
}

async fn stored(f: &Fixture) -> [Value; 2] {
    [
        f.get("a").await["data"].take(),
        f.plane.get(&f.widget_path("w")).await["status"].take(),
    ]
}

#[tokio::test]
async fn the_applies_of_one_run_add_up_and_the_key_rests() {
    let f = Fixture::with_widgets().await;
    for (steps, sum) in [
        (
            json!([{"a": "1"}, {"b": "1"}, {"c": "1"}]),
            json!({"a": "1", "b": "1", "c": "1"}),
        ),
        (
            json!([{"a": "1", "b": "1", "c": "1"}]),
            json!({"a": "1", "b": "1", "c": "1"}),
        ),
        (
            json!([{"a": "1"}, {"a": "1", "d": "1"}]),
            json!({"a": "1", "d": "1"}),
        ),
        (json!([{"d": "2"}]), json!({"d": "2"})),
    ] {
        f.put_widget("w", json!({"steps": steps})).await;
        let started = f.start(stepping(&f)).await;
        started.new_writes().await;
        assert_eq!(stored(&f).await, [sum.clone(), sum]);

        f.proxy.clear_requests();
        f.plane
            .patch(
                &f.widget_path("w"),
                json!({"metadata": {"labels": {"poke": steps.to_string().len().to_string()}}}),
            )
            .await;
        assert_eq!(started.new_keys().await, ["w"]);
        let restarted = f.start(stepping(&f)).await;
        restarted.new_writes().await;
        assert_eq!(f.writes_sent(), 0, "{steps}");
        audit(&restarted).await;
    }
}

#[tokio::test]
async fn a_later_value_wins_and_a_step_that_is_no_longer_taken_loses_its_fields() {
    let f = Fixture::with_widgets().await;
    let started = f.start(stepping(&f)).await;
    let many: Vec<_> = (0..40).map(|step| json!({"a": step.to_string()})).collect();
    for (steps, sum) in [
        (
            json!([{"a": "1"}, {"a": "2", "b": "1"}]),
            json!({"a": "2", "b": "1"}),
        ),
        (json!(many), json!({"a": "39"})),
    ] {
        f.put_widget("w", json!({"steps": steps})).await;
        started.new_writes().await;
        assert_eq!(stored(&f).await, [sum.clone(), sum]);
    }
}

#[tokio::test]
async fn a_field_stays_when_the_step_that_took_it_over_is_no_longer_taken() {
    let f = Fixture::with_widgets().await;
    let started = f.start(stepping(&f)).await;
    let first = json!({"a": "1", "x": "1"});
    let round_trip = json!([first, {"a": "2"}, {"a": "1", "y": "1"}]);
    for (steps, poke) in [(&round_trip, 1), (&round_trip, 2), (&json!([first]), 3)] {
        f.put_widget("w", json!({"steps": steps, "poke": poke}))
            .await;
        started.new_writes().await;
    }
    assert_eq!(stored(&f).await, [first.clone(), first]);
}

#[tokio::test]
async fn the_steps_of_an_earlier_process_go_even_if_the_first_run_fails() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({"steps": [{"a": "1"}, {"b": "1"}]}))
        .await;
    f.start(stepping(&f)).await.new_writes().await;
    f.put_widget("w", json!({"steps": [{"a": "2"}]})).await;
    let refused = f.proxy.inject(
        Match::any().writes().resource("widgets"),
        Fault::status(403),
    );
    let started = f.start(stepping(&f)).await;
    super::first_error(&started).await;
    drop(refused);
    eventually("the second step to go", async || {
        stored(&f).await == [json!({"a": "2"}), json!({"a": "2"})]
    })
    .await;
}

#[tokio::test]
async fn a_condition_stays_when_it_moves_to_an_earlier_step() {
    let f = Fixture::with_widgets().await;
    let started = f
        .start(Controller::per_object_in(
            "c",
            super::all_widgets(&f),
            |widget: Object<Value>, cx: Context| async move {
                for step in widget["spec"]["steps"].as_array().unwrap() {
                    cx.apply_status(&widget, step).await?;
                }
                Ok::<_, Error>(())
            },
        ))
        .await;
    let set = |type_: &str| json!({"conditions": [{"type": type_}]});
    for (steps, types) in [
        (json!([{"a": "1"}, set("A")]), json!([{"type": "A"}])),
        (
            json!([set("A"), set("B")]),
            json!([{"type": "A"}, {"type": "B"}]),
        ),
        (json!([set("B")]), json!([{"type": "B"}])),
    ] {
        f.put_widget("w", json!({"steps": steps})).await;
        started.new_writes().await;
        assert_eq!(
            f.plane.get(&f.widget_path("w")).await["status"]["conditions"],
            types,
            "{steps}"
        );
    }
}

#[tokio::test]
async fn conditions_without_a_type_can_be_changed_and_emptied() {
    let f = Fixture::with_widgets().await;
    let started = f
        .start(Controller::per_object_in(
            "c",
            super::all_widgets(&f),
            |widget: Object<Value>, cx: Context| async move {
                cx.apply_status(&widget, &widget["spec"]).await.map(drop)
            },
        ))
        .await;
    for conditions in [
        json!([{"is": "a"}, {"is": "b"}]),
        json!([{"is": "c"}]),
        json!([]),
    ] {
        f.put_widget("w", json!({"conditions": conditions})).await;
        started.new_writes().await;
        assert_eq!(
            f.plane.get(&f.widget_path("w")).await["status"]["conditions"],
            conditions
        );
    }
}

/// Sets the conditions that the widget's spec lists under the controller's name.
fn reporter(f: &Fixture, kind: &Kind, name: &'static str) -> Controller<PerObject<Value>> {
    let widgets = Query::dynamic(kind).namespace(&f.namespace);
    Controller::per_object_in(
        name,
        widgets,
        move |widget: Object<Value>, cx: Context| async move {
            let mut conditions = cx.conditions(&widget).await?;
            for type_ in widget["spec"][name].as_array().unwrap() {
                conditions.set(type_.as_str().unwrap(), true, "Done", "");
            }
            cx.apply_status(&widget, json!({"conditions": conditions.into_vec()}))
                .await
                .map(drop)
        },
    )
}

#[tokio::test]
async fn controllers_keep_each_others_conditions_and_drop_their_own() {
    for list_type in ["atomic", "map"] {
        let (f, group) = (Fixture::new().await, format!("{list_type}.example.com"));
        let item = json!({
            "type": "object", "x-kubernetes-preserve-unknown-fields": true,
            "required": ["type"], "properties": {"type": {"type": "string"}},
        });
        let mut list = json!({"type": "array", "items": item, "x-kubernetes-list-type": list_type});
        if list_type == "map" {
            list["x-kubernetes-list-map-keys"] = json!(["type"]);
        }
        let mut crd = widget_crd(&group);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] =
            json!({"type": "object", "properties": {"conditions": list}});
        f.plane.install_crds([crd]).await;
        let kind = Kind::new(format!("{group}/v1"), "Widget");
        let path = format!("/apis/{group}/v1/namespaces/{}/widgets/w", f.namespace);
        let put = async |one: &[&str], two: &[&str]| {
            let (metadata, spec) = (
                json!({"namespace": f.namespace, "name": "w"}),
                json!({"one": one, "two": two}),
            );
            let widget = json!({"apiVersion": kind.api_version(), "kind": "Widget", "metadata": metadata, "spec": spec});
            f.plane.apply(widget).await
        };
        let types = async || {
            let conditions = f.plane.get(&path).await["status"]["conditions"].take();
            let mut types: Vec<_> = conditions
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["type"].as_str().unwrap())
                .collect();
            types.sort_unstable();
            types.join(" ")
        };
        let start = || {
            f.start_with(|manager| {
                manager
                    .add(reporter(&f, &kind, "one"))
                    .add(reporter(&f, &kind, "two"))
            })
        };

        put(&["A", "B", "C"], &["X", "Y", "Z"]).await;
        let theirs = json!({"status": {"conditions": [{"type": "Theirs"}]}});
        f.plane.patch(&format!("{path}/status"), theirs).await;
        let started = start().await;
        started.wait_for_runs(2).await;
        eventually_types(&types, "A B C Theirs X Y Z").await;
        started.new_runs().await;
        put(&["A", "B"], &["X", "Y"]).await;
        started.new_runs().await;
        assert_eq!(types().await, "A B Theirs X Y");
        audit(&started).await;

        drop(started);
        f.proxy.clear_requests();
        start().await.new_runs().await;
        assert_eq!(f.writes_sent(), 0, "{list_type}");
        put(&[], &["X"]).await;
        start().await.new_runs().await;
        assert_eq!(types().await, "Theirs X");
    }
}

async fn eventually_types(types: &impl AsyncFn() -> String, expected: &str) {
    eventually(expected, async || types().await == expected).await;
}
