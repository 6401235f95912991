//! Runs etcd, and takes it back in time.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use serde_json::{Value, json};

use super::{Backend, ControlPlane};
use crate::{Error, Result, binaries::Program, error::Context, memory::cluster::MemoryCluster};

const DATA: &str = "etcd";
const RESTORING: &str = "restore a snapshot";
/// etcd asks for no credentials, so it listens on sockets in the control plane's private folder. It wants their
/// names to look like addresses.
pub(super) const CLIENT_URL: &str = "unix://etcd:2379";
const PEER_URL: &str = "unix://etcd:2380";

/// A copy of etcd's data. It lives in the control plane's folder, and can be restored many times.
pub struct Snapshot(Saved);

enum Saved {
    Folder(PathBuf),
    /// With the cluster that it is from.
    Memory(fleetwatch_fake::Snapshot, Weak<MemoryCluster>),
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Saved::Folder(folder) => f.debug_tuple("Snapshot").field(folder).finish(),
            Saved::Memory(..) => f.write_str("Snapshot(in memory)"),
        }
    }
}

/// Storage.
impl ControlPlane {
    /// etcd's current revision, which is the newest resource version of any kind.
    pub async fn revision(&self) -> Result<u64> {
        if let Some(cluster) = self.memory() {
            return Ok(cluster.server.revision());
        }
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
        if let Some(cluster) = self.memory() {
            cluster.server.compact();
            return Ok(());
        }
        let request = json!({ "revision": self.revision().await?, "physical": true });
        match self.call_etcd("compaction", request).await {
            Err(Error::Refused { message, .. }) if message.contains("has been compacted") => Ok(()),
            result => result.map(drop),
        }
    }

    /// Copies etcd's data, with every write that has been acknowledged. Open watches are not disturbed.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        if let Backend::Memory { cluster, .. } = &self.backend {
            return Ok(Snapshot(Saved::Memory(
                cluster.server.snapshot(),
                Arc::downgrade(cluster),
            )));
        }
        let folder = self
            .folder()
            .join(format!("snapshot-{:016x}", fastrand::u64(..)));
        self.save_data(&folder).await?;
        Ok(Snapshot(Saved::Folder(folder)))
    }

    /// Copies etcd's data to a new folder, from which other control planes can
    /// [start](crate::ControlPlaneBuilder::saved_data). This suits objects that take long to load.
    pub async fn save_data(&self, folder: &Path) -> Result<()> {
        // A lone member may acknowledge a write before logging it. A quorum read waits for the log.
        self.revision().await?;
        self.processes()?.sandbox.signal(Program::Etcd, "STOP")?;
        let copied = copy_data(&self.folder().join(DATA), folder);
        self.processes()?.sandbox.signal(Program::Etcd, "CONT")?;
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
    /// cache keeps what etcd has lost. In memory there is no such cache, and the watches end.
    pub async fn restore_etcd_only(&self, snapshot: &Snapshot) -> Result<()> {
        self.check_origin(snapshot)?;
        self.rest.forget_discovery();
        let folder = match &snapshot.0 {
            Saved::Folder(folder) => folder,
            Saved::Memory(saved, _) => {
                self.memory()
                    .inspect(|cluster| cluster.server.restore(saved));
                return Ok(());
            }
        };
        self.processes()?.sandbox.kill(Program::Etcd);
        let data = self.folder().join(DATA);
        fs::remove_dir_all(&data)
            .and_then(|()| copy_data(folder, &data))
            .context(RESTORING)?;
        self.start_etcd().await
    }

    fn check_origin(&self, snapshot: &Snapshot) -> Result<()> {
        let is_ours = match (&snapshot.0, &self.backend) {
            (Saved::Folder(folder), Backend::Processes(_)) => folder.starts_with(self.folder()),
            (Saved::Memory(_, origin), Backend::Memory { cluster, .. }) => {
                origin.ptr_eq(&Arc::downgrade(cluster))
            }
            _ => false,
        };
        if !is_ours {
            return Err(Error::failed(RESTORING, "it is from another control plane"));
        }
        Ok(())
    }

    fn socket_of(&self, url: &str) -> Result<PathBuf> {
        Ok(self
            .processes()?
            .sandbox
            .folder()
            .join(url.trim_start_matches("unix://")))
    }

    pub(super) async fn start_etcd(&self) -> Result<()> {
        // One that was killed has left its sockets behind.
        for url in [CLIENT_URL, PEER_URL] {
            let _ = fs::remove_file(self.socket_of(url)?);
        }
        let flags = [
            format!("--data-dir={DATA}"),
            format!("--listen-client-urls={CLIENT_URL}"),
            format!("--advertise-client-urls={CLIENT_URL}"),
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

    pub(super) async fn call_etcd(&self, method: &str, request: Value) -> Result<Value> {
        let socket = self.socket_of(CLIENT_URL)?;
        let call = http::Request::post(format!("http://localhost/v3/kv/{method}"));
        self.rest
            .on_socket(socket)?
            .send(call, Some(&request))
            .await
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
