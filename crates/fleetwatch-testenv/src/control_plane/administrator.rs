//! The user that the code under test signs in as.

use serde_json::json;

use super::ControlPlane;
use crate::{
    Result,
    wait::{DEADLINE, Pacer},
};

const GROUP: &str = "fleetwatch-testenv:admins";
const RBAC: &str = "rbac.authorization.k8s.io";

impl ControlPlane {
    /// The API server's file of static tokens.
    pub(super) fn token_file(&self) -> String {
        let group = if self.options.system_masters {
            "system:masters"
        } else {
            GROUP
        };
        let master_token = &self.rest.endpoint.master_token;
        format!(
            "{},admin,admin,{group}\n{master_token},admin,admin,system:masters\n",
            self.token()
        )
    }

    /// Gives the administrator every right through RBAC, and waits until that is in effect.
    pub(super) async fn bind_administrator(&self) -> Result<()> {
        let binding = json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": { "name": GROUP },
            "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin" },
            "subjects": [{ "apiGroup": RBAC, "kind": "Group", "name": GROUP }],
        });
        self.rest.apply(&binding).await?;
        let everything = json!({ "verb": "*", "group": "*", "resource": "*" });
        let review = json!({ "spec": { "groups": [GROUP], "resourceAttributes": everything } });
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let mut pacer = Pacer::new(DEADLINE);
        while self.rest.post(path, &review).await?["status"]["allowed"] != true {
            pacer.wait_for("the administrator's rights").await?;
        }
        Ok(())
    }
}
