//! TLS and client certificates.

use std::{fs, sync::Arc};

use fleetwatch_topology::Extender;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{
    certificates::Certificates,
    client::{exchange, request},
    world::*,
};

fn call() -> String {
    request("POST", "/filter", r#"{"Pod": {}, "NodeNames": []}"#)
}

async fn is_served(
    service: &Service,
    trusting: &Certificates,
    presenting: Option<&Certificates>,
) -> bool {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(trusting.path("ca.crt")).unwrap())
        .unwrap();
    #[allow(
        deprecated,
        reason = "the manager has installed ring as the process's provider"
    )]
    let config = ClientConfig::builder().with_root_certificates(roots);
    let config = match presenting {
        Some(own) => {
            let chain = vec![CertificateDer::from_pem_file(own.path("client.crt")).unwrap()];
            config
                .with_client_auth_cert(
                    chain,
                    PrivateKeyDer::from_pem_file(own.path("client.key")).unwrap(),
                )
                .unwrap()
        }
        None => config.with_no_client_auth(),
    };
    let stream = TcpStream::connect(service.0).await.unwrap();
    match TlsConnector::from(Arc::new(config))
        .connect(service.0.ip().into(), stream)
        .await
    {
        Ok(stream) => matches!(exchange(stream, &call()).await, Ok((200, _))),
        Err(_) => false,
    }
}

#[tokio::test]
async fn only_clients_of_the_authority_are_served_and_the_files_may_be_replaced() {
    let (world, first, second) = (World::new().await, Certificates::new(), Certificates::new());
    let service = world.start(&first.flags()).await;
    assert!(is_served(&service, &first, Some(&first)).await);
    assert!(!is_served(&service, &first, None).await);
    assert!(!is_served(&service, &first, Some(&second)).await);
    assert!(service.send(&call()).await.is_err());

    let replace = |file| fs::copy(second.path(file), first.path(file)).unwrap();
    replace("server.key");
    assert!(
        is_served(&service, &first, Some(&first)).await,
        "half a rotation changes nothing"
    );
    replace("server.crt");
    replace("ca.crt");
    assert!(is_served(&service, &second, Some(&second)).await);
    assert!(!is_served(&service, &second, Some(&first)).await);
}

#[test]
fn a_bad_file_stops_the_start_and_its_flag_is_named() {
    for (file, replacement, cause) in [
        ("server.crt", None, "server.crt: No such file"),
        (
            "server.crt",
            Some("server.key"),
            "server.crt holds no valid PEM certificate",
        ),
        (
            "server.key",
            Some("server.crt"),
            "server.key holds no PEM private key",
        ),
        ("server.key", Some("client.key"), "server.crt with "),
        (
            "ca.crt",
            Some("client.key"),
            "ca.crt holds no valid PEM certificate",
        ),
    ] {
        let files = Certificates::new();
        match replacement {
            Some(other) => drop(fs::copy(files.path(other), files.path(file)).unwrap()),
            None => fs::remove_file(files.path(file)).unwrap(),
        }
        let error = Extender::listen(options(&files.flags()))
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}
