//! The flags.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8888);
const DEFAULT_SCHEDULER: &str = "topo-aware-scheduler";

/// The settings of the extender.
#[derive(Args, Clone, Debug, PartialEq)]
#[group(id = "topology")]
#[non_exhaustive]
pub struct Options {
    /// Where to serve /filter, /prioritize, /preempt and /bind
    #[arg(long, value_name = "ADDR", default_value_t = DEFAULT_LISTEN)]
    pub extender_listen: SocketAddr,

    /// The extender's certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    pub extender_tls_cert: Option<PathBuf>,

    /// The private key of that certificate, in PEM
    #[arg(long, value_name = "FILE")]
    pub extender_tls_key: Option<PathBuf>,

    /// Accept only clients with a certificate from one of these authorities, in PEM
    #[arg(long, value_name = "FILE")]
    pub extender_client_ca: Option<PathBuf>,

    /// Serve off loopback without client certificates, which lets any caller place pods
    #[arg(long)]
    pub extender_insecure: bool,

    /// While this replica leads, point this Service in --namespace at it. The Service has no selector
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub publish_service: Option<String>,

    /// The address that --publish-service leads to
    #[arg(long, value_name = "IP")]
    pub pod_ip: Option<IpAddr>,

    /// A scheduler whose pods are bound through this extender; may be repeated
    #[arg(long = "scheduler-name", value_name = "NAME", default_value = DEFAULT_SCHEDULER)]
    #[arg(value_parser = NonEmptyStringValueParser::new(), value_delimiter = ',')]
    pub scheduler_names: Vec<String>,

    /// Which pods are watched and fingerprinted
    #[arg(
        long,
        value_name = "MODE",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub informer_mode: InformerMode,

    /// How often reservations that no fingerprint can end are checked; 0 turns the cache and reservations off
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub resync_period: Duration,

    /// Which of a node's pods its fingerprint covers
    #[arg(
        long,
        value_name = "METHOD",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub resync_method: ResyncMethod,

    /// Whether a new topology policy, scope or zone limit is taken without a fingerprint check
    #[arg(
        long,
        value_name = "SCOPE",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub resync_scope: ResyncScope,

    /// Which pods of other schedulers are reserved until a report covers them
    #[arg(
        long,
        value_name = "PODS",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub foreign_pods_detect: ForeignPods,

    /// How the nodes that hold a pod are ranked
    #[arg(
        long,
        value_name = "STRATEGY",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub scoring_strategy: Strategy,

    /// The weight of a resource in LeastAllocated and MostAllocated, such as cpu=3; may be repeated
    #[arg(
        long = "resource-weight",
        value_name = "RESOURCE=WEIGHT",
        value_delimiter = ','
    )]
    pub resource_weights: Vec<ResourceWeight>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            extender_listen: DEFAULT_LISTEN,
            extender_tls_cert: None,
            extender_tls_key: None,
            extender_client_ca: None,
            extender_insecure: false,
            publish_service: None,
            pod_ip: None,
            scheduler_names: vec![DEFAULT_SCHEDULER.into()],
            informer_mode: InformerMode::default(),
            resync_period: Duration::from_secs(5),
            resync_method: ResyncMethod::default(),
            resync_scope: ResyncScope::default(),
            foreign_pods_detect: ForeignPods::default(),
            scoring_strategy: Strategy::default(),
            resource_weights: Vec::new(),
        }
    }
}

/// Which pods are watched and fingerprinted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
#[non_exhaustive]
pub enum InformerMode {
    /// Watch as kube-scheduler does, without finished pods
    Shared,
    /// Watch every pod, and accept a fingerprint with or without the finished ones
    #[default]
    Dedicated,
}

/// Which of a node's pods its fingerprint covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
#[non_exhaustive]
pub enum ResyncMethod {
    /// Whatever the node's exporter declares
    #[default]
    Autodetect,
    /// Every counted pod
    All,
    /// Only pods that hold whole CPUs, memory or devices of a zone
    OnlyExclusiveResources,
}

/// Which changes of an NRT cause a resync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
#[non_exhaustive]
pub enum ResyncScope {
    /// A new policy, scope or zone limit is taken at once
    #[default]
    All,
    /// It waits for an ordinary resync
    OnlyResources,
}

/// Which pods of other schedulers are reserved until a report covers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
#[non_exhaustive]
pub enum ForeignPods {
    /// Every one
    #[default]
    All,
    /// Only those that hold whole CPUs, memory or devices of a zone
    OnlyExclusiveResources,
    /// None
    None,
}

/// How the nodes that hold a pod are ranked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Strategy {
    /// Prefer zones with much left over
    #[default]
    #[value(name = "LeastAllocated")]
    LeastAllocated,
    /// Prefer zones with little left over
    #[value(name = "MostAllocated")]
    MostAllocated,
    /// Prefer zones of which the pod takes an equal share of each resource
    #[value(name = "BalancedAllocation")]
    BalancedAllocation,
    /// Prefer nodes on which the pod spans few and close zones
    #[value(name = "LeastNUMANodes")]
    LeastNumaNodes,
}

/// The weight of a resource in a score, written as `cpu=3`. A weight below 1 counts as 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceWeight {
    pub(crate) resource: String,
    pub(crate) weight: u64,
}

impl FromStr for ResourceWeight {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (resource, weight) = text
            .split_once('=')
            .filter(|(resource, _)| !resource.is_empty())
            .ok_or("expected a resource and its weight, such as cpu=3")?;
        let weight: i64 = weight
            .parse()
            .map_err(|_| format!("the weight {weight:?} is no whole number"))?;
        Ok(Self {
            resource: resource.into(),
            weight: weight.max(1).unsigned_abs(),
        })
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.0..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds from 0 to 86400")
}

#[cfg(test)]
pub(crate) mod tests {
    use clap::Parser;

    use super::*;

    fn try_parse(flags: &str) -> Result<Options, String> {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            options: Options,
        }
        let parsed =
            Command::try_parse_from(["topology"].into_iter().chain(flags.split_whitespace()));
        parsed
            .map(|command| command.options)
            .map_err(|error| error.to_string())
    }

    pub fn options(flags: &str) -> Options {
        try_parse(flags).unwrap()
    }

    #[test]
    fn no_flags_give_the_defaults() {
        assert_eq!(options(""), Options::default());
    }

    #[test]
    fn values_are_read_in_any_letter_case() {
        let parsed = options(
            "--informer-mode shared --resync-method ONLYEXCLUSIVERESOURCES --resync-scope OnlyResources \
             --foreign-pods-detect nOnE --scoring-strategy leastnumanodes --scheduler-name a --scheduler-name b",
        );
        let expected = Options {
            informer_mode: InformerMode::Shared,
            resync_method: ResyncMethod::OnlyExclusiveResources,
            resync_scope: ResyncScope::OnlyResources,
            foreign_pods_detect: ForeignPods::None,
            scoring_strategy: Strategy::LeastNumaNodes,
            scheduler_names: vec!["a".into(), "b".into()],
            ..Options::default()
        };
        assert_eq!(parsed, expected);
    }

    #[test]
    fn a_bad_value_is_refused_with_the_cause() {
        for (flag, cause) in [
            ("--resync-period=-1", "from 0 to 86400"),
            ("--resync-period=NaN", "from 0 to 86400"),
            ("--resync-period=1e99", "from 0 to 86400"),
            ("--resource-weight=cpu", "such as cpu=3"),
            ("--resource-weight==3", "such as cpu=3"),
            ("--resource-weight=cpu=x", "no whole number"),
            ("--scoring-strategy=best", "LeastNUMANodes"),
            ("--scheduler-name=", "value is required"),
        ] {
            let error = try_parse(flag).unwrap_err();
            assert!(error.contains(cause), "{flag}: {error}");
        }
    }
}
