//! Quantities.

use fleetwatch::Quantity;
use fleetwatch_testenv::ControlPlane;
use serde_json::{Value, json};

use super::{crd, pick, slip};

const NUMBERS: [&str; 12] = [
    "",
    "0",
    "1",
    "5",
    "08",
    "12",
    "500",
    "1000",
    "1024",
    "1536",
    "999999999",
    "0000000001",
];
const SUFFIXES: [&str; 24] = [
    "", "", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e0",
    "e3", "E+4", "e-2", "e-9", "e-10", "E12",
];

fn generate(random: &mut fastrand::Rng) -> String {
    let fraction = if random.bool() {
        format!(".{}", pick(random, &NUMBERS))
    } else {
        String::new()
    };
    let text = [
        pick(random, &["", "", "-", "+"]),
        pick(random, &NUMBERS),
        &fraction,
        pick(random, &SUFFIXES),
    ];
    slip(
        text.concat(),
        &[" ", "-", ".", "e", "i", "K", "B", "_", "0"],
        random,
    )
}

/// A place where the server takes any quantity, and neither rounds it nor asks for a sign.
struct Metric<'a> {
    plane: &'a ControlPlane,
    status: String,
}

impl<'a> Metric<'a> {
    async fn new(plane: &'a ControlPlane) -> Self {
        let autoscaler = json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"namespace": plane.namespace("quantities").await, "name": "a"},
            "spec": {"maxReplicas": 1, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}},
        });
        plane.apply(&autoscaler).await;
        Self {
            plane,
            status: format!("{}/status?dryRun=All", plane.path_of(&autoscaler).await),
        }
    }

    /// What the server would store, or `None` if it refuses the value.
    async fn stored(&self, value: &Value) -> Option<String> {
        let metric = json!({"type": "External", "external": {"metric": {"name": "m"}, "current": {"value": value}}});
        let reply = self.plane.request(
            "PATCH",
            &self.status,
            Some(json!({"status": {"currentMetrics": [metric]}})),
        );
        let reply = reply
            .await
            .inspect_err(|error| assert!(error.to_string().contains("quantit"), "{error}"))
            .ok()?;
        Some(
            reply["status"]["currentMetrics"][0]["external"]["current"]["value"]
                .as_str()
                .unwrap()
                .into(),
        )
    }

    /// The server keeps some text as it was written, such as `+1` and `1.500`. Too many digits stop that.
    async fn canonical(&self, value: &Value) -> Option<String> {
        let stored = self.stored(value).await?;
        if value.as_str().map(str::trim) != Some(&stored) || stored == "0" {
            return Some(stored);
        }
        let (number, suffix) =
            stored.split_at(stored.find(char::is_alphabetic).unwrap_or(stored.len()));
        let point = if number.contains('.') { "" } else { "." };
        self.stored(&format!("{number}{point}{}{suffix}", "0".repeat(20)).into())
            .await
    }
}

#[tokio::test]
async fn quantities_are_accepted_rounded_and_printed_as_the_server_does() {
    let metric = Metric::new(ControlPlane::shared().await).await;
    let mut random = fastrand::Rng::with_seed(1);
    let edges = json!([
        "",
        " ",
        "+",
        "-",
        ".",
        "k",
        "Ti",
        "Pi",
        "e3",
        "e-9",
        "e-10",
        "1e",
        "1e+",
        "1ee3",
        "1Ki3",
        "1E3",
        "1e03",
        "1e28",
        "1e9223372036854775808",
        "0.9765625Ki",
        "0.0009765624Ki",
        "8Ei",
        "-8Ei",
        "7.99Ei",
        "9223372036854775808",
        0,
        -7,
        1000,
        0.1,
        1.5,
        true,
    ]);
    let generated = (0..400).map(|_| generate(&mut random).into());

    let (mut refused, mut rewritten, mut differences) = (0, 0, Vec::new());
    for value in edges.as_array().unwrap().iter().cloned().chain(generated) {
        let ours = serde_json::from_value::<Quantity>(value.clone()).ok();
        // From here on the server drops the exponent that it has no suffix for: it stores 1000E as 1.
        if ours.is_some_and(|ours| ours.nanos().abs() >= 10_i128.pow(30)) && value != "1e28" {
            continue;
        }
        let (ours, theirs) = (
            ours.map(|ours| ours.to_string()),
            metric.canonical(&value).await,
        );
        if ours != theirs {
            differences.push(format!("{value}: we print {ours:?}, the server {theirs:?}"));
        }
        refused += usize::from(theirs.is_none());
        rewritten += usize::from(theirs.is_some_and(|theirs| value != theirs));
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(
        refused > 30 && rewritten > 150,
        "{refused} were refused and {rewritten} rewritten"
    );
}

#[tokio::test]
async fn a_quantity_in_a_custom_resource_is_validated_by_its_schema() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("quantity-schema").await;
    let size = <Quantity as schemars::JsonSchema>::json_schema(&mut Default::default());
    plane
        .install_crds([crd(
            "Bucket",
            json!({"type": "object", "properties": {"size": size}}),
            &[],
        )])
        .await;
    for (size, valid) in [
        (json!(3), true),
        (json!("1.5Gi"), true),
        (json!("-1e3"), true),
        (json!("1GB"), false),
    ] {
        let metadata = json!({"namespace": namespace, "name": "a"});
        let bucket = json!({"apiVersion": "example.com/v1", "kind": "Bucket", "metadata": metadata, "size": size});
        assert_eq!(plane.try_apply(bucket).await.is_ok(), valid, "{size}");
    }
}
