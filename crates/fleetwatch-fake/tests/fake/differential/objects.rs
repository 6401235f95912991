//! The objects that a server has before, during and after a sequence.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    case::{Case, DOOMED, Step},
    side::Side,
    template::load,
};

/// Installs what all sequences need. Returns the limited account's token.
pub async fn set_up(side: &mut Side) -> String {
    for (path, object) in load::<Vec<(String, Value)>>("setup") {
        let reply = side.send(&Step::new("POST", path, object)).await;
        assert!([201, 409].contains(&reply.code), "{}", reply.body);
    }
    let request = Step::new(
        "POST",
        "/api/v1/namespaces/default/serviceaccounts/limited/token",
        json!({ "spec": { "expirationSeconds": 86400 } }),
    );
    side.send(&request).await.body["status"]["token"]
        .as_str()
        .expect("a token")
        .to_owned()
}

async fn own_objects(side: &mut Side, collection: &str) -> Vec<Value> {
    // A real server has many roles, and their metadata is enough.
    let step = Step {
        wants_metadata: collection.contains("/clusterrole"),
        ..Step::new("PAGES", format!("{collection}?"), Value::Null)
    };
    let mut list = side.send(&step).await.body;
    let mut objects: Vec<Value> = serde_json::from_value(list["items"].take()).unwrap_or_default();
    objects.retain(|object| {
        collection.contains("/namespaces/")
            || object["metadata"]["name"]
                .as_str()
                .is_some_and(|it| it.to_lowercase().starts_with("x-"))
    });
    for object in &objects {
        side.note(object);
    }
    objects
}

pub async fn state(side: &mut Side, case: &Case) -> Value {
    let mut state = json!({});
    for kind in &case.kinds {
        state[&kind.kind] = own_objects(side, &kind.collection(case.namespace()))
            .await
            .into();
    }
    if case.namespace() == DOOMED {
        state["Namespace"] = own_objects(side, "/api/v1/namespaces").await.into();
    }
    state
}

/// Removes from the real server whatever a sequence has made.
pub async fn clean_up(real: &mut Side, case: &Case) {
    let mut collections: Vec<_> = case
        .kinds
        .iter()
        .map(|kind| kind.collection(case.namespace()))
        .collect();
    collections.extend((case.namespace() == DOOMED).then(|| "/api/v1/namespaces".into()));
    for collection in collections {
        let deadline = Instant::now() + Duration::from_secs(30);
        while let Some(left) =
            Some(own_objects(real, &collection).await).filter(|it| !it.is_empty())
        {
            assert!(Instant::now() < deadline, "cannot remove {left:?}");
            for mut object in left {
                let path = format!(
                    "{collection}/{}",
                    object["metadata"]["name"].as_str().expect("a name")
                );
                let options = json!({ "gracePeriodSeconds": 0, "propagationPolicy": "Background" });
                real.send(&Step::new("DELETE", &path, options)).await;
                if !object["metadata"]["finalizers"].is_null() {
                    real.send(&Step::new(
                        "MERGE",
                        &path,
                        json!({ "metadata": { "finalizers": null } }),
                    ))
                    .await;
                }
                if collection == "/api/v1/namespaces" {
                    object = json!({ "spec": { "finalizers": null } });
                    real.send(&Step::new("EDIT", path + "/finalize", object))
                        .await;
                }
            }
        }
    }
}
