//! Copies Secrets from the hub to the members that they choose by label.
//!
//! The originals and the members' kubeconfig Secrets are in the manager's namespace. The labels of a
//! member are those of its kubeconfig Secret.
//!
//! ```sh
//! kubectl label secret east env=prod
//! kubectl annotate secret registry example.com/copy-to=env=prod
//! kubectl label secret registry example.com/copy=true
//! cargo run --example secret_copier -- run --copies-namespace default
//! ```

use fleetwatch::{
    cli::{Operator, clap},
    prelude::*,
    providers::Secrets,
};
use k8s_openapi::api::core::v1::Secret;

const COPY_TO: &str = "example.com/copy-to";

#[derive(clap::Args)]
struct Settings {
    /// Where the copies go in each member
    #[arg(long, value_name = "NAME")]
    copies_namespace: String,
}

/// Runs once for each member, and `cx` is that member. One set holds all its copies, so a copy goes
/// whenever its original stops choosing the member, and a member that was down needs no finalizer.
async fn reconcile(cx: Context<Settings>) -> Result<()> {
    let (hub, namespace) = (cx.hub(), &cx.state().copies_namespace);
    let member = cx.member(cx.key().cluster()).await?;
    let originals = hub
        .list::<Secret>()
        .namespace(cx.own_namespace())
        .matching("example.com/copy=true");

    let mut copies = Vec::new();
    for original in originals.await? {
        let selector = original
            .metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(COPY_TO));
        let chosen = match selector.map(|text| member.matches(text)) {
            None => false,
            Some(Ok(matches)) => matches,
            // A typing error neither spreads a Secret nor withdraws it.
            Some(Err(error)) => {
                cx.publish(
                    &original,
                    Event::warning("BadSelector", format!("{COPY_TO}: {error}")),
                );
                let present = cx
                    .list::<Labels<Secret>>()
                    .namespace(namespace)
                    .owned()
                    .await?;
                present.iter().any(|copy| copy.name() == original.name())
            }
        };
        if chosen {
            let mut copy = Secret {
                data: original.data.clone(),
                type_: original.type_.clone(),
                ..Secret::default()
            };
            copy.metadata.name = Some(original.name().into());
            copies.push(copy);
        }
    }
    cx.set::<Secret>("copies")
        .namespace(namespace)
        .apply(copies)
        .await?;
    Ok(())
}

/// The copier, with the members of the manager's Secrets.
pub fn install(manager: Manager, copies_namespace: String) -> Manager {
    let copier = Controller::per_cluster("copier", reconcile).on_members();
    manager
        .members(Secrets::default())
        .add_with_state(copier, Settings { copies_namespace })
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    Operator::new(Manager::new("secret-copier"))
        .flags(|manager, flags: Settings| Ok::<_, Error>(install(manager, flags.copies_namespace)))
        .rbac(include_str!("rbac/secret_copier.yaml"))
        .main()
        .await
}
