//! Downloads, verifies and unpacks an archive into the cache, once across threads and processes.

use std::{
    fs::{self, File},
    io::{self, BufReader, IsTerminal, Seek, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use rattler_package_streaming::read::{extract_conda_via_streaming, extract_tar_bz2};
use rustls_platform_verifier::BuilderVerifierExt;
use sha2::{Sha256, Sha512, digest::DynDigest};

use super::catalog::{Archive, Checksum, Format};
use crate::{Error, Result, background::RUNTIME, error::Context, pki};

const ATTEMPTS: u32 = 3;
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns the folder that holds the archive's programs. Blocks.
pub(super) fn ensure(archive: &Archive, cache: &Path) -> Result<PathBuf> {
    // The folder appears by a rename, so if it exists it is complete.
    let installed = cache.join(&archive.name);
    if installed.is_dir() {
        return Ok(installed);
    }
    let writing = format!("write to {}", cache.display());
    fs::create_dir_all(cache).context(&writing)?;
    let lock = File::create(cache.join(format!("{}.lock", archive.name))).context(&writing)?;
    lock.lock().context(&writing)?;
    if installed.is_dir() {
        return Ok(installed);
    }

    let mut attempt = 1;
    let file = loop {
        match RUNTIME.block_on(download(archive, cache)) {
            Err(error) if attempt < ATTEMPTS => tracing::warn!(%error, "retrying a download"),
            result => break result?,
        }
        attempt += 1;
    };

    // The name is fixed so that the next run clears what a killed one left.
    let staging = cache.join(format!("{}.partial", archive.name));
    let _ = fs::remove_dir_all(&staging);
    let unpacked = unpack(archive, file, &staging, &installed);
    let _ = fs::remove_dir_all(&staging);
    unpacked.context(format!("unpack {}", archive.name))?;
    Ok(installed)
}

/// Fetches the archive into a nameless file, which is returned only if its hash is the pinned one.
async fn download(archive: &Archive, cache: &Path) -> Result<File> {
    let action = format!("download {}", archive.url);
    let tls = rustls::ClientConfig::builder_with_provider(pki::crypto())
        .with_safe_default_protocol_versions()
        .and_then(BuilderVerifierExt::with_platform_verifier)
        .context("load the system's TLS roots")?
        .with_no_client_auth();
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("fleetwatch-testenv/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(STALL_TIMEOUT)
        .build()
        .context(&action)?;
    let response = client
        .get(&archive.url)
        .send()
        .await
        .and_then(reqwest::Response::error_for_status);
    let mut response = response
        .map_err(reqwest::Error::without_url)
        .context(&action)?;

    let (mut hasher, pinned): (Box<dyn DynDigest>, _) = match &archive.checksum {
        Checksum::Sha256(hash) => (Box::new(Sha256::default()), hash),
        Checksum::Sha512(hash) => (Box::new(Sha512::default()), hash),
    };
    let progress = progress_bar(&archive.name, response.content_length());
    let mut file = tempfile::tempfile_in(cache).context(&action)?;
    while let Some(chunk) = response.chunk().await.context(&action)? {
        hasher.update(&chunk);
        file.write_all(&chunk).context(&action)?;
        progress.inc(chunk.len() as u64);
    }
    let actual: String = hasher
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    if actual != *pinned {
        return Err(Error::failed(
            action,
            format!("its checksum is {actual}, but {pinned} is pinned"),
        ));
    }
    file.rewind().context(action)?;
    Ok(file)
}

fn progress_bar(name: &str, length: Option<u64>) -> ProgressBar {
    if !io::stderr().is_terminal() {
        // No bar is drawn here. Unlike `eprintln!`, this gets past the test harness's capture.
        let _ = writeln!(io::stderr(), "Downloading {name}");
    }
    let style = ProgressStyle::with_template("Downloading {msg} {wide_bar} {bytes}/{total_bytes}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_message(name.to_owned())
}

/// Keeps only the programs: the server package holds several large ones that are never run.
fn unpack(archive: &Archive, file: File, staging: &Path, installed: &Path) -> io::Result<()> {
    let (contents, programs) = (staging.join("contents"), staging.join("programs"));
    fs::create_dir_all(&contents)?;
    fs::create_dir_all(&programs)?;
    let reader = BufReader::new(file);
    match archive.format {
        Format::Conda => extract_conda_via_streaming(reader, &contents)
            .map(|_| ())
            .map_err(io::Error::other)?,
        Format::CondaTarBz2 => extract_tar_bz2(reader, &contents)
            .map(|_| ())
            .map_err(io::Error::other)?,
        Format::Envtest => {
            tar::Archive::new(flate2::bufread::GzDecoder::new(reader)).unpack(&contents)?
        }
    }
    for name in archive.programs.iter().map(|program| program.name()) {
        fs::rename(
            contents.join(archive.format.program_folder()).join(name),
            programs.join(name),
        )
        .map_err(|error| io::Error::other(format!("{name}: {error}")))?;
    }
    fs::rename(programs, installed)
}
