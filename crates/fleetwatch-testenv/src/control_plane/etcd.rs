//! Runs etcd, and takes it back in time.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::ControlPlane;
use crate::{Error, Result, binaries::Program, error::Context, rest};

const DATA: &str = "etcd";
const RESTORING: &str = "restore a snapshot";
/// A single member has no peers, so any port will do.
const PEER_URL: &str = "http://127.0.0.1:0";

/// A copy of etcd's data. It lives in the control plane's folder, and can be restored many times.
#[derive(Debug)]
pub struct Snapshot {
    folder: PathBuf,
}

/// Storage.
impl ControlPlane {
    /// etcd's current revision, which is the newest resource version of any kind.
    pub async fn revision(&self) -> Result<u64> {
        let reply = self.call_etcd("range", json!({ "key": "AA==" })).await?;
        let revision = reply["header"]["revision"]
            .as_str()
            .and_then(|revision| revision.parse().ok());
        revision
            .ok_or_else(|| Error::failed("read etcd's revision", format!("it answered {reply}")))
    }

    /// Discards etcd's history before the current revision.
    ///
    /// The API server's watch cache keeps a history of its own, and answers from it until a restart.
    pub async fn compact(&self) -> Result<()> {
        let request = json!({ "revision": self.revision().await?, "physical": true });
        match self.call_etcd("compaction", request).await {
            Err(Error::Refused { message, .. }) if message.contains("has been compacted") => Ok(()),
            result => result.map(drop),
        }
    }

    /// Copies etcd's data, with every write that has been acknowledged. Open watches are not disturbed.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let folder = self
            .folder()
            .join(format!("snapshot-{:016x}", fastrand::u64(..)));
        self.save_data(&folder).await?;
        Ok(Snapshot { folder })
    }

    /// Copies etcd's data to a new folder, from which other control planes can
    /// [start](crate::ControlPlaneBuilder::saved_data). This suits objects that take long to load.
    pub async fn save_data(&self, folder: &Path) -> Result<()> {
        // A lone member may acknowledge a write before logging it. A quorum read waits for the log.
        self.revision().await?;
        self.sandbox.signal(Program::Etcd, "STOP")?;
        let copied = copy_data(&self.folder().join(DATA), folder);
        self.sandbox.signal(Program::Etcd, "CONT")?;
        copied.context(format!("copy etcd's data to {}", folder.display()))
    }

    pub(super) fn copy_saved_data(&self) -> Result<()> {
        let Some(saved) = &self.options.saved_data else {
            return Ok(());
        };
        copy_data(saved, &self.folder().join(DATA))
            .context(format!("copy the data in {}", saved.display()))
    }

    /// Kills etcd and the API server, and starts both again from `snapshot`.
    ///
    /// The revision is not bumped: resource versions go back, and are then reused for other content.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.check_origin(snapshot)?;
        self.stop_api_server();
        self.restore_etcd_only(snapshot).await?;
        self.start_api_server().await
    }

    /// Like [`restore`](Self::restore), but the API server keeps running. Its watches stay open, and its watch
    /// cache keeps what etcd has lost.
    pub async fn restore_etcd_only(&self, snapshot: &Snapshot) -> Result<()> {
        self.check_origin(snapshot)?;
        self.sandbox.kill(Program::Etcd);
        let data = self.folder().join(DATA);
        fs::remove_dir_all(&data)
            .and_then(|()| copy_data(&snapshot.folder, &data))
            .context(RESTORING)?;
        self.rest.forget_discovery();
        self.start_etcd().await
    }

    fn check_origin(&self, snapshot: &Snapshot) -> Result<()> {
        if !snapshot.folder.starts_with(self.folder()) {
            return Err(Error::failed(RESTORING, "it is from another control plane"));
        }
        Ok(())
    }

    pub(super) fn etcd_url(&self) -> String {
        format!("http://{}", self.etcd_port.address())
    }

    pub(super) async fn start_etcd(&self) -> Result<()> {
        let flags = [
            format!("--data-dir={DATA}"),
            format!("--listen-client-urls={}", self.etcd_url()),
            format!("--advertise-client-urls={}", self.etcd_url()),
            format!("--listen-peer-urls={PEER_URL}"),
            format!("--initial-advertise-peer-urls={PEER_URL}"),
            format!("--initial-cluster=default={PEER_URL}"),
            "--unsafe-no-fsync".into(),
            // It serves nothing until it has elected itself, which takes up to a second by default.
            "--heartbeat-interval=20".into(),
            "--election-timeout=100".into(),
        ];
        self.run_until_ready(Program::Etcd, &flags, || self.revision())
            .await
    }

    async fn call_etcd(&self, method: &str, request: Value) -> Result<Value> {
        let url = format!("{}/v3/kv/{method}", self.etcd_url());
        rest::send(self.rest.http.post(url).body(request.to_string())).await
    }
}

fn copy_data(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    fs::set_permissions(to, fs::metadata(from)?.permissions())?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        // A `.tmp` file is 64 MB set aside for the next log segment.
        if entry.file_type()?.is_dir() {
            copy_data(&source, &target)?;
        } else if source
            .extension()
            .is_none_or(|extension| extension != "tmp")
        {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}
