//! Installs envtest archives from a local server.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    sync::Arc,
    thread,
};

use flate2::{Compression, write::GzEncoder};
use parking_lot::Mutex;
use sha2::{Digest, Sha512};

use super::{
    Program,
    catalog::{self, Archive},
    install::ensure,
};

const ALL: &[&str] = &["etcd", "kube-apiserver", "kubectl"];

fn tarball(programs: &[&str]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for name in programs {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        header.set_mode(0o755);
        builder
            .append_data(
                &mut header,
                format!("controller-tools/envtest/{name}"),
                name.as_bytes(),
            )
            .unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

fn ok(body: &[u8]) -> Vec<u8> {
    [
        format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len()).as_bytes(),
        body,
    ]
    .concat()
}

/// Serves `replies` in turn. Returns an archive pinned to `pinned`, and the request lines seen.
fn serve(pinned: &[u8], replies: Vec<Vec<u8>>) -> (Archive, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let releases = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    thread::spawn(move || {
        for reply in replies {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            seen.lock().push(head[0].clone());
            stream.write_all(&reply).unwrap();
        }
    });
    (
        catalog::envtest(
            &releases,
            "darwin-arm64",
            &format!("{:x}", Sha512::digest(pinned)),
        ),
        requests,
    )
}

#[test]
fn concurrent_callers_share_one_download() {
    let (cache, body) = (tempfile::tempdir().unwrap(), tarball(ALL));
    let (archive, requests) = serve(&body, vec![ok(&body); 8]);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let etcd = ensure(&archive, cache.path()).unwrap().join("etcd");
                assert_eq!(fs::read(&etcd).unwrap(), b"etcd");
                assert_ne!(fs::metadata(etcd).unwrap().permissions().mode() & 0o100, 0);
            });
        }
    });
    assert_eq!(
        *requests.lock(),
        ["GET /envtest-v1.35.0/envtest-v1.35.0-darwin-arm64.tar.gz HTTP/1.1"]
    );
}

#[test]
fn a_cut_download_is_retried_and_a_redirect_followed() {
    let (cache, body) = (tempfile::tempdir().unwrap(), tarball(ALL));
    let cut = ok(&body)[..60].to_vec();
    let redirect = b"HTTP/1.1 302 Found\r\nlocation: /moved\r\nconnection: close\r\n\r\n".to_vec();
    let (archive, requests) = serve(&body, vec![cut, redirect, ok(&body)]);
    assert!(
        ensure(&archive, cache.path())
            .unwrap()
            .join("kubectl")
            .is_file()
    );
    assert_eq!(requests.lock()[2], "GET /moved HTTP/1.1");
}

#[test]
fn a_bad_archive_installs_nothing() {
    let incomplete = tarball(&["etcd"]);
    for (pinned, cause) in [
        (tarball(ALL), "is pinned"),
        (incomplete.clone(), "kube-apiserver"),
    ] {
        let cache = tempfile::tempdir().unwrap();
        let (archive, _) = serve(&pinned, vec![ok(&incomplete); 3]);
        let error = ensure(&archive, cache.path()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(
            fs::read_dir(cache.path())
                .unwrap()
                .all(|entry| entry.unwrap().path().is_file())
        );
    }
}

#[test]
fn a_program_without_a_download_points_to_the_assets_folder() {
    assert!(catalog::archive_with(Program::ApiServer, "macos", "aarch64").is_ok());
    for (program, os) in [(Program::Scheduler, "macos"), (Program::Etcd, "freebsd")] {
        let error = catalog::archive_with(program, os, "aarch64")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(program.name()) && error.contains("KUBEBUILDER_ASSETS"),
            "{error}"
        );
    }
}
