//! A temporary folder and child processes that cannot outlive this process.
//!
//! Destructors do not run for statics or after SIGKILL, but the kernel always closes pipes. So two shells
//! wait on pipes. The *killer* leads the process group of every child, and kills that group when our end of
//! its pipe closes. The *sweeper* reads a pipe that we and every child hold open, so it removes the folder
//! only once nobody is left to write there.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, PipeWriter},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use parking_lot::Mutex;

use crate::{Error, Result, binaries::Program, error::Context};

const KILLER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
const SWEEPER: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$1""#;
const LOG_TAIL_LINES: usize = 20;

pub(crate) struct Sandbox {
    folder: PathBuf,
    children: Mutex<HashMap<Program, Child>>,
    // Dropped in this order: the sweeper waits for whatever the killer has yet to kill.
    killer: Watchdog,
    sweeper: Watchdog,
}

impl Sandbox {
    pub(crate) fn new() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder
            .prefix("fleetwatch-testenv-")
            .tempdir()
            .context("create a temporary folder")?;
        let sweeper = Watchdog::spawn(SWEEPER, folder.path()).context("run sh")?;
        let killer = Watchdog::spawn(KILLER, folder.path()).context("run sh")?;
        Ok(Self {
            folder: folder.keep(),
            children: Mutex::default(),
            killer,
            sweeper,
        })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.folder.join(name);
        fs::write(&path, contents).context(format!("write {}", path.display()))
    }

    /// Runs `program` inside the folder, in place of an earlier instance.
    pub(crate) fn spawn(
        &self,
        program: Program,
        executable: &Path,
        flags: &[String],
    ) -> Result<()> {
        self.kill(program);
        let child = self
            .launch(program, executable, flags)
            .context(format!("run {}", executable.display()))?;
        self.children.lock().insert(program, child);
        Ok(())
    }

    fn launch(&self, program: Program, executable: &Path, flags: &[String]) -> io::Result<Child> {
        let log = File::create(self.log_path(program))?;
        let mut command = in_group(executable, self.killer.shell.id().cast_signed());
        command
            .args(flags)
            .current_dir(&self.folder)
            // Proxy settings and ETCD_* variables would change how the servers behave.
            .env_clear()
            .stdin(self.sweeper.share_pipe()?)
            .stdout(log.try_clone()?)
            .stderr(log);
        // A fork on another thread can briefly keep a freshly unpacked file open for writing.
        for _ in 0..100 {
            match command.spawn() {
                Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                result => return result,
            }
        }
        command.spawn()
    }

    /// Returns once the process is gone and its port is closed.
    pub(crate) fn kill(&self, program: Program) {
        if let Some(child) = self.children.lock().remove(&program) {
            reap(child);
        }
    }

    /// Sends a signal by name. The standard library can only send SIGKILL, so the shell does it.
    pub(crate) fn signal(&self, program: Program, signal: &str) -> Result<()> {
        let action = format!("send SIG{signal} to {}", program.name());
        let mut children = self.children.lock();
        let running = children
            .get_mut(&program)
            .and_then(|child| child.try_wait().ok()?.is_none().then_some(child));
        let child = running.ok_or_else(|| Error::failed(&action, "it is not running"))?;
        let script = format!("kill -s {signal} {}", child.id());
        let status = Command::new("sh")
            .args(["-c", &script])
            .status()
            .context(&action)?;
        if status.success() {
            Ok(())
        } else {
            Err(Error::failed(action, status.to_string()))
        }
    }

    pub(crate) fn exit_status(&self, program: Program) -> Option<ExitStatus> {
        self.children.lock().get_mut(&program)?.try_wait().ok()?
    }

    pub(crate) fn log_tail(&self, program: Program) -> String {
        let log = fs::read(self.log_path(program)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }

    fn log_path(&self, program: Program) -> PathBuf {
        self.folder.join(format!("{}.log", program.name()))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.children
            .get_mut()
            .drain()
            .for_each(|(_, child)| reap(child));
    }
}

/// Only Unix has process groups, and only there can the programs be had.
#[cfg_attr(not(unix), allow(unused))]
fn in_group(program: &Path, group: i32) -> Command {
    let mut command = Command::new(program);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, group);
    command
}

fn reap(mut child: Child) {
    // Both fail only if the child is already gone.
    let _ = child.kill();
    let _ = child.wait();
}

/// A shell that runs its script's last command when a pipe closes.
struct Watchdog {
    shell: Child,
    pipe: Option<PipeWriter>,
}

impl Watchdog {
    fn spawn(script: &str, folder: &Path) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        // A signal to our own group, such as Ctrl-C, must not reach it.
        let shell = in_group(Path::new("sh"), 0)
            .args(["-c", script, "fleetwatch-testenv"])
            .arg(folder)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            shell,
            pipe: Some(writer),
        })
    }

    fn share_pipe(&self) -> io::Result<PipeWriter> {
        self.pipe
            .as_ref()
            .ok_or(io::ErrorKind::BrokenPipe)?
            .try_clone()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = self.shell.wait();
    }
}
