//! `fleetwatch manifests`: what the bundled controllers add to the standard objects.

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, builder::Resettable};
use fleetwatch::{
    BoxError, Grant, Manager,
    cli::{ManifestFlags, Manifests, Mount},
};
use serde_json::json;

use crate::{
    controllers::{self, Bundled, FEDERATION, HANDLER, PROPAGATION, TERMINATION, TOPOLOGY},
    run,
};

const HEADING: &str = "Options of the manifests";
const DEFAULT_IMAGE: &str = concat!("fleetwatch:", env!("CARGO_PKG_VERSION"));
/// For controllers that have no usual namespace.
const OWN_NAMESPACE: &str = "fleetwatch-system";
/// Flags of `run` that differ from pod to pod.
const NOT_PASSED_ON: [&str; 2] = ["node-name", "pod-ip"];
const TLS_FILES: [(&str, &str); 3] = [
    ("extender-tls-cert", "tls.crt"),
    ("extender-tls-key", "tls.key"),
    ("extender-client-ca", "ca.crt"),
];

pub fn add_flags(command: Command) -> Command {
    let minting = Arg::new("use_service_account")
        .long("use-service-account")
        .action(ArgAction::SetTrue)
        .requires("for_member")
        .help("With --for-member, add what federation needs for a FederatedCluster with useServiceAccount")
        .help_heading(HEADING);
    run::add_flags(command.arg(minting)).mut_args(|arg| match arg.get_long().unwrap_or_default() {
        // The termination operator's flag names the same image.
        "image" => arg
            .help("An image whose entry point is fleetwatch, for the pods and the termination handler")
            .default_value(DEFAULT_IMAGE)
            .help_heading(HEADING),
        "images-json" => arg.conflicts_with(Resettable::Reset).conflicts_with("node_selector"),
        "name" => arg.help("The name of the Deployment, its account and its Lease [default: fleetwatch- and the controllers]"),
        "extender-listen" => arg.default_value("0.0.0.0:8888"),
        long if NOT_PASSED_ON.contains(&long) => arg.hide(true),
        _ => arg,
    })
}

pub fn plan(mut flags: ManifestFlags, matches: &ArgMatches) -> Result<Manifests, BoxError> {
    let mut run = run::Args::from_arg_matches(matches)?;
    if run.runs(HANDLER) && !run.runs(TERMINATION) {
        let advice = format!("use `fleetwatch manifests {TERMINATION}`");
        return Err(
            format!("{HANDLER} runs in a DaemonSet that its operator makes; {advice}").into(),
        );
    }
    let namespace = run.usual_namespace(flags.run())?.unwrap_or(OWN_NAMESPACE);
    run.controllers = controllers::distinct(&run.controllers)
        .filter(|it| it.name != HANDLER)
        .cloned()
        .collect();
    run.fit(flags.run())?;
    let names: Vec<_> = run
        .controllers
        .iter()
        .map(|it| it.name.to_owned())
        .collect();
    let mut plan = Manifests::new(
        flags,
        "fleetwatch",
        &format!("fleetwatch-{}", names.join("-")),
        namespace,
    )?;
    if let Some(flag) = NOT_PASSED_ON.iter().find(|flag| plan.flags.has(flag)) {
        return Err(format!(
            "--{flag} cannot be chosen here: it is set for each pod when that starts"
        )
        .into());
    }
    plan.flags.positional = names;
    plan.owns_namespace &= !plan.flags.has("images-json");
    plan.image = matches
        .get_one::<String>("image")
        .map_or(DEFAULT_IMAGE, String::as_str)
        .into();
    plan.flags.remove("image");
    if run.runs(TERMINATION) && !plan.flags.has("images-json") {
        plan.flags.or_insert("image", &plan.image);
    }
    if run.runs(TOPOLOGY) {
        expose_extender(&mut plan, &mut run)?;
    }
    check_controllers(&plan, &run)?;
    let mints = matches.get_flag("use_service_account");
    add_rights(&mut plan, &run, mints)?;
    // A host that is reached by a kubeconfig cannot call a Service of the cluster that the pod is in.
    if run.runs(PROPAGATION) && (!plan.flags.has("kubeconfig") || plan.flags.has("webhook-url")) {
        let manager = Manager::new(run::INSTALLATION);
        plan.add_webhooks(fleetwatch_propagation::install(
            manager,
            Default::default(),
        )?)?;
    }
    plan.notes = notes(&plan, &run, mints);
    Ok(plan)
}

fn expose_extender(plan: &mut Manifests, run: &mut run::Args) -> Result<(), BoxError> {
    let (options, name) = (&mut run.flags.topology, plan.name().to_owned());
    let port = plan.listen("extender", "extender-listen", options.extender_listen)?;
    let service = plan.flags.or_insert("publish-service", &name);
    // It has no selector, because the leader writes its EndpointSlice.
    plan.service(
        &service,
        json!({"ports": [{"name": "extender", "port": port}]}),
    )
    .map_err(|problem| format!("--publish-service {service:?}: {problem}"))?;
    options.publish_service = Some(service);
    plan.env.push(json!({"name": "FLEETWATCH_POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}));
    if !options.extender_insecure && !TLS_FILES.iter().all(|(flag, _)| plan.flags.has(flag)) {
        let secret = Mount::Secret(format!("{name}-tls"));
        for (flag, key) in TLS_FILES {
            plan.flags
                .or_insert(flag, format!("{}/{key}", secret.folder()));
        }
        plan.mounts.retain(|mount| *mount != secret);
        plan.mounts.push(secret);
    }
    Ok(())
}

/// Finds now what would otherwise crash every pod.
fn check_controllers(plan: &Manifests, run: &run::Args) -> Result<(), BoxError> {
    // Installing these would open a port here, or read a file that only the pod has.
    let has_effects =
        |name| name == TOPOLOGY || (name == TERMINATION && plan.flags.has("images-json"));
    for controller in run.controllers.iter().filter(|it| !has_effects(it.name)) {
        drop((controller.install)(
            Manager::new(run::INSTALLATION),
            &run.flags,
        )?);
    }
    Ok(())
}

fn add_rights(plan: &mut Manifests, run: &run::Args, mints: bool) -> Result<(), BoxError> {
    let (namespace, has_fleet) = (plan.namespace().to_owned(), plan.flags.has("members-from"));
    let (in_members, at_home): (Vec<_>, Vec<_>) = run
        .controllers
        .iter()
        .partition(|it| has_fleet && ![FEDERATION, PROPAGATION].contains(&it.name));
    let rights_of = |controllers: &[&Bundled]| -> Vec<Grant> {
        controllers
            .iter()
            .flat_map(|it| (it.rights)(&namespace, &run.flags))
            .collect()
    };
    plan.grants = rights_of(&at_home);
    let mut grants = rights_of(&in_members);
    if run.runs(FEDERATION) {
        grants.extend(fleetwatch_federation::member_rights(&namespace));
        if mints {
            grants.extend(fleetwatch_federation::minting_rights(&namespace));
        }
        // The join creates the namespace, so no Role can be there beforehand.
        grants = grants
            .iter()
            .map(|grant| grant.rule().clone().into())
            .collect();
        plan.owns_namespace &= !plan.is_for_member();
    } else if plan.is_for_member() && !has_fleet {
        return Err("--for-member needs a fleet: give --members-from, or name federation".into());
    } else if mints {
        return Err("--use-service-account is only for federation".into());
    }
    plan.member_grants = (has_fleet || run.runs(FEDERATION)).then_some(grants);
    let here = if plan.is_for_member() {
        in_members
    } else {
        at_home
    };
    if here.iter().any(|controller| controller.makes_host_pods) {
        plan.namespace_labels.insert(
            "pod-security.kubernetes.io/enforce".into(),
            "privileged".into(),
        );
    }
    Ok(())
}

fn notes(plan: &Manifests, run: &run::Args, mints: bool) -> Vec<String> {
    if plan.is_for_member() {
        let note = match run.runs(PROPAGATION) {
            true => {
                "Also let that account list, watch, create, patch and delete each federated kind, and create namespaces."
            }
            false => "Also let that account list and watch each federated kind.",
        };
        return Vec::from_iter((run.runs(FEDERATION) && !mints).then(|| note.into()));
    }
    let with_crds = run.controllers.iter().filter(|it| !(it.crds)().is_empty());
    let mut notes: Vec<_> = with_crds
        .map(|it| format!("Needs the CRDs of `fleetwatch crds {}`.", it.name))
        .collect();
    if plan.image == DEFAULT_IMAGE {
        notes.push(format!(
            "The image {DEFAULT_IMAGE} is in no registry: build it, and name yours with --image."
        ));
    }
    if run.runs(TERMINATION) && !plan.flags.has("platform") && !plan.flags.has("images-json") {
        notes.push("Outside OpenShift, termination needs --platform.".into());
    }
    notes
}
