//! A mutator and a validator of Apps. `controller-runtime/admission.go` has the same.

use std::net::SocketAddr;

use bench_common::{App, stay};
use fleetwatch::{
    prelude::*,
    webhook::{Review, Verdict, Webhook},
};

const MAX_REPLICAS: i32 = 100;

async fn default(mut app: App, _: Review<App>, _: Context) -> Result<App> {
    let labels = app.metadata.labels.get_or_insert_default();
    labels.insert("app.kubernetes.io/managed-by".into(), "bench".into());
    app.spec.replicas = app.spec.replicas.max(2);
    Ok(app)
}

async fn validate(app: App, review: Review<App>, _: Context) -> Result<Verdict> {
    let mut verdict = Verdict::allow();
    if app.spec.replicas > MAX_REPLICAS {
        verdict = verdict.invalid("spec.replicas", "is too high");
    }
    if review
        .old()?
        .is_some_and(|old| old.spec.port != app.spec.port)
    {
        verdict = verdict.invalid("spec.port", "cannot change");
    }
    Ok(verdict)
}

pub async fn run(address: SocketAddr, certificate: &str) -> anyhow::Result<()> {
    let _running = Manager::new("bench")
        .webhook(Webhook::mutating("app-defaults", default))
        .webhook(Webhook::validating("app-rules", validate))
        .serve_webhooks(|server| server.listen(address).certificate_files(certificate))
        .start()
        .await?;
    stay().await
}
