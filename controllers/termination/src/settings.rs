//! The handler's settings, which the operator takes too and passes on.

use std::time::Duration;

use clap::ValueEnum;

use crate::{handler::MetadataService, platform::Cloud};

pub(crate) const SHARED: &str = "Options of termination and termination-handler";
const LINK_LOCAL: &str = "http://169.254.169.254";
const MAINTENANCE_LEAD: Duration = Duration::from_secs(15 * 60);

/// What a notice leads to. Each step includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, ValueEnum)]
pub(crate) enum OnNotice {
    /// Publish an Event
    Report,
    /// Also set the Node condition Terminating
    Mark,
    /// Also cordon the node
    Cordon,
    /// Also evict its pods, as far as their disruption budgets allow
    Evict,
    /// Also delete the pods that could not be evicted, just before the machine goes down
    Drain,
}

// OpenShift's own handler, which runs under `--images-json`, takes only the poll interval.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Settings {
    /// What to do on a notice [default: mark for a handler that is run directly, drain through the operator]
    #[arg(long, value_name = "STEP", conflicts_with = "images_json", help_heading = SHARED)]
    on_notice: Option<OnNotice>,

    /// Short for --on-notice drain
    #[arg(long, conflicts_with_all = ["on_notice", "images_json"], help_heading = SHARED)]
    drain: bool,

    /// The longest grace period of a drained pod [default: what the notice leaves]
    #[arg(long = "grace-period-seconds", value_name = "SECONDS", value_parser = whole_seconds)]
    #[arg(allow_negative_numbers = true, conflicts_with = "images_json", help_heading = SHARED)]
    pub grace_period: Option<Duration>,

    /// How long a notice that names no time lasts [default: 30, and no limit for an Auto Scaling group]
    #[arg(long = "notice-seconds", value_name = "SECONDS", value_parser = whole_seconds)]
    #[arg(allow_negative_numbers = true, conflicts_with = "images_json", help_heading = SHARED)]
    pub notice_period: Option<Duration>,

    /// On AWS, how long before scheduled maintenance to act [default: 900]
    #[arg(long = "maintenance-lead-seconds", value_name = "SECONDS", value_parser = whole_seconds)]
    #[arg(allow_negative_numbers = true, conflicts_with = "images_json", help_heading = SHARED)]
    maintenance_lead: Option<Duration>,

    /// The instance metadata service. It is never reached through a proxy
    #[arg(long, value_name = "URL", default_value = LINK_LOCAL, conflicts_with = "images_json", help_heading = SHARED)]
    pub metadata_url: MetadataService,

    /// The time between two polls of the metadata service [default: 5 on AWS, 1 on GCP and Azure]
    #[arg(long = "poll-interval-seconds", value_name = "SECONDS", value_parser = poll_interval)]
    #[arg(allow_negative_numbers = true, help_heading = SHARED)]
    poll_interval: Option<Duration>,
}

impl Settings {
    pub fn on_notice(&self) -> Option<OnNotice> {
        if self.drain {
            Some(OnNotice::Drain)
        } else {
            self.on_notice
        }
    }

    pub fn maintenance_lead(&self) -> Duration {
        self.maintenance_lead.unwrap_or(MAINTENANCE_LEAD)
    }

    pub fn poll_interval(&self, cloud: Cloud) -> Duration {
        self.poll_interval.unwrap_or(cloud.poll_interval())
    }

    /// The flags that give a DaemonSet's handler these settings.
    pub fn to_arguments(&self, cloud: Cloud) -> Vec<String> {
        let mut arguments = vec![format!(
            "--poll-interval-seconds={}",
            self.poll_interval(cloud).as_secs_f64()
        )];
        match self
            .on_notice()
            .filter(|step| *step != OnNotice::Drain)
            .and_then(|step| step.to_possible_value())
        {
            Some(step) => arguments.push(format!("--on-notice={}", step.get_name())),
            None => arguments.push("--drain".into()),
        }
        for (flag, value) in [
            ("grace-period-seconds", self.grace_period),
            ("notice-seconds", self.notice_period),
            ("maintenance-lead-seconds", self.maintenance_lead),
        ] {
            arguments.extend(value.map(|value| format!("--{flag}={}", value.as_secs())));
        }
        let url = self.metadata_url.to_string();
        if url != LINK_LOCAL {
            // The kubelet would expand `$(NAME)`.
            arguments.push(format!("--metadata-url={}", url.replace('$', "$$")));
        }
        arguments
    }
}

fn poll_interval(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "use a number from 0.01 to 3600".into())
}

fn whole_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (1..=90 * 86_400).contains(seconds));
    seconds
        .map(Duration::from_secs)
        .ok_or_else(|| "use a whole number from 1 to 7776000, which is 90 days".into())
}
