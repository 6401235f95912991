//! Runs each Database as a StatefulSet, a Service and a password, with a mutator, a validator and two versions.
//!
//! `docs/webhooks.md` walks through it.
//!
//! ```sh
//! cargo run --example database_operator -- crds --webhook-url https://127.0.0.1:9443 | kubectl apply -f -
//! cargo run --example database_operator -- run --webhook-url https://127.0.0.1:9443
//! ```

use fleetwatch::{
    Propagation, Quantity,
    cli::Operator,
    prelude::*,
    webhook::{Conversion, Review, Verdict, Webhook},
};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolumeClaim, Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A PostgreSQL server.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Database", namespaced)]
#[kube(status = "DatabaseStatus", derive = "PartialEq")]
pub struct DatabaseSpec {
    storage: Storage,
    /// How many servers run, each with a volume of its own.
    instances: Option<u16>,
}

/// The volume of each instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Storage {
    size: String,
}

/// What has become of a Database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DatabaseStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

/// A PostgreSQL server, as the first release described it.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "example.com",
    version = "v1alpha1",
    kind = "Database",
    namespaced
)]
#[kube(root = "OldDatabase", status = "DatabaseStatus")]
pub struct OldDatabaseSpec {
    size: String,
}

impl From<OldDatabase> for Database {
    fn from(old: OldDatabase) -> Self {
        let storage = Storage {
            size: old.spec.size,
        };
        Self {
            metadata: old.metadata,
            spec: DatabaseSpec {
                storage,
                instances: None,
            },
            status: old.status,
        }
    }
}

impl From<Database> for OldDatabase {
    fn from(new: Database) -> Self {
        let size = new.spec.storage.size;
        Self {
            metadata: new.metadata,
            spec: OldDatabaseSpec { size },
            status: new.status,
        }
    }
}

/// Both versions. The hub is the one that is stored.
pub fn versions() -> Conversion<Database> {
    Conversion::hub::<Database>().version::<OldDatabase>()
}

async fn default_instances(mut db: Database, _: Review<Database>, _: Context) -> Result<Database> {
    db.spec.instances.get_or_insert(1);
    Ok(db)
}

async fn check_size(db: Database, review: Review<Database>, _: Context) -> Result<Verdict> {
    let before = review.old()?.map(|old| old.spec.storage.size);
    // An object from before this rule must still be able to lose its finalizers.
    if before.as_ref() == Some(&db.spec.storage.size) {
        return Ok(Verdict::allow());
    }
    let before = before.and_then(|size| size.parse::<Quantity>().ok());
    let problem = match (db.spec.storage.size.parse::<Quantity>(), before) {
        (Err(error), _) => error.to_string(),
        (Ok(size), _) if size.units() <= 0 => "must be above zero".into(),
        (Ok(size), Some(before)) if size < before => format!("cannot shrink below {before}"),
        _ => return Ok(Verdict::allow()),
    };
    Ok(Verdict::allow().invalid("spec.storage.size", problem))
}

async fn reconcile(db: Object<Database>, cx: Context) -> Result<()> {
    let outcome = keep(&db, &cx).await;
    let mut conditions = cx.conditions(&db).await?;
    match &outcome {
        Ok(true) => conditions.set("Ready", true, "Running", ""),
        Ok(false) => conditions.set("Ready", false, "Starting", ""),
        // That says nothing about the database, and the retry comes soon.
        Err(error) if error.is_transient() => return outcome.map(drop),
        Err(error) => conditions.set("Ready", false, "Failed", &error.to_string()),
    };
    let conditions = conditions.into_vec();
    cx.apply_status(&db, DatabaseStatus { conditions }).await?;
    outcome.map(drop)
}

/// Returns whether every instance is ready.
async fn keep(db: &Object<Database>, cx: &Context) -> Result<bool> {
    let (name, labels) = (db.name(), json!({"example.com/database": db.name()}));
    let claims = cx.list::<Claim>().namespace(db.namespace());
    let claims = claims.matching([("example.com/database", name)]).await?;
    // Not an apply, since the password must never change.
    if cx.get::<Metadata<Secret>>(name).await?.is_none() {
        if !claims.is_empty() {
            let problem = "its volumes know only the password of a Secret that is gone";
            return Err(Error::terminal(format!(
                "{problem}; restore that, or delete their claims"
            )));
        }
        let secret = json!({"metadata": {"name": name}, "stringData": {"password": password()?}});
        cx.create_json::<Secret>(secret).await?;
    }
    let spec = json!({"clusterIP": "None", "selector": labels, "ports": [{"port": 5432}]});
    cx.apply_json::<Service>(json!({"metadata": {"name": name}, "spec": spec}))
        .await?;

    // The size is immutable in a StatefulSet. A new one finds the old pods running, with their volumes as they are.
    let apply = cx.apply_json::<StatefulSet>(stateful_set(db, &labels));
    let applied = apply.replace_if_immutable(Propagation::Orphan).await?;
    let size = |text: &str| text.parse::<Quantity>().map_err(Error::terminal);
    for claim in claims
        .iter()
        .filter(|claim| claim.phase.as_deref() == Some("Bound"))
    {
        if size(&claim.size)? < size(&db.spec.storage.size)? {
            let requests = json!({"storage": db.spec.storage.size});
            cx.patch(
                claim,
                json!({"spec": {"resources": {"requests": requests}}}),
            )
            .await?;
        }
    }

    Ok(cx.get::<Rollout>(name).await?.is_some_and(|rollout| {
        !applied.is_terminating()
            && rollout.generation >= applied.generation()
            && rollout.ready.unwrap_or(0) == db.spec.instances.unwrap_or(1)
    }))
}

fn password() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Error::other)?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}

fn stateful_set(db: &Object<Database>, labels: &Value) -> Value {
    let password = json!({"secretKeyRef": {"name": db.name(), "key": "password"}});
    let container = json!({
        "name": "postgres",
        "image": "postgres:18",
        "env": [{"name": "POSTGRES_PASSWORD", "valueFrom": password}],
        "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql"}],
    });
    let requests = json!({"storage": db.spec.storage.size});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": requests}});
    json!({
        "metadata": {"name": db.name()},
        "spec": {
            "serviceName": db.name(),
            "replicas": db.spec.instances.unwrap_or(1),
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        },
    })
}

#[derive(PartialEq, View)]
#[view(kind = StatefulSet)]
struct Rollout {
    #[view("status.observedGeneration")]
    generation: Option<i64>,
    #[view("status.readyReplicas")]
    ready: Option<u16>,
}

#[derive(PartialEq, View)]
#[view(kind = PersistentVolumeClaim)]
struct Claim {
    #[view("spec.resources.requests.storage")]
    size: String,
    #[view("status.phase")]
    phase: Option<String>,
}

async fn migrate(cx: Context) -> Result<()> {
    cx.migrate::<Database>()
        .children::<Secret>()
        .await
        .map(drop)
}

/// The operator, ready to run or to test.
pub fn operator() -> Manager {
    Manager::new("database-operator")
        .conversion(versions())
        .webhook(Webhook::mutating("instances", default_instances))
        .webhook(Webhook::validating("size", check_size))
        .add(Controller::per_object("databases", reconcile))
        .add(Controller::per_cluster("migrate", migrate))
}

/// Its commands.
pub fn program() -> Operator {
    Operator::new(operator()).rbac(include_str!("rbac/database_operator.yaml"))
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    program().main().await
}
