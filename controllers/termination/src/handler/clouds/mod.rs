//! How each cloud gives notice. Only a complete, well-formed reply counts as an answer.

mod aws;
mod azure;
mod gcp;

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use self::{aws::Aws, azure::Azure, gcp::Gcp};
use super::{metadata::MetadataService, notice::Notice};
use crate::platform::Cloud;

/// An item of the metadata service that can hold notices.
pub(super) enum Item {
    InstanceAction(Arc<Aws>),
    LifecycleState(Arc<Aws>),
    Maintenance { aws: Arc<Aws>, lead: Duration },
    Preempted(Gcp),
    ScheduledEvents(Azure),
}

impl Item {
    /// The item with the cloud's spot notices comes first.
    pub fn all_of(cloud: Cloud, service: MetadataService, node: &str, lead: Duration) -> Vec<Self> {
        match cloud {
            Cloud::Aws => {
                let aws = Arc::new(Aws::new(service));
                vec![
                    Self::InstanceAction(aws.clone()),
                    Self::LifecycleState(aws.clone()),
                    Self::Maintenance { aws, lead },
                ]
            }
            Cloud::Gcp => vec![Self::Preempted(Gcp::new(service))],
            Cloud::Azure => vec![Self::ScheduledEvents(Azure::new(service, node))],
        }
    }

    /// The name is stored on Nodes, so it never changes.
    pub fn name(&self) -> &'static str {
        match self {
            Self::InstanceAction(_) => aws::INSTANCE_ACTION,
            Self::LifecycleState(_) => aws::LIFECYCLE_STATE,
            Self::Maintenance { .. } => aws::MAINTENANCE,
            Self::Preempted(_) => "instance/preempted",
            Self::ScheduledEvents(_) => "scheduledevents",
        }
    }

    pub async fn poll(&mut self) -> Result<Vec<Notice>, String> {
        match self {
            Self::InstanceAction(aws) => aws.instance_action().await,
            Self::LifecycleState(aws) => aws.lifecycle_state().await,
            Self::Maintenance { aws, lead } => aws.maintenance(*lead).await,
            Self::Preempted(gcp) => gcp.preempted().await,
            Self::ScheduledEvents(azure) => azure.scheduled_events().await,
        }
    }
}

/// Reads `21 Jan 2019 09:00:43 GMT`, with or without a weekday.
fn event_time(text: &str) -> Option<Timestamp> {
    DateTimeParser::new()
        .relaxed_weekday(true)
        .parse_timestamp(text)
        .ok()
}
