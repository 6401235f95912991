//! Joins a FederatedCluster, and joins it again when its account is lost.

mod claim;
mod footprint;
pub mod removal;
mod views;
mod writes;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fleetwatch::{prelude::*, providers::FederatedClusters};
use k8s_openapi::{ByteString, jiff::Timestamp};
use parking_lot::Mutex;
use serde_json::json;

pub use self::footprint::{ACCOUNT, ROLE};
use self::views::{Candidate, SecretData, Spec, Status};
use crate::{
    Options,
    api::{self, Condition, JOINED, Truth},
};

pub const FINALIZER: &str = "kubeadmiral.io/federated-cluster-controller";

const TOKEN_KEY: &str = "service-account-token-data";
const TOKEN_PATIENCE: Duration = Duration::from_secs(30);

const UNJOINABLE: &str = "ClusterUnjoinable";
const NO_TOKEN: &str = "TokenNotObtained";
const TIMED_OUT: &str = "JoinTimeoutExceeded";

type Cx = Context<Joiner>;

pub struct Joiner {
    options: Options,
    /// When the clean-up of each FederatedCluster first failed, by uid.
    failing_since: Mutex<BTreeMap<String, Instant>>,
}

impl Joiner {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            failing_since: Mutex::default(),
        }
    }
}

pub async fn reconcile(cluster: Object<Candidate>, cx: Cx) -> Result<()> {
    let mut status = cluster.status.own.clone();
    let stored = cluster.status.own.conditions.first();
    if stored.is_some_and(|it| it.status == Truth::True) {
        return stay_joined(&cluster, &cx).await;
    }
    if stored.is_some_and(|it| it.reason == TIMED_OUT) {
        return Ok(());
    }
    // A restored host may take any time to reach a member that it had before.
    let may_give_up = claim::joined_as(&cluster).is_none();
    let timeout = cx.state().options.cluster_join_timeout;
    let time_left = |failing: &Condition| {
        let since = failing
            .last_transition_time
            .as_ref()
            .filter(|_| failing.status == Truth::False);
        since.map_or(timeout, |since| {
            api::remaining(timeout, since, Timestamp::now())
        })
    };

    let outcome = cx.without_worker(join(&cluster, &mut status, &cx)).await;
    // The time for which a member was unjoinable does not count towards the timeout.
    let stored = stored.filter(|stored| stored.reason != UNJOINABLE || outcome.is_ok());
    let (joined, reason, message) = match &outcome {
        Ok(true) => (
            Truth::True,
            "ClusterJoined",
            "The cluster has joined the federation".into(),
        ),
        Ok(false) => (Truth::False, UNJOINABLE, not_ours(&cx)),
        Err(error) if may_give_up && stored.is_some_and(|stored| time_left(stored).is_zero()) => (
            Truth::False,
            TIMED_OUT,
            format!("Gave up after {timeout:?}: {error}"),
        ),
        Err(error) => (Truth::False, NO_TOKEN, error.to_string()),
    };
    let mut condition =
        Condition::new(JOINED, joined, reason, &message).following(stored, Timestamp::now());
    match stored.filter(|old| {
        (old.status, &old.reason, &old.message) == (joined, &condition.reason, &condition.message)
    }) {
        Some(same) => condition = same.clone(),
        None => {
            status.conditions = vec![condition.clone()];
            cx.apply_status(&cluster, &status).await?;
            let event = if joined == Truth::True {
                Event::normal
            } else {
                Event::warning
            };
            cx.publish(&cluster, event(reason, &condition.message).action("Join"));
        }
    }
    match outcome {
        Err(error) if reason != TIMED_OUT => {
            if may_give_up {
                cx.requeue_after(time_left(&condition));
            }
            Err(error)
        }
        // Nothing watches the member's namespace, which may be corrected or deleted.
        Ok(false) => {
            cx.requeue_after(cx.state().options.cluster_health_check_period);
            Ok(())
        }
        _ => {
            // The next run lets go of the bootstrap connection and its watches.
            cx.requeue_after(Duration::ZERO);
            Ok(())
        }
    }
}

fn not_ours(cx: &Cx) -> String {
    format!(
        "Its namespace {} was not created for this object",
        cx.own_namespace()
    )
}

/// Joins again, with the bootstrap identity, while the minted account does not work.
async fn stay_joined(cluster: &Object<Candidate>, cx: &Cx) -> Result<()> {
    if claim::joined_as(cluster).is_none() {
        claim::record(cluster, cluster.uid(), cx).await?;
    }
    if !cluster.spec.use_service_account {
        return Ok(());
    }
    // The probes report a Secret that is missing.
    let Some(secret) = find_credentials(cluster, cx).await? else {
        return Ok(());
    };
    let has_token = secret
        .data
        .get(TOKEN_KEY)
        .is_some_and(|token| !token.0.is_empty());
    if has_token && !cluster.status.is_refused {
        return writes::keep_current(cluster, &secret, cx).await;
    }
    let error = match cx
        .without_worker(join(cluster, &mut cluster.status.own.clone(), cx))
        .await
    {
        Ok(true) => {
            // The probes may not see the account work before it is lost again.
            cx.requeue_after(cx.state().options.cluster_health_check_period);
            return Ok(());
        }
        Ok(false) => Error::other(not_ours(cx)),
        Err(error) => error,
    };
    cx.publish(
        cluster,
        Event::warning(NO_TOKEN, error.to_string()).action("Join"),
    );
    Err(error)
}

/// Returns false if the member belongs to someone else.
async fn join(cluster: &Object<Candidate>, status: &mut Status, cx: &Cx) -> Result<bool> {
    let secret = credentials(cluster, cx).await?;
    let member = connect(cluster, &secret.data, cx).await?;
    let existing = footprint::namespace(&member).await?;
    if let Some(namespace) = &existing {
        // Probably left by an earlier object of this name, and about to be free.
        if namespace.deletion_timestamp.is_some() {
            return Err(Error::other(format!(
                "its namespace {} is being deleted",
                namespace.name()
            )));
        }
        if !claim::is_ours(cluster, &secret, namespace, &member, cx).await? {
            return Ok(false);
        }
    }
    // Recorded first, so that no crash can leave something in the member that removal does not know of.
    if !std::mem::replace(&mut status.join_performed, true) {
        cx.patch_status(cluster, json!({"joinPerformed": true}))
            .await?;
    }
    let namespace = match existing {
        Some(namespace) => namespace,
        None => {
            footprint::create_namespace(&member, claim::joined_as(cluster).unwrap_or(cluster.uid()))
                .await?
        }
    };
    if cluster.spec.use_service_account {
        discard_refused_token(cluster, &secret, &member, cx).await?;
        footprint::create_account(&member, &namespace).await?;
        // A member that has joined keeps the rights that KubeAdmiral or its administrator gave the account.
        let has_joined = status.conditions.iter().any(|it| it.status == Truth::True);
        if !(has_joined && footprint::has_role(&member).await?) {
            footprint::grant_role(&member, &namespace).await?;
        }
        writes::grant(cluster, &member, cx).await?;
        let token = footprint::token(
            &member,
            TOKEN_PATIENCE.min(cx.state().options.cluster_join_timeout),
        )
        .await?;
        cx.patch(&secret, json!({"data": {TOKEN_KEY: token}}))
            .await?;
    }
    if let Some(uid) = footprint::made_for(&namespace) {
        claim::record(cluster, uid, cx).await?;
    }
    Ok(true)
}

/// The token controller does not replace a token that has stopped working, as after a change of signing keys.
async fn discard_refused_token(
    cluster: &Object<Candidate>,
    secret: &SecretData,
    member: &Cx,
    cx: &Cx,
) -> Result<()> {
    let Some(minted) = footprint::token_secret(member).await? else {
        return Ok(());
    };
    let Some(token) = footprint::token_in(&minted) else {
        return Ok(());
    };
    let mut with_token = secret.data.clone();
    with_token.retain(|key, _| key == "certificate-authority-data");
    with_token.insert("bootstrap-token-data".into(), token.clone());
    match connect(cluster, &with_token, cx).await {
        Err(error) if error.cause() == Cause::Unauthorized => {
            member.delete(&minted).await.map(drop)
        }
        outcome => outcome.map(drop),
    }
}

async fn credentials(cluster: &Candidate, cx: &Cx) -> Result<Object<SecretData>> {
    let (namespace, name) = (cx.own_namespace(), &cluster.spec.secret_ref.name);
    if name.is_empty() {
        return Err(Error::other("spec.secretRef.name is empty"));
    }
    let secret = find_credentials(cluster, cx).await?;
    secret.ok_or_else(|| Error::other(format!("its Secret {namespace}/{name} does not exist")))
}

async fn find_credentials(cluster: &Candidate, cx: &Cx) -> Result<Option<Object<SecretData>>> {
    match cluster.spec.secret_ref.name.as_str() {
        "" => Ok(None),
        name => cx.get(name).namespace(cx.own_namespace()).dedicated().await,
    }
}

async fn connect(
    cluster: &Object<Candidate>,
    secret: &BTreeMap<String, ByteString>,
    cx: &Cx,
) -> Result<Cx> {
    let Spec {
        api_endpoint,
        insecure,
        ..
    } = &cluster.spec;
    let connection = FederatedClusters::bootstrap_connection(api_endpoint, *insecure, secret)?;
    cx.connect(cluster.name(), &connection).await
}
