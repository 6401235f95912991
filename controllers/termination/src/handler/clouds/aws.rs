//! EC2: spot interruptions, Auto Scaling's scale-in and scheduled maintenance.

use std::time::Duration;

use http::{Method, StatusCode};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use super::event_time;
use crate::handler::{
    metadata::{DEADLINE, MetadataService, Reply},
    notice::{Due, Notice},
};

pub(super) const INSTANCE_ACTION: &str = "spot/instance-action";
pub(super) const LIFECYCLE_STATE: &str = "autoscaling/target-lifecycle-state";
pub(super) const MAINTENANCE: &str = "events/maintenance/scheduled";

/// Stands in for the end of a maintenance window that names none, so that a stale event drains no node.
const OPEN_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// The longest that AWS allows.
const TOKEN_LIFETIME: Duration = Duration::from_secs(6 * 3600);
const RENEW_EARLY: Duration = Duration::from_secs(60);
/// A token request that is never answered would otherwise delay every poll.
const TOKEN_RETRY: Duration = Duration::from_secs(60);

pub(in crate::handler) struct Aws {
    service: MetadataService,
    /// The outcome of the last request for an IMDSv2 token, and when to ask again.
    token: Mutex<Option<(Result<String, String>, Instant)>>,
}

#[derive(Deserialize)]
struct InstanceAction {
    action: String,
    time: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MaintenanceEvent {
    code: String,
    not_before: String,
    not_after: Option<String>,
    #[serde(default)]
    event_id: String,
    #[serde(default)]
    state: String,
}

impl Aws {
    pub fn new(service: MetadataService) -> Self {
        Self {
            service,
            token: Mutex::new(None),
        }
    }

    pub async fn instance_action(&self) -> Result<Vec<Notice>, String> {
        let Some(reply) = self.get(INSTANCE_ACTION).await? else {
            return Ok(Vec::new());
        };
        let garbled = || reply.garbled("an action with a time");
        let InstanceAction { action, time } =
            serde_json::from_slice(&reply.body).map_err(|_| garbled())?;
        let time: Timestamp = time.parse().map_err(|_| garbled())?;
        if !["terminate", "stop", "hibernate"].contains(&action.as_str()) {
            return Err(garbled());
        }
        let summary = format!("EC2 will {action} this spot instance at {time}");
        Ok(vec![Notice {
            over_by: Some(time),
            ..Notice::new(time.to_string(), summary, Due::At(time))
        }])
    }

    pub async fn lifecycle_state(&self) -> Result<Vec<Notice>, String> {
        let Some(reply) = self.get(LIFECYCLE_STATE).await? else {
            return Ok(Vec::new());
        };
        match reply.text() {
            // A group with a warm pool may stop an instance that it scales in.
            state @ ("Terminated" | "Warmed:Terminated" | "Warmed:Stopped"
            | "Warmed:Hibernated") => {
                let summary = format!("Auto Scaling is moving this instance to the state {state}");
                Ok(vec![Notice::new(state, summary, Due::Unknown)])
            }
            "InService" | "Standby" | "Detached" | "Warmed:Running" => Ok(Vec::new()),
            _ => Err(reply.garbled("a target lifecycle state")),
        }
    }

    pub async fn maintenance(&self, lead: Duration) -> Result<Vec<Notice>, String> {
        let Some(reply) = self.get(MAINTENANCE).await? else {
            return Ok(Vec::new());
        };
        let garbled = || reply.garbled("a list of maintenance events");
        let events: Vec<MaintenanceEvent> =
            serde_json::from_slice(&reply.body).map_err(|_| garbled())?;
        let mut notices = Vec::new();
        for event in events {
            if ["completed", "canceled"].contains(&event.state.as_str()) {
                continue;
            }
            let start = event_time(&event.not_before).ok_or_else(garbled)?;
            let summary = format!(
                "EC2 has scheduled {} for this instance from {start}",
                event.code
            );
            notices.push(Notice {
                act_from: start.checked_sub(lead).ok(),
                over_by: event
                    .not_after
                    .as_deref()
                    .and_then(event_time)
                    .or(start.checked_add(OPEN_WINDOW).ok()),
                ..Notice::new(event.event_id, summary, Due::At(start))
            });
        }
        Ok(notices)
    }

    /// `None` if the instance has no such item, which is how EC2 says that nothing is due.
    async fn get(&self, item: &str) -> Result<Option<Reply>, String> {
        let path = format!("/latest/meta-data/{item}");
        let mut retried = false;
        loop {
            // Without a token this is an IMDSv1 request, which an instance may allow.
            let token = self.token().await;
            let header = token
                .as_deref()
                .ok()
                .map(|token| ("X-aws-ec2-metadata-token", token));
            let reply = self
                .service
                .send(Method::GET, &path, header, DEADLINE)
                .await?;
            match reply.status {
                StatusCode::NOT_FOUND => return Ok(None),
                // A token that was garbled on its way here must not be kept for six hours.
                StatusCode::UNAUTHORIZED | StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN => {
                    self.token.lock().await.take_if(|(kept, _)| *kept == token);
                }
                _ => {}
            }
            if reply.status != StatusCode::UNAUTHORIZED || retried {
                return reply.ok().map(Some).map_err(|error| match token {
                    Ok(_) => error,
                    Err(cause) => format!("{error}, and there is no token: {cause}"),
                });
            }
            retried = true;
        }
    }

    async fn token(&self) -> Result<String, String> {
        let mut kept = self.token.lock().await;
        if let Some((token, renewal)) = &*kept
            && Instant::now() < *renewal
        {
            return token.clone();
        }
        let (asked, token) = (Instant::now(), self.new_token().await);
        let lasts = if token.is_ok() {
            TOKEN_LIFETIME - RENEW_EARLY
        } else {
            TOKEN_RETRY
        };
        *kept = Some((token.clone(), asked + lasts));
        token
    }

    async fn new_token(&self) -> Result<String, String> {
        let lifetime = TOKEN_LIFETIME.as_secs().to_string();
        let header = Some(("X-aws-ec2-metadata-token-ttl-seconds", &*lifetime));
        let reply = self
            .service
            .send(Method::PUT, "/latest/api/token", header, DEADLINE)
            .await?
            .ok()?;
        let token = reply.text();
        if !(1..=4096).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic())
        {
            // Not quoted, since part of it may be a token.
            return Err("the reply to PUT /latest/api/token is not a token".into());
        }
        Ok(token.into())
    }
}
