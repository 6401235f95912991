//! The flags.

use std::time::Duration;

use fleetwatch::{Error, LabelSelector, Result};
use k8s_openapi::jiff::SignedDuration;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 86_400);

/// The settings of the federation controller.
#[derive(Clone, Debug, PartialEq, clap::Args)]
#[group(id = "federation")]
#[non_exhaustive]
pub struct Options {
    /// How often each member is probed; at least 1s
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = period)]
    pub cluster_health_check_period: Duration,

    /// How long a member must be anything but ready before its conditions say so
    #[arg(long, value_name = "DURATION", default_value = "100s", value_parser = duration)]
    pub cluster_status_threshold: Duration,

    /// How long a join may keep failing before it is given up
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub cluster_join_timeout: Duration,

    /// How long the clean-up of a deleted cluster may keep failing before it is let go
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub cluster_removal_timeout: Duration,

    /// Leave nodes that match this label selector out of the capacity; may be repeated
    #[arg(long, value_name = "SELECTOR")]
    pub resource_aggregation_node_filter: Vec<LabelSelector>,

    /// How many members may list their pods at once; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 3)]
    pub max_pod_listers: usize,

    /// Workers for joining, and as many for status; waiting for a member occupies none
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub worker_count: usize,
    /// Whether each minted account may write the federated kinds, as propagation needs
    #[arg(skip)]
    pub grants_writes: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cluster_health_check_period: Duration::from_secs(30),
            cluster_status_threshold: Duration::from_secs(100),
            cluster_join_timeout: Duration::from_secs(600),
            cluster_removal_timeout: Duration::from_secs(120),
            resource_aggregation_node_filter: Vec::new(),
            max_pod_listers: 3,
            worker_count: 1,
            grants_writes: false,
        }
    }
}

impl Options {
    pub(crate) fn validate(&self) -> Result<()> {
        if !(SHORTEST_PERIOD..=LONGEST_DURATION).contains(&self.cluster_health_check_period) {
            return Err(Error::config(
                "--cluster-health-check-period must be between 1s and a year",
            ));
        }
        if self.worker_count == 0 {
            return Err(Error::config("--worker-count must be at least 1"));
        }
        Ok(())
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = if text == "0" {
        Some(SignedDuration::ZERO)
    } else {
        text.parse().ok()
    };
    let parsed = signed.and_then(|signed| Duration::try_from(signed).ok());
    let parsed = parsed.ok_or("expected a duration such as 30s, 2m or 1h30m")?;
    if parsed > LONGEST_DURATION {
        Err("it can be at most a year")
    } else {
        Ok(parsed)
    }
}

fn period(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|period| *period >= SHORTEST_PERIOD)
        .ok_or("it must be at least 1s")
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn parse(flags: &[&str]) -> Result<Options, String> {
        let command = Options::augment_args(Command::new("test").no_binary_name(true));
        let matches = command
            .try_get_matches_from(flags)
            .map_err(|error| error.to_string())?;
        Ok(Options::from_arg_matches(&matches).unwrap())
    }

    #[test]
    fn no_flags_give_the_defaults() {
        assert_eq!(parse(&[]).unwrap(), Options::default());
    }

    #[test]
    fn durations_are_written_with_units() {
        for (text, millis) in [
            ("0", 0),
            ("500ms", 500),
            ("1.5s", 1500),
            ("2m", 120_000),
            ("1h30m", 5_400_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "30", "-5s", "soon", "99999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_filter_keeps_its_commas_and_may_be_repeated() {
        let flag = "--resource-aggregation-node-filter";
        let options = parse(&[flag, "a=b,c in (d,e)", flag, "f"]).unwrap();
        assert_eq!(options.resource_aggregation_node_filter.len(), 2);
        assert!(parse(&[flag, "a in"]).unwrap_err().contains(flag));
    }

    #[test]
    fn values_that_cannot_work_are_refused_by_name() {
        assert!(
            parse(&["--cluster-health-check-period=999ms"])
                .unwrap_err()
                .contains("at least 1s")
        );
        let idle = parse(&["--worker-count=0"]).unwrap();
        assert!(
            idle.validate()
                .unwrap_err()
                .to_string()
                .contains("--worker-count")
        );
    }
}
