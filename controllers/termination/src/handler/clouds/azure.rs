//! Azure's Scheduled Events: the eviction of spot machines, and a scale set's deletions.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use tokio::{task::JoinSet, time::timeout};

use super::event_time;
use crate::handler::{
    metadata::{DEADLINE, MetadataService, Reply},
    notice::{Due, Notice},
};

const HEADER: Option<(&str, &str)> = Some(("Metadata", "true"));
const EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";
const NAME: &str = "/metadata/instance/compute/name?api-version=2019-08-01&format=text";
/// The first request turns Scheduled Events on, and Azure may take two minutes to answer it.
const FIRST_DEADLINE: Duration = Duration::from_secs(150);

pub(in crate::handler) struct Azure {
    service: MetadataService,
    node: String,
    /// The name of this virtual machine, which in a scale set differs from the node's.
    machine: Option<String>,
    first_request: Option<JoinSet<Result<Reply, String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ScheduledEvents {
    events: Vec<ScheduledEvent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ScheduledEvent {
    event_type: String,
    #[serde(default)]
    event_id: String,
    #[serde(default)]
    event_status: String,
    not_before: Option<String>,
    #[serde(default)]
    resources: Vec<String>,
}

impl ScheduledEvent {
    fn notice(&self) -> Notice {
        let kind = &self.event_type;
        let (due, summary) = match self.not_before.as_deref().and_then(event_time) {
            _ if self.event_status == "Started" => {
                (Due::Started, format!("Azure has started {kind}"))
            }
            Some(time) => (
                Due::At(time),
                format!("Azure has scheduled {kind} at {time}"),
            ),
            None => (Due::Soon, format!("Azure has scheduled {kind}")),
        };
        Notice::new(&self.event_id, summary + " for this machine", due)
    }
}

impl Azure {
    pub fn new(service: MetadataService, node: &str) -> Self {
        Self {
            service,
            node: node.into(),
            machine: None,
            first_request: None,
        }
    }

    pub async fn scheduled_events(&mut self) -> Result<Vec<Notice>, String> {
        let reply = self.events().await?.ok()?;
        let document: ScheduledEvents = serde_json::from_slice(&reply.body)
            .map_err(|_| reply.garbled("a list of scheduled events"))?;
        let (mut notices, mut unsure) = (Vec::new(), None);
        for event in &document.events {
            if !["Preempt", "Terminate"].contains(&event.event_type.as_str()) {
                continue;
            }
            // Every machine of a scale set's placement group sees the events of all the others too.
            let names = |name: &str| {
                event
                    .resources
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(name))
            };
            if event.resources.is_empty() || names(&self.node) {
                notices.push(event.notice());
            } else if unsure.is_none() {
                match self.machine().await {
                    Ok(machine) if names(machine) => notices.push(event.notice()),
                    Ok(_) => {}
                    Err(error) => unsure = Some(error),
                }
            }
        }
        match unsure {
            Some(error) if notices.is_empty() => Err(error),
            _ => Ok(notices),
        }
    }

    async fn events(&mut self) -> Result<Reply, String> {
        if self.first_request.is_some() {
            return self
                .service
                .send(Method::GET, EVENTS, HEADER, DEADLINE)
                .await;
        }
        // It stays open in the background if it is slow, and the polling goes on beside it.
        let (service, first) = (
            self.service.clone(),
            self.first_request.insert(JoinSet::new()),
        );
        first.spawn(async move {
            service
                .send(Method::GET, EVENTS, HEADER, FIRST_DEADLINE)
                .await
        });
        match timeout(DEADLINE, first.join_next()).await {
            Ok(Some(Ok(reply))) => reply,
            _ => {
                Err("no answer yet; Azure may take two minutes to turn Scheduled Events on".into())
            }
        }
    }

    async fn machine(&mut self) -> Result<&str, String> {
        let name = match self.machine.take() {
            Some(name) => name,
            None => {
                let reply = self
                    .service
                    .send(Method::GET, NAME, HEADER, DEADLINE)
                    .await?
                    .ok()?;
                let in_name = |c: char| c.is_alphanumeric() || "-_.".contains(c);
                if reply.text().is_empty() || !reply.text().chars().all(in_name) {
                    return Err(reply.garbled("a machine's name"));
                }
                reply.text().into()
            }
        };
        Ok(self.machine.insert(name))
    }
}
