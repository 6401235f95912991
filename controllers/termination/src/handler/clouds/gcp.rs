//! Compute Engine: the preemption of spot and preemptible machines.

use std::time::Duration;

use http::Method;

use crate::handler::{
    metadata::{DEADLINE, MetadataService},
    notice::{Due, Notice},
};

/// How long the server may hold a request. A dead connection hides a notice for about as long.
const WAIT: Duration = Duration::from_secs(5);

pub(in crate::handler) struct Gcp {
    service: MetadataService,
    /// Of the last answer. With it, a change between two requests is not missed.
    etag: Option<String>,
}

impl Gcp {
    pub fn new(service: MetadataService) -> Self {
        Self {
            service,
            etag: None,
        }
    }

    /// After a first answer, the server holds each request until the value changes.
    pub async fn preempted(&mut self) -> Result<Vec<Notice>, String> {
        let (mut path, mut deadline) = (
            "/computeMetadata/v1/instance/preempted".to_owned(),
            DEADLINE,
        );
        if let Some(etag) = self.etag.take() {
            path += &format!(
                "?wait_for_change=true&timeout_sec={}&last_etag={etag}",
                WAIT.as_secs()
            );
            deadline += WAIT;
        }
        let header = Some(("Metadata-Flavor", "Google"));
        let reply = self
            .service
            .send(Method::GET, &path, header, deadline)
            .await?
            .ok()?;
        let notices = match &*reply.body {
            b"TRUE" => vec![Notice::new(
                "preempted",
                "Compute Engine is preempting this machine",
                Due::Soon,
            )],
            b"FALSE" => Vec::new(),
            _ => return Err(reply.garbled("TRUE or FALSE")),
        };
        // The tag goes into a query as it is.
        self.etag = reply
            .etag
            .filter(|etag| etag.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        Ok(notices)
    }
}
