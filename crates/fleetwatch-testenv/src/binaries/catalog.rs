//! The pinned archives, and which one holds a program on each platform.

use std::path::PathBuf;

use rattler_conda_types::{Channel, ChannelConfig, Subdir};

use super::Program::{self, ApiServer, ControllerManager, Etcd, Kubectl, Scheduler};
use crate::{Error, Result};

const ENVTEST_RELEASES: &str =
    "https://github.com/kubernetes-sigs/controller-tools/releases/download";
const ENVTEST_VERSION: &str = "v1.35.0";
const ENVTEST_PROGRAMS: &[Program] = &[Etcd, ApiServer, Kubectl];

#[derive(Clone, Debug)]
pub(super) struct Archive {
    /// The file name without its extension, and the name of its folder in the cache.
    pub(super) name: String,
    pub(super) url: String,
    pub(super) format: Format,
    pub(super) checksum: Checksum,
    pub(super) programs: &'static [Program],
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Format {
    Conda,
    CondaTarBz2,
    Envtest,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Conda => "conda",
            Self::CondaTarBz2 => "tar.bz2",
            Self::Envtest => "tar.gz",
        }
    }

    /// Where the programs are inside the archive.
    pub(super) fn program_folder(self) -> &'static str {
        match self {
            Self::Conda | Self::CondaTarBz2 => "bin",
            Self::Envtest => "controller-tools/envtest",
        }
    }
}

/// In hexadecimal, by the algorithm that the archive's publisher uses.
#[derive(Clone, Debug)]
pub(super) enum Checksum {
    Sha256(String),
    Sha512(String),
}

pub(super) fn archive_with(program: Program, os: &str, arch: &str) -> Result<Archive> {
    let archive = match (os, arch) {
        ("linux", "x86_64") => Some(conda_package_with(program)),
        _ => envtest_pin(os, arch)
            .map(|(platform, sha512)| envtest(ENVTEST_RELEASES, platform, sha512)),
    };
    archive.filter(|archive| archive.programs.contains(&program)).ok_or_else(|| {
        Error::failed(
            format!("find {}", program.name()),
            format!("there is no download for {os} on {arch}; put it in the KUBEBUILDER_ASSETS folder"),
        )
    })
}

fn conda_package_with(program: Program) -> Archive {
    let (name, format, sha256, programs): (_, _, _, &[Program]) = match program {
        Etcd => (
            "etcd-3.4.16-ha8f183a_0",
            Format::CondaTarBz2,
            "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
            &[Etcd],
        ),
        ApiServer | ControllerManager | Scheduler => (
            "kubernetes-server-1.34.3-h6950dcc_0",
            Format::Conda,
            "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
            &[ApiServer, ControllerManager, Scheduler],
        ),
        Kubectl => (
            "kubernetes-client-1.34.3-h6950dcc_0",
            Format::Conda,
            "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
            &[Kubectl],
        ),
    };
    let channel = Channel::from_name(
        "conda-forge",
        &ChannelConfig::default_with_root_dir(PathBuf::new()),
    );
    let url = format!(
        "{}{name}.{}",
        channel.platform_url(Subdir::Linux64),
        format.extension()
    );
    Archive {
        name: name.to_owned(),
        url,
        format,
        checksum: Checksum::Sha256(sha256.to_owned()),
        programs,
    }
}

/// The platform's name and hash in controller-tools' `envtest-releases.yaml`.
fn envtest_pin(os: &str, arch: &str) -> Option<(&'static str, &'static str)> {
    match (os, arch) {
        ("macos", "x86_64") => Some((
            "darwin-amd64",
            "e79b481c2a7759a52d31ebe81d6ee391a6f98b57b8e537b52343415fae7411d4a34e784ac98c1fa960d90224bb33ebc8eba8ab2b69925c0b1b40acd1bf67ae78",
        )),
        ("macos", "aarch64") => Some((
            "darwin-arm64",
            "28dea65773bea12cca7e60e323e4e244777af79baa4cfb72ffae5726be30e92878472dfb9e88d19b597db65ce4b7ac1d9d39e67a7ddea1a6ebf25aeb8b72b717",
        )),
        ("linux", "aarch64") => Some((
            "linux-arm64",
            "538c96d7d9017eade918fff73605dde847f2201026463139df8eaf4767ebbe101dbd9914f484474e4d112e438e70e7a980399840f6a09033335f44aa6655409d",
        )),
        _ => None,
    }
}

pub(super) fn envtest(releases: &str, platform: &str, sha512: &str) -> Archive {
    let name = format!("envtest-{ENVTEST_VERSION}-{platform}");
    let format = Format::Envtest;
    Archive {
        url: format!(
            "{releases}/envtest-{ENVTEST_VERSION}/{name}.{}",
            format.extension()
        ),
        name,
        format,
        checksum: Checksum::Sha512(sha512.to_owned()),
        programs: ENVTEST_PROGRAMS,
    }
}
