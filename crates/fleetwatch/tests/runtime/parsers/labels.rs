//! Label selectors.

use fleetwatch::{Kind, LabelSelector, Query};
use fleetwatch_testenv::ControlPlane;
use serde_json::{Map, json};

use super::{pick, server_selects, slip, we_select};
use crate::support::{config_map, manager};

const KEYS: [&str; 4] = ["a", "B_1.x", "example.com/tier", "in"];
const VALUES: [&str; 7] = ["", "web", "notin", "7", "007", "12", "9223372036854775808"];
const SLIPS: [&str; 16] = [
    " ", "\t", ",", "(", ")", "=", "!", ">", "/", ".", "-", "_", "X", "é", "*", "\\",
];

fn requirement(random: &mut fastrand::Rng) -> String {
    let (key, value) = (pick(random, &KEYS), pick(random, &VALUES));
    let values: Vec<_> = (0..random.usize(..4))
        .map(|_| pick(random, &VALUES))
        .collect();
    match random.u8(..6) {
        0 => format!("{}{key}", pick(random, &["", "!", "! "])),
        1 | 2 => {
            format!(
                "{key} {}({})",
                pick(random, &["in", "notin "]),
                values.join(pick(random, &[",", " , "]))
            )
        }
        _ => format!(
            "{key}{}{value}",
            pick(random, &["=", "==", "!=", " = ", ">", "<"])
        ),
    }
}

fn edge_cases() -> Vec<String> {
    let mut cases = Vec::from(
        [
            "",
            " ",
            ",",
            "a,",
            ",a",
            "!",
            "!!a",
            "!a=b",
            "a===b",
            "a=!b",
            "a>-1",
            "a>+1",
            "a>=1",
            "a>1.5",
            "/a",
            "a/",
            "a/b/c",
            "A.b/c",
            "a..b/c",
            "a in",
            "a in (,)",
            "a in (,,)",
            "a in (,,,)",
            "a in (web,,)",
            "a in (,,web)",
            "a in (web,,,)",
            "a in (web 7)",
            "a in ((web))",
            "in in (in)",
            "a IN (web)",
            "a\n=\rweb",
        ]
        .map(String::from),
    );
    for long in [63, 64, 253, 254].map(|length| "x".repeat(length)) {
        cases.extend([format!("a={long}"), format!("{long}/a"), long]);
    }
    cases
}

#[tokio::test]
async fn label_selectors_accept_and_select_what_the_server_does() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("label-selectors").await;
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..14 {
        let labels: Map<_, _> = (KEYS.iter().enumerate())
            .filter(|(position, _)| (number + position) % 3 > 0)
            .map(|(position, key)| {
                (
                    key.to_string(),
                    json!(VALUES[(number * (position + 1)) % VALUES.len()]),
                )
            })
            .collect();
        plane
            .apply(config_map(
                &namespace,
                &format!("map-{number}"),
                labels.into(),
                json!({}),
            ))
            .await;
    }
    let running = manager(plane.config(), &namespace).0.start().await.unwrap();
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    let generated = (0..400).map(|_| {
        let requirements: Vec<_> = (0..random.usize(1..3))
            .map(|_| requirement(&mut random))
            .collect();
        slip(requirements.join(","), &SLIPS, &mut random)
    });

    let (mut refused, mut selective, mut differences) = (0, 0, Vec::new());
    for text in edge_cases().into_iter().chain(generated) {
        let theirs = server_selects(plane, &path, "labelSelector", &text).await;
        let query = Query::dynamic(&Kind::new("v1", "ConfigMap"))
            .namespace(&namespace)
            .matching(&text);
        let ours = we_select(running.home(), query).await;
        // Older servers refuse a list of values that ends in two commas, and newer ones do not.
        let is_disputed = theirs.is_none() && text.replace(char::is_whitespace, "").contains(",,)");
        if ours != theirs && !is_disputed {
            differences.push(format!(
                "{text:?}: we select {ours:?}, the server {theirs:?}"
            ));
        }
        // A dedicated read sends this form.
        if let Ok(printed) = text
            .parse::<LabelSelector>()
            .map(|selector| selector.to_string())
            && printed != text
            && server_selects(plane, &path, "labelSelector", &printed).await != ours
        {
            differences.push(format!(
                "{text:?} means something else when printed as {printed:?}"
            ));
        }
        refused += usize::from(theirs.is_none());
        selective += usize::from(theirs.is_some_and(|names| (1..14).contains(&names.len())));
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(
        refused > 80 && selective > 80,
        "{refused} were refused and {selective} chose some objects"
    );
    running.shutdown().await.unwrap();
}
