//! Field selectors, on the fields that the server can select by.

use fleetwatch::{Kind, Query};
use fleetwatch_testenv::ControlPlane;
use serde_json::{Value, json};

use super::{crd, pick, server_selects, slip, we_select};
use crate::support::manager;

struct Subject {
    kind: Kind,
    fields: Vec<&'static str>,
    /// What fields hold, besides the values that all kinds are asked for.
    values: Vec<&'static str>,
    /// Objects without their type and metadata.
    objects: Value,
}

fn subject(
    kind: (&str, &str),
    fields: &'static str,
    values: &'static str,
    objects: Value,
) -> Subject {
    Subject {
        kind: Kind::new(kind.0, kind.1),
        fields: fields.split_whitespace().chain(["metadata.name"]).collect(),
        values: values.split_whitespace().chain(["", "o0"]).collect(),
        objects,
    }
}

fn subjects() -> Vec<Subject> {
    let containers = json!([{"name": "c", "image": "i"}]);
    let template = |policy| json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": containers, "restartPolicy": policy}});
    let events = "reason type metadata.namespace";
    let event_values = r"Pod default p u v1 7 spec.c Warning kubelet example.com/c a\,b\=c\\";
    let mut subjects = vec![
        subject(
            ("v1", "Pod"),
            "metadata.namespace spec.nodeName spec.host spec.restartPolicy spec.schedulerName spec.serviceAccountName
             spec.hostNetwork status.phase status.podIP status.podIPs status.nominatedNodeName",
            "default n1 Never Always default-scheduler true false Running Pending 10.1.0.1",
            json!([
                {"spec": {"containers": containers}, "status": {"nominatedNodeName": "n1"}},
                {
                    "spec": {
                        "containers": containers, "nodeName": "n1", "restartPolicy": "Never", "hostNetwork": true,
                        "serviceAccountName": "default", "schedulerName": "n1",
                    },
                    "status": {"phase": "Running", "podIP": "10.1.0.1", "podIPs": [{"ip": "10.1.0.1"}]},
                },
            ]),
        ),
        subject(("v1", "Secret"), "type", r"Opaque a\,b\=c\\ é", json!([{}, {"type": r"a,b=c\"}, {"type": "é"}])),
        subject(
            ("v1", "Service"),
            "spec.clusterIP spec.type",
            "None ClusterIP ExternalName",
            json!([{"spec": {"clusterIP": "None"}}, {"spec": {"type": "ExternalName", "externalName": "a.example"}}]),
        ),
        subject(("v1", "Node"), "spec.unschedulable", "true false", json!([{}, {"spec": {"unschedulable": true}}])),
        subject(("v1", "Namespace"), "status.phase", "Active Terminating", json!([{}])),
        subject(
            ("batch/v1", "Job"),
            "status.successful",
            "0 1 01",
            json!([{"spec": {"template": template("Never")}}, {"spec": {"template": template("Never")}, "status": {"succeeded": 1}}]),
        ),
        subject(
            ("v1", "ReplicationController"),
            "status.replicas",
            "0 2",
            json!([{"spec": {"template": template("Always")}}, {"spec": {"template": template("Always")}, "status": {"replicas": 2}}]),
        ),
        subject(
            ("certificates.k8s.io/v1", "CertificateSigningRequest"),
            "spec.signerName",
            "example.com/a",
            json!([{"spec": {"signerName": "example.com/a", "usages": ["client auth"], "request": signing_request()}}]),
        ),
        subject(
            ("v1", "Event"),
            "source reportingComponent involvedObject.kind involvedObject.namespace involvedObject.name
             involvedObject.uid involvedObject.apiVersion involvedObject.resourceVersion involvedObject.fieldPath",
            event_values,
            json!([
                {"involvedObject": {"namespace": "default"}, "source": {"component": "kubelet"}, "reason": r"a,b=c\"},
                {
                    "involvedObject": {
                        "kind": "Pod", "namespace": "default", "name": "p", "uid": "u", "apiVersion": "v1",
                        "resourceVersion": "7", "fieldPath": "spec.c",
                    },
                    "reportingComponent": "example.com/c",
                    "type": "Warning",
                },
            ]),
        ),
        // The same two objects, under other names for their fields.
        subject(
            ("events.k8s.io/v1", "Event"),
            "reportingController regarding.kind regarding.namespace regarding.name regarding.uid regarding.apiVersion
             regarding.resourceVersion regarding.fieldPath",
            event_values,
            json!([]),
        ),
        subject(("coordination.k8s.io/v1", "Lease"), "metadata.namespace", "default", json!([{}, {}])),
        subject(
            ("example.com/v1", "Shirt"),
            "spec.color spec.size spec.clean",
            "red 0 -3 true false",
            json!([{}, {"spec": {"color": "red", "size": -3, "clean": true}}, {"spec": {"color": "", "size": 0, "clean": false}}]),
        ),
    ];
    for subject in subjects
        .iter_mut()
        .filter(|subject| subject.kind.name() == "Event")
    {
        subject.fields.extend(events.split(' '));
    }
    subjects
}

fn signing_request() -> &'static str {
    include_str!("signing-request.base64").trim_ascii_end()
}

/// Creates the objects, and returns the path of their collection and its namespace.
async fn create(plane: &ControlPlane, subject: &Subject) -> (String, Option<&'static str>) {
    let namespaced =
        !["Node", "Namespace", "CertificateSigningRequest"].contains(&subject.kind.name());
    let namespace = namespaced.then_some("default");
    let with_identity = |mut object: Value, number: usize| {
        object["apiVersion"] = subject.kind.api_version().into();
        object["kind"] = subject.kind.name().into();
        object["metadata"] = json!({"name": format!("o{number}"), "namespace": namespace});
        object
    };
    let first = plane.path_of(with_identity(json!({}), 0)).await;
    let collection = first.strip_suffix("/o0").unwrap().to_owned();
    for (number, object) in subject.objects.as_array().unwrap().iter().enumerate() {
        plane
            .create(&collection, with_identity(object.clone(), number))
            .await;
        if let Some(status) = object.get("status") {
            plane
                .patch(
                    &format!("{collection}/o{number}/status"),
                    json!({"status": status}),
                )
                .await;
        }
    }
    (collection, namespace)
}

/// Each field with each value, and then mixtures with slips in their values.
fn selectors(subject: &Subject, random: &mut fastrand::Rng) -> Vec<String> {
    let Subject { fields, values, .. } = subject;
    let mut all: Vec<_> = fields
        .iter()
        .flat_map(|field| values.iter().map(move |value| format!("{field}={value}")))
        .collect();
    for _ in 0..20 {
        let terms = random.usize(1..4);
        let term = |_| {
            let value = slip(
                pick(random, values).into(),
                &["=", "\\", ",,", " ", "!"],
                random,
            );
            [
                pick(random, fields),
                pick(random, &["=", "==", "!=", "!="]),
                &value,
            ]
            .concat()
        };
        all.push((0..terms).map(term).collect::<Vec<_>>().join(","));
    }
    all
}

#[tokio::test]
async fn field_selectors_accept_and_select_what_the_server_does() {
    // Its own, since it adds a Node and lists everything of several kinds.
    let plane = ControlPlane::start().await.unwrap();
    let spec = json!({"color": {"type": "string"}, "size": {"type": "integer"}, "clean": {"type": "boolean"}});
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": spec}}});
    plane
        .install_crds([crd(
            "Shirt",
            schema,
            &["spec.color", "spec.size", "spec.clean"],
        )])
        .await;
    let running = manager(plane.config(), "default").0.start().await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);

    let (mut refused, mut matched, mut differences) = (0, 0, Vec::new());
    // 1.30 selects by no field of a Service or of a custom resource. The cache does, on any server.
    let unselectable: &[&str] = if crate::support::is_oldest(&plane).await {
        &["Service", "Shirt"]
    } else {
        &[]
    };
    for subject in subjects()
        .into_iter()
        .filter(|subject| !unselectable.contains(&subject.kind.name()))
    {
        let (path, namespace) = create(&plane, &subject).await;
        let all = Query::dynamic(&subject.kind);
        let all = namespace.into_iter().fold(all, Query::namespace);
        let mut cases = selectors(&subject, &mut random);
        if subject.kind.name() == "Secret" {
            let odd = [
                "",
                ",",
                "type",
                "type!",
                "!type",
                "type>1",
                "type===a",
                "type!==a",
                "type=a\\",
                "type =a",
                "=a",
                "=",
                "==",
                "type=Opaque,=",
                "!=",
            ];
            cases.extend(odd.map(String::from));
        }
        for text in cases {
            let theirs = server_selects(&plane, &path, "fieldSelector", &text).await;
            let ours = we_select(running.home(), all.clone().fields(&text)).await;
            if ours != theirs {
                differences.push(format!(
                    "{} {text:?}: we select {ours:?}, the server {theirs:?}",
                    subject.kind
                ));
            }
            refused += usize::from(theirs.is_none());
            matched += usize::from(theirs.is_some_and(|names| !names.is_empty()));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(
        refused > 20 && matched > 100,
        "{refused} were refused and {matched} chose some objects"
    );
    running.shutdown().await.unwrap();
}
