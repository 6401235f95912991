//! The flags of the operator and the handler, and the checks of their values.

use std::{collections::BTreeMap, path::PathBuf};

use crate::{
    platform::Platform,
    settings::{SHARED, Settings},
};

/// The flags of the operator and of the handler, which share `--platform` and the handler's settings.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// AWS, GCP or Azure. The operator takes OpenShift's other platform types too, and without this
    /// flag reads the type from the Infrastructure `cluster`
    #[arg(long, value_name = "NAME", help_heading = SHARED)]
    pub(crate) platform: Option<Platform>,

    /// Manage OpenShift's objects, with the images in this JSON file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["image", "node_selector"], help_heading = "Options of termination")]
    pub(crate) images_json: Option<PathBuf>,

    /// Manage a handler for plain Kubernetes, which runs this fleetwatch image
    #[arg(long, value_parser = image, help_heading = "Options of termination")]
    pub(crate) image: Option<String>,

    /// With --image, a label that every node to run on has; repeatable [default: any of the cloud's spot labels]
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',', help_heading = "Options of termination")]
    pub(crate) node_selector: Vec<(String, String)>,

    /// With --image, the labels of one group of nodes to run on; repeat it for each group
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = term, conflicts_with = "images_json", help_heading = "Options of termination")]
    pub(crate) node_selector_term: Vec<Labels>,

    /// With --images-json, the release to report in the ClusterOperator [default: this program's version]
    #[arg(
        long,
        value_name = "VERSION",
        env = "RELEASE_VERSION",
        help_heading = "Options of termination"
    )]
    pub(crate) release_version: Option<String>,

    /// The Node that this machine is
    #[arg(long, value_name = "NAME", value_parser = node_name, help_heading = "Options of termination-handler")]
    pub(crate) node_name: Option<String>,

    #[command(flatten)]
    pub(crate) handler: Settings,
}

/// Labels that a node must all have.
pub(crate) type Labels = BTreeMap<String, String>;

/// The API server accepts nearly any image name, and the mistake shows only when a node pulls it.
pub(crate) fn image(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    match text.chars().find(|&c| !allowed(c)) {
        Some(bad) => Err(format!("an image name cannot contain {bad:?}")),
        None if text.is_empty() => Err("the image name is empty".into()),
        None if text.contains("://") => Err("an image name has no scheme such as https://".into()),
        None => Ok(text.into()),
    }
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    let (prefix, name) = key
        .split_once('/')
        .map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if !is_label_word(name) || !prefix.is_none_or(is_dns_subdomain) {
        return Err(format!("{key:?} is not a label key"));
    }
    if !value.is_empty() && !is_label_word(value) {
        return Err(format!("{value:?} is not a label value"));
    }
    Ok((key.into(), value.into()))
}

fn term(text: &str) -> Result<Labels, String> {
    all_labels(text.split(',').map(label).collect::<Result<Vec<_>, _>>()?)
}

/// Fails if a key has two values.
pub(crate) fn all_labels(
    labels: impl IntoIterator<Item = (String, String)>,
) -> Result<Labels, String> {
    let mut all = Labels::new();
    for (key, value) in labels {
        if let Some(other) = all
            .insert(key.clone(), value.clone())
            .filter(|other| *other != value)
        {
            return Err(format!(
                "no node can have both labels {key}={other} and {key}={value}"
            ));
        }
    }
    Ok(all)
}

fn node_name(text: &str) -> Result<String, String> {
    match text {
        _ if is_dns_subdomain(text) => Ok(text.into()),
        _ if text.starts_with("$(") => Err("the pod defines no such environment variable".into()),
        _ => Err(
            "a node's name has only lower-case letters, digits, and inner dashes and dots".into(),
        ),
    }
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253
        && text == text.to_ascii_lowercase()
        && text.split('.').all(|part| is_word(part, "-"))
}

/// Letters and digits, with `inner` characters anywhere but at the ends.
fn is_word(text: &str, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || inner.contains(c))
}
