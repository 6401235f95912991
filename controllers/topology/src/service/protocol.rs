//! The JSON of kube-scheduler's extender protocol.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use foldhash::{HashSet, HashSetExt};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{
    ledger::{Bar, Candidate, Offer},
    model::{Allocatable, PodFacts},
    placement::Rejection,
};

const MOST_NODES: usize = 100_000;
/// Of containers times the resources that each requests.
const LARGEST_POD: usize = 1024;

/// A call of filter or prioritize. It borrows from the body, so a node's name costs no allocation.
pub struct PlacementCall<'a> {
    pub pod: PodFacts,
    offered: Vec<Offered<'a>>,
    whole_nodes: bool,
}

struct Offered<'a> {
    name: Cow<'a, str>,
    whole: Option<(&'a RawValue, Allocatable)>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "PascalCase",
    expecting = "an object with Pod, and NodeNames or Nodes"
)]
struct Envelope<'a> {
    pod: PodFacts,
    #[serde(borrow)]
    nodes: Option<NodeList<'a>>,
    #[serde(borrow)]
    node_names: Option<Vec<Name<'a>>>,
}

#[derive(Deserialize)]
struct NodeList<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> PlacementCall<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, String> {
        let Envelope {
            pod,
            nodes,
            node_names,
        } = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        check_size(&pod)?;
        let whole_nodes = node_names.is_none();
        let offered: Result<Vec<Offered>, String> = match (node_names, nodes) {
            (Some(names), _) => Ok(names
                .into_iter()
                .take(MOST_NODES + 1)
                .map(|name| Offered {
                    name: name.0,
                    whole: None,
                })
                .collect()),
            (None, Some(list)) => list
                .items
                .into_iter()
                .flatten()
                .take(MOST_NODES + 1)
                .map(Offered::whole)
                .collect(),
            (None, None) => Err("there is neither NodeNames nor Nodes".into()),
        };
        let offered = offered?;
        if offered.len() > MOST_NODES {
            return Err(format!("more than {MOST_NODES} nodes are offered"));
        }
        let mut seen = HashSet::with_capacity(offered.len());
        if let Some(twice) = offered.iter().find(|node| !seen.insert(&*node.name)) {
            return Err(format!("node {:.253} is offered twice", twice.name));
        }
        drop(seen);
        Ok(Self {
            pod,
            offered,
            whole_nodes,
        })
    }

    pub fn offers(&self) -> impl Iterator<Item = Offer<'_>> {
        self.offered.iter().map(|node| Offer {
            node: &node.name,
            allocatable: node.whole.as_ref().map(|(_, has)| has),
        })
    }

    pub fn filter_reply(
        &self,
        verdicts: &[Result<(), Rejection>],
        bars: &'a [(Arc<str>, Bar)],
    ) -> impl Serialize {
        let judged = || self.offered.iter().zip(verdicts);
        let passed = || {
            judged()
                .filter(|(_, verdict)| verdict.is_ok())
                .map(|(node, _)| node)
        };
        let failed =
            judged().filter_map(|(node, verdict)| Some((&*node.name, verdict.err()?.message())));
        FilterReply {
            nodes: self.whole_nodes.then(|| PassedNodes {
                metadata: Pairs::default(),
                items: passed()
                    .filter_map(|node| Some(node.whole.as_ref()?.0))
                    .collect(),
            }),
            node_names: (!self.whole_nodes).then(|| passed().map(|node| &*node.name).collect()),
            failed_nodes: Pairs(failed.collect()),
            failed_and_unresolvable_nodes: Pairs(
                bars.iter()
                    .map(|(node, bar)| (&**node, bar.message()))
                    .collect(),
            ),
            error: "",
        }
    }

    /// Takes scores up to 100, and sends them up to 10.
    pub fn prioritize_reply(&self, scores: &[u8]) -> impl Serialize {
        let scored = self.offered.iter().zip(scores);
        scored
            .map(|(node, score)| HostPriority {
                host: &node.name,
                score: score / 10,
            })
            .collect::<Vec<_>>()
    }
}

fn check_size(pod: &PodFacts) -> Result<(), String> {
    if pod.demand.size() > LARGEST_POD {
        return Err(format!(
            "the pod's containers make more than {LARGEST_POD} requests in all"
        ));
    }
    Ok(())
}

impl<'a> Offered<'a> {
    fn whole(json: &'a RawValue) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Node<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
        }
        #[derive(Deserialize)]
        struct Metadata<'a> {
            #[serde(borrow)]
            name: Cow<'a, str>,
        }
        let bad = |error| format!("an item of Nodes is no Node: {error}");
        let node: Node = serde_json::from_str(json.get()).map_err(bad)?;
        let allocatable = serde_json::from_str(json.get()).map_err(bad)?;
        Ok(Self {
            name: node.metadata.name,
            whole: Some((json, allocatable)),
        })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct FilterReply<'a> {
    nodes: Option<PassedNodes<'a>>,
    node_names: Option<Vec<&'a str>>,
    failed_nodes: Pairs<'a>,
    failed_and_unresolvable_nodes: Pairs<'a>,
    error: &'a str,
}

#[derive(Serialize)]
struct PassedNodes<'a> {
    metadata: Pairs<'a>,
    items: Vec<&'a RawValue>,
}

/// Written as an object.
#[derive(Default)]
struct Pairs<'a>(Vec<(&'a str, &'a str)>);

impl Serialize for Pairs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct HostPriority<'a> {
    host: &'a str,
    score: u8,
}

/// A call of preempt.
pub struct PreemptCall {
    pub pod: PodFacts,
    victims: BTreeMap<String, Victims<MetaPod>>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "PascalCase",
    expecting = "an object with Pod and its victims"
)]
struct PreemptEnvelope {
    pod: PodFacts,
    node_name_to_meta_victims: Option<BTreeMap<String, Victims<MetaPod>>>,
    node_name_to_victims: Option<BTreeMap<String, Victims<WholePod>>>,
}

#[derive(Deserialize, Serialize)]
struct Victims<Pod> {
    #[serde(rename = "Pods")]
    pods: Vec<Pod>,
    #[serde(rename = "NumPDBViolations", default)]
    budget_violations: i64,
}

#[derive(Deserialize, Serialize)]
struct MetaPod {
    #[serde(rename = "UID", alias = "uid")]
    uid: String,
}

#[derive(Deserialize)]
struct WholePod {
    metadata: MetaPod,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct PreemptReply<'a> {
    node_name_to_meta_victims: BTreeMap<&'a str, &'a Victims<MetaPod>>,
}

impl PreemptCall {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let call: PreemptEnvelope =
            serde_json::from_slice(body).map_err(|error| error.to_string())?;
        check_size(&call.pod)?;
        let by_uid = |(
            node,
            Victims {
                pods,
                budget_violations,
            },
        ): (String, Victims<WholePod>)| {
            (
                node,
                Victims {
                    pods: pods.into_iter().map(|pod| pod.metadata).collect(),
                    budget_violations,
                },
            )
        };
        let victims = match (call.node_name_to_meta_victims, call.node_name_to_victims) {
            (Some(victims), _) => victims,
            (None, Some(whole)) => whole.into_iter().map(by_uid).collect(),
            (None, None) => {
                return Err("there is neither NodeNameToMetaVictims nor NodeNameToVictims".into());
            }
        };
        if victims.len() > MOST_NODES {
            return Err(format!("more than {MOST_NODES} nodes are offered"));
        }
        Ok(Self {
            pod: call.pod,
            victims,
        })
    }

    pub fn candidates(&self) -> Vec<Candidate<'_>> {
        let candidates = self.victims.iter().map(|(node, victims)| Candidate {
            node,
            victims: victims.pods.iter().map(|pod| &*pod.uid).collect(),
        });
        candidates.collect()
    }

    /// The approved candidates, with their victims unchanged.
    pub fn reply(&self, approvals: &[bool]) -> impl Serialize {
        let approved = self
            .victims
            .iter()
            .zip(approvals)
            .filter(|(_, approved)| **approved);
        PreemptReply {
            node_name_to_meta_victims: approved
                .map(|((node, victims), _)| (&**node, victims))
                .collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(
    rename_all = "PascalCase",
    expecting = "an object with PodName, PodNamespace, PodUID and Node"
)]
pub struct BindCall {
    pub pod_name: String,
    pub pod_namespace: String,
    #[serde(rename = "PodUID")]
    pub pod_uid: String,
    pub node: String,
}

impl BindCall {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let call: Self = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        let fields = [
            ("PodName", &call.pod_name),
            ("PodNamespace", &call.pod_namespace),
            ("PodUID", &call.pod_uid),
            ("Node", &call.node),
        ];
        match fields.iter().find(|(_, value)| !is_name(value)) {
            Some((field, value)) => Err(format!("{field} is not valid: \"{value:.253}\"")),
            None => Ok(call),
        }
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BindReply {
    pub error: String,
}
