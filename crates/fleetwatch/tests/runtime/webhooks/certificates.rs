//! The authority, its rotation, and certificates from files.

use std::{cell::Cell, collections::BTreeSet, net::SocketAddr, path::Path, time::Duration};

use fleetwatch::{Replicas, Running, prelude::*};
use fleetwatch_testenv::{Fault, FaultProxy, Match, Verb, eventually};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{
    ca_bundle, decoded, handshake, is_refused, manager_in, refusing, reserve_port, secret_path,
    setting, try_labelled,
};
use crate::observe::{get, listening};

const ANY_PORT: ([u8; 4], u16) = ([127, 0, 0, 1], 0);

fn address_of(replica: &Running) -> SocketAddr {
    replica.webhooks().unwrap().address().unwrap()
}

/// Stands for a Service: each connection goes to the next replica that takes it.
fn balance(front: TcpListener, replicas: [SocketAddr; 2]) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        for turn in 0.. {
            let (mut client, _) = front.accept().await.unwrap();
            tokio::spawn(async move {
                if let Ok(mut replica) =
                    TcpStream::connect(&[replicas[turn % 2], replicas[(turn + 1) % 2]][..]).await
                {
                    let _ = tokio::io::copy_bidirectional(&mut client, &mut replica).await;
                }
            });
        }
    }))
}

#[tokio::test]
async fn no_request_fails_while_two_replicas_rotate_the_authority_and_one_stops() {
    let (cp, namespace, _) = setting().await;
    let front = TcpListener::bind(SocketAddr::from(ANY_PORT)).await.unwrap();
    let url = format!("https://{}", front.local_addr().unwrap());
    let replica = async || {
        let manager = manager_in(cp, &namespace)
            .replicas(Replicas::leader_elect())
            .webhook(refusing(&namespace));
        let (pause, drain) = (Duration::from_secs(3), Duration::from_secs(1));
        manager
            .serve_webhooks(|it| {
                it.listen(ANY_PORT.into())
                    .url(&url)
                    .rotation_pause(pause)
                    .drain(drain)
            })
            .start()
            .await
            .unwrap()
    };
    let (first, second) = tokio::join!(replica(), replica());
    let addresses = [&first, &second].map(address_of);
    let _balancer = balance(front, addresses);
    eventually("the webhook", async || {
        is_refused(cp, &namespace, &namespace).await
    })
    .await;
    let old = ca_bundle(cp, &namespace).await;

    let (is_over, answered) = (Cell::new(false), Cell::new(0));
    let load = async || {
        while !is_over.get() {
            let error = try_labelled(cp, &namespace, &namespace).await.unwrap_err();
            assert!(error.contains("denied the request: never"), "{error}");
            answered.set(answered.get() + 1);
        }
    };
    let rotate = async {
        cp.delete(&secret_path(&namespace)).await;
        // The API server keeps its connections, so these handshakes try what a new one would find.
        let new = eventually("the old authority to go", async || {
            let bundle = ca_bundle(cp, &namespace).await;
            for address in addresses {
                handshake(address, &bundle).await.unwrap();
            }
            (!bundle.contains(&old)).then_some(bundle)
        })
        .await;
        assert_eq!(new.matches("BEGIN").count(), 1);
        assert!(handshake(addresses[0], &old).await.is_err());
        let (leader, follower) = if first.is_leader() {
            (first, second)
        } else {
            (second, first)
        };
        leader.shutdown().await.unwrap();
        let before = answered.get();
        eventually("more requests", async || answered.get() > before + 10).await;
        is_over.set(true);
        follower
    };
    let _ = tokio::join!(load(), load(), load(), rotate);
}

#[tokio::test]
async fn replicas_that_race_make_one_authority_and_are_ready_only_with_it() {
    for is_printed in [false, true] {
        let (cp, namespace, _) = setting().await;
        let proxy = FaultProxy::start(cp).unwrap();
        let replica = || {
            let manager = proxy
                .connect(Manager::new("test"))
                .namespace(&namespace)
                .replicas(Replicas::leader_elect());
            listening(manager)
                .webhook(refusing(&namespace))
                .serve_webhooks(|it| it.listen(ANY_PORT.into()).url("https://127.0.0.1:1"))
        };
        if is_printed {
            cp.apply(
                replica()
                    .webhooks()
                    .manifests(&namespace, &json!({}))
                    .unwrap()
                    .pop(),
            )
            .await;
        }
        let writes = || {
            Match::any()
                .resource("secrets")
                .filter(|it| matches!(it.verb(), Verb::Apply | Verb::Patch))
        };
        let denied = proxy.inject(writes(), Fault::status(403));
        let replicas = futures::future::try_join_all((0..3).map(|_| replica().start()))
            .await
            .unwrap();
        for replica in &replicas {
            eventually("the reason", async || {
                get(replica, "/readyz")
                    .await
                    .contains("[-]webhooks failed: the webhooks cannot keep")
            })
            .await;
        }

        // Each has read the Secret as empty, and goes on believing that until all have written.
        let held = proxy.hold_watches(Match::any().resource("secrets"));
        drop(denied);
        let answers = || {
            proxy
                .requests()
                .iter()
                .filter(|it| writes().matches(it))
                .filter_map(|it| it.status())
                .filter(|it| *it != 403)
                .collect::<Vec<_>>()
        };
        eventually("three writes", async || answers().len() >= 3).await;
        assert_eq!(
            answers().iter().filter(|status| **status != 409).count(),
            1,
            "{:?}",
            answers()
        );
        drop(held);

        let authority = decoded(&cp.get(&secret_path(&namespace)).await["data"]["ca.crt"]);
        for replica in &replicas {
            eventually("readiness", async || {
                get(replica, "/readyz").await.starts_with("200")
            })
            .await;
            handshake(address_of(replica), &authority).await.unwrap();
        }
    }
}

#[tokio::test]
async fn someone_elses_secret_is_left_alone() {
    let (cp, namespace, manager) = setting().await;
    let metadata = json!({"name": "test-webhooks", "namespace": namespace});
    let theirs = cp.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"a": "b"}})).await;
    let manager = listening(manager).webhook(refusing(&namespace));
    let running = manager
        .serve_webhooks(|it| it.listen(ANY_PORT.into()).url("https://127.0.0.1:1"))
        .start()
        .await
        .unwrap();
    eventually("the reason", async || {
        get(&running, "/readyz")
            .await
            .contains("was not made for these webhooks")
    })
    .await;
    assert_eq!(cp.get(&secret_path(&namespace)).await, theirs);
}

/// Returns the certificate, which is its own authority.
fn write_files(folder: &Path) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    for (name, text) in [
        ("tls.crt", &certificate),
        ("tls.key", &key),
        ("ca.crt", &format!("{key}{certificate}")),
    ] {
        std::fs::write(folder.join(name), text).unwrap();
    }
    certificate
}

#[tokio::test]
async fn certificate_files_are_served_published_and_reloaded() {
    let (cp, namespace, manager) = setting().await;
    let (folder, (_port, address)) = (tempfile::tempdir().unwrap(), reserve_port());
    let first = write_files(folder.path());
    let manager = manager.webhook(refusing(&namespace));
    let _running = manager
        .serve_webhooks(|it| {
            it.url(format!("https://{address}"))
                .certificate_files(folder.path())
        })
        .start()
        .await
        .unwrap();
    eventually("the webhook", async || {
        is_refused(cp, &namespace, &namespace).await
    })
    .await;
    assert_eq!(ca_bundle(cp, &namespace).await, first);

    let second = write_files(folder.path());
    handshake(address, &second).await.unwrap();
    let both = BTreeSet::from([first, second])
        .into_iter()
        .collect::<String>();
    eventually("both authorities", async || {
        ca_bundle(cp, &namespace).await == both
    })
    .await;
    assert_eq!(cp.get_opt(&secret_path(&namespace)).await, None);
}
