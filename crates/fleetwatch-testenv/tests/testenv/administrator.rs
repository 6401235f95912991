//! Who the code under test is to the server.

use fleetwatch_testenv::{ControlPlane, FaultProxy};
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::Secret};
use kube::Api;

#[tokio::test]
async fn the_administrator_has_its_rights_through_rbac() {
    let cp = ControlPlane::shared().await;
    let proxy = FaultProxy::start(cp).unwrap();
    for client in [cp.client(), proxy.client()] {
        let reviews = Api::<SelfSubjectReview>::all(client.clone());
        let review = reviews
            .create(&Default::default(), &Default::default())
            .await
            .unwrap();
        let groups = review.status.unwrap().user_info.unwrap().groups.unwrap();
        assert_eq!(
            groups,
            ["fleetwatch-testenv:admins", "system:authenticated"]
        );
        Api::<Secret>::all(client)
            .list(&Default::default())
            .await
            .unwrap();
    }
}
