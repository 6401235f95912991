//! No input makes the server panic or exhaust its stack.

use fleetwatch_fake::ApiServer;
use serde_json::{Value, json};

use crate::{
    differential::{
        case::{Case, Mode},
        objects::set_up,
        patches::pointers,
        side::{Server, Side},
    },
    support::*,
};

#[tokio::test]
async fn any_value_in_any_field_gets_an_object_or_a_status() {
    let odd = json!([null, "", "é/%\u{0}-", "9e999999999", "9999-12-31T23:59:59Z", [], [null], [[]], {}, { "": null }, true, 0.5, -1, i32::MAX, i64::MAX, i64::MIN, u64::MAX]);
    let seeds =
        std::env::var("FLEETWATCH_REQUESTS").map_or(40, |it| it.parse::<u64>().unwrap() / 50);
    let server = ApiServer::new();
    let mut side = Side::new(Server::Fake(server.clone(), String::new()));
    set_up(&mut side).await;
    let start = server.snapshot();
    for seed in 0..seeds {
        server.restore(&start);
        let mut random = fastrand::Rng::with_seed(seed);
        let cases =
            [Mode::Requests, Mode::Definitions, Mode::Garbage].map(|mode| Case::new(mode, seed));
        for mut step in cases.into_iter().flat_map(|case| case.steps) {
            if let Some(path) = random.choice(pointers(&step.body)) {
                *step.body.pointer_mut(&path).unwrap() =
                    random.choice(odd.as_array().unwrap()).unwrap().clone();
            }
            let reply = side.send(&step).await;
            assert_eq!(
                reply.code >= 400,
                reply.body["status"] == "Failure",
                "seed {seed}: {}",
                reply.body
            );
        }
    }
}

#[test]
fn a_deep_rule_is_refused() {
    let server = ApiServer::new();
    let install = |rule: String| {
        let spec = json!({ "type": "integer", "x-kubernetes-validations": [{ "rule": rule }] });
        send(
            &server,
            "APPLY",
            &format!("{DEFINITIONS}/widgets.example.com?fieldManager=test"),
            definition("Widget", spec),
        )
        .0
    };
    let shapes = [
        ("(", ")"),
        ("!", ""),
        ("", " == true"),
        ("[", "][0]"),
        ("true ? true : ", ""),
        ("[1].all(x, ", ")"),
        ("true || true ? true : ", ""),
    ];
    for (before, after) in shapes {
        // Whatever is accepted has to run, too.
        let accepted = (1..500).take_while(|depth| {
            let widget = json!({ "apiVersion": "example.com/v1", "kind": "Widget", "metadata": { "generateName": "a" }, "spec": 1 });
            let code = install(format!("{}(self > 0){}", before.repeat(*depth), after.repeat(*depth)));
            assert!([201, 422].contains(&send(&server, "POST", "/apis/example.com/v1/namespaces/default/widgets", widget).0));
            code < 300
        });
        assert!((3..499).contains(&accepted.count()), "{before}{after}");
    }
    for text in ["// '\n", r"r'\' == '' || ", "'''a'b''' == '' || "] {
        assert_eq!(install(format!("{text}{}1 > 0", "1+".repeat(50_000))), 501);
    }
    assert_eq!(install("self >".into()), 422);
}

#[test]
fn a_patch_cannot_nest_or_copy_without_bound() {
    let server = ApiServer::new();
    create_config_map(&server, "a");
    for operation in [
        json!({ "op": "copy", "from": "/x", "path": "/x/0" }),
        json!({ "op": "copy", "from": "/x/0", "path": "/x/0/0" }),
    ] {
        let start = json!({ "op": "add", "path": "/x", "value": [["x".repeat(100_000)]] });
        let patch: Value = [start]
            .into_iter()
            .chain(std::iter::repeat_n(operation, 5000))
            .collect();
        let mut request = request("PATCH", &format!("{CONFIG_MAPS}/a"), &patch);
        request.headers_mut().insert(
            "content-type",
            "application/json-patch+json".parse().unwrap(),
        );
        assert_eq!(server.handle(request).status(), 422);
    }
}
