//! The platforms, and what each of them gets.

use std::{fmt, str::FromStr, time::Duration};

/// A cloud that sends termination notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cloud {
    Aws,
    Gcp,
    Azure,
}

impl Cloud {
    /// A spot node has one of these labels: from the cloud's own Kubernetes service, or from Karpenter.
    pub fn spot_labels(self) -> &'static [(&'static str, &'static str)] {
        const KARPENTER: (&str, &str) = ("karpenter.sh/capacity-type", "spot");
        match self {
            Self::Aws => &[("eks.amazonaws.com/capacityType", "SPOT"), KARPENTER],
            Self::Gcp => &[
                ("cloud.google.com/gke-spot", "true"),
                ("cloud.google.com/gke-preemptible", "true"),
                KARPENTER,
            ],
            Self::Azure => &[("kubernetes.azure.com/scalesetpriority", "spot"), KARPENTER],
        }
    }

    /// What AWS and Azure advise. GCP holds a request until there is news, so there it only paces retries.
    pub fn poll_interval(self) -> Duration {
        Duration::from_secs(if self == Self::Aws { 5 } else { 1 })
    }
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Aws => "AWS",
            Self::Gcp => "GCP",
            Self::Azure => "Azure",
        })
    }
}

/// A platform type, as an Infrastructure names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Platform {
    /// It has machine controllers and termination notices.
    Cloud(Cloud),
    /// It has machine controllers only.
    Machines(&'static str),
    /// There is nothing to run.
    Unmanaged(&'static str),
}

impl Platform {
    const KNOWN: [Self; 11] = [
        Self::Cloud(Cloud::Aws),
        Self::Cloud(Cloud::Gcp),
        Self::Cloud(Cloud::Azure),
        Self::Machines("OpenStack"),
        Self::Machines("BareMetal"),
        Self::Machines("VSphere"),
        Self::Machines("IBMCloud"),
        Self::Machines("PowerVS"),
        Self::Machines("Nutanix"),
        Self::Unmanaged("None"),
        Self::Unmanaged("External"),
    ];

    /// A cluster may be of a type that is newer than this program, whereas an unknown flag is a typo.
    pub fn reported_as(name: &str) -> Self {
        name.parse().unwrap_or(Self::Unmanaged("unknown"))
    }

    /// The cloud, or why a flag that needs one is wrong.
    pub fn cloud(self) -> Result<Cloud, String> {
        match self {
            Self::Cloud(cloud) => Ok(cloud),
            _ => Err(format!(
                "--platform {self} sends no termination notices; use AWS, GCP or Azure"
            )),
        }
    }
}

impl FromStr for Platform {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::KNOWN
            .into_iter()
            .find(|known| known.to_string().eq_ignore_ascii_case(name));
        known.ok_or_else(|| {
            format!(
                "use one of {}",
                Self::KNOWN.map(|known| known.to_string()).join(", ")
            )
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cloud(cloud) => cloud.fmt(f),
            Self::Machines(name) | Self::Unmanaged(name) => f.pad(name),
        }
    }
}
