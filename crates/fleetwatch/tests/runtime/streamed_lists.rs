//! Lists that the server itself streams, which takes a current etcd.

use fleetwatch::{k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{FaultProxy, Match, eventually};
use serde_json::{Value, json};

use crate::fixture::{Fixture, widgets};

/// `tools/test-kubernetes` sets it where the server can stream, so that a silent fall back to pages fails.
const MUST_STREAM: &str = "FLEETWATCH_MUST_STREAM";

#[tokio::test]
async fn every_form_of_informer_loads_and_follows_by_the_servers_best_means() {
    let mut f = Fixture::with_widgets().await;
    f.proxy = FaultProxy::builder()
        .allow_protobuf()
        .start(f.plane)
        .unwrap();
    let put = async |name| tokio::join!(f.put(name, "1"), f.put_widget(name, json!({})));
    put("a").await;
    let (manager, _) = f.context().await;
    let home = manager.home();
    let whole = home.informer(f.query::<ConfigMap>()).unwrap();
    let metadata = home
        .informer(
            f.query::<Metadata<ConfigMap>>()
                .matching("!other")
                .dedicated(),
        )
        .unwrap();
    let custom = home
        .informer(Query::<Value>::dynamic(&widgets()).namespace(&f.namespace))
        .unwrap();
    let sizes = || {
        Some([
            whole.list().ok()?.len(),
            metadata.list().ok()?.len(),
            custom.list().ok()?.len(),
        ])
    };

    eventually("the first objects", async || sizes() == Some([1; 3])).await;
    put("b").await;
    eventually("the second objects", async || sizes() == Some([2; 3])).await;
    if std::env::var_os(MUST_STREAM).is_some() {
        assert_eq!(
            [Match::list("configmaps"), Match::list("widgets")].map(|it| f.proxy.count(it)),
            [0, 0]
        );
    }
}
