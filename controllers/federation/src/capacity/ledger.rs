//! Running totals of one member's nodes and pods. They hold something for each node, and nothing for a bound pod.

use std::collections::{BTreeMap, HashMap};

use fleetwatch::{LabelSelector, Quantity};
use serde::{Deserialize, Serialize};

use super::{Amounts, add, demand::Demand, raise, supply::Supply};

/// A FederatedCluster's `status.resources`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resources {
    pub schedulable_nodes: Option<i64>,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub allocatable: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub available: Amounts,
}

/// What each node that counts can allocate. Sorted, because a sum is printed like its first term.
#[derive(Default)]
pub struct Nodes(BTreeMap<String, Offer>);

struct Offer {
    amounts: Amounts,
    tainted: bool,
}

impl Nodes {
    pub fn set(&mut self, name: &str, node: Option<&Supply>, filters: &[LabelSelector]) {
        match node.filter(|node| node.counts(filters)) {
            Some(node) => self.0.insert(
                name.into(),
                Offer {
                    amounts: node.allocatable.clone(),
                    tainted: node.tainted,
                },
            ),
            None => self.0.remove(name),
        };
    }
}

#[derive(Default)]
pub struct Pods {
    /// The demand on each node, whether or not it counts or exists.
    bound: HashMap<String, Amounts>,
    /// The total of the unbound pods, by the demand of each.
    waiting: BTreeMap<Box<[(String, Quantity)]>, Amounts>,
}

impl Pods {
    pub fn replace(&mut self, old: Option<&Demand>, new: Option<&Demand>) {
        for (pod, leaves) in [(old, true), (new, false)] {
            let Some(pod) = pod else { continue };
            let book_to_empty = |totals: &mut Amounts| {
                for (name, amount) in &pod.amounts {
                    *totals.entry(name.clone()).or_default() +=
                        if leaves { -*amount } else { *amount };
                }
                totals.retain(|_, total| !total.is_zero());
                totals.is_empty()
            };
            if pod.node.is_empty() {
                if book_to_empty(self.waiting.entry(pod.amounts.clone()).or_default()) {
                    self.waiting.remove(&pod.amounts);
                }
            } else if book_to_empty(self.bound.entry(pod.node.clone()).or_default()) {
                self.bound.remove(&pod.node);
            }
        }
    }
}

/// It takes a step for each node and for each size of waiting pod, however many pods there are.
pub fn resources(nodes: &Nodes, pods: &Pods) -> Resources {
    let (mut allocatable, mut available, mut largest) =
        (Amounts::new(), Amounts::new(), Amounts::new());
    for (node, Offer { amounts, .. }) in &nodes.0 {
        add(&mut allocatable, amounts);
        raise(&mut largest, amounts);
        let bound = pods.bound.get(node);
        for (name, offered) in amounts {
            let used = bound
                .and_then(|bound| bound.get(name))
                .copied()
                .unwrap_or_default();
            // A node that is overcommitted takes nothing from the others.
            *available.entry(name.clone()).or_default() += *offered - used.min(*offered);
        }
    }
    for (each, total) in &pods.waiting {
        // It fits no node, whether or not a scheduler has said so.
        if each
            .iter()
            .any(|(name, amount)| *amount > largest.get(name).copied().unwrap_or_default())
        {
            continue;
        }
        for (name, left) in &mut available {
            *left -= total.get(name).copied().unwrap_or_default();
        }
    }
    let open = nodes.0.values().filter(|offer| !offer.tainted).count();
    Resources {
        schedulable_nodes: open.try_into().ok(),
        allocatable,
        available,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_running_totals_equal_a_sum_from_scratch_and_end_empty() {
        let random = &mut fastrand::Rng::with_seed(4);
        let node: Supply =
            serde_json::from_value(json!({"status": {"allocatable": {"cpu": "1"}}})).unwrap();
        let (mut nodes, mut pods) = (Nodes::default(), Pods::default());
        let (mut counted, mut live) = ([false; 3], [const { None::<Demand> }; 20]);
        let names = ["a", "b", "c", ""];
        for _ in 0..2000 {
            let (which, slot) = (random.usize(..3), random.usize(..20));
            counted[which] = random.bool();
            nodes.set(names[which], counted[which].then_some(&node), &[]);
            let cpu = format!("{}n", random.u32(..1_200_000_000)).parse().unwrap();
            let unoffered = Quantity::from(random.i64(0..2));
            let amounts = [("cpu".into(), cpu), ("unoffered".into(), unoffered)].into();
            let new = random.bool().then(|| Demand {
                node: names[random.usize(..4)].into(),
                amounts,
            });
            pods.replace(live[slot].as_ref(), new.as_ref());
            live[slot] = new;

            let one = Quantity::from(1_i64);
            let on = |node: &'static str| live.iter().flatten().filter(move |pod| pod.node == node);
            let fitting =
                on("").filter(|pod| pod.amounts[0].1 <= one && pod.amounts[1].1.is_zero());
            let mut used: Quantity = fitting.map(|pod| pod.amounts[0].1).sum();
            for n in (0..3).filter(|n| counted[*n]) {
                used += on(names[n])
                    .map(|pod| pod.amounts[0].1)
                    .sum::<Quantity>()
                    .min(one);
            }
            let offered = counted.iter().map(|counts| i64::from(*counts)).sum::<i64>();
            let expected =
                (offered > 0).then(|| ("cpu".to_owned(), Quantity::from(offered) - used));
            let found = resources(&nodes, &pods);
            assert_eq!(
                (found.schedulable_nodes, found.available),
                (Some(offered), Amounts::from_iter(expected))
            );
        }
        for pod in live.iter() {
            pods.replace(pod.as_ref(), None);
        }
        assert!(pods.bound.is_empty() && pods.waiting.is_empty());
    }

    #[test]
    fn an_absurd_request_leaves_no_trace_when_its_pod_goes() {
        let asking = |cpu: &str| -> Demand {
            let container = json!({"resources": {"requests": {"cpu": cpu}}});
            serde_json::from_value(json!({"spec": {"nodeName": "a", "containers": [container]}}))
                .unwrap()
        };
        let mut pods = Pods::default();
        pods.replace(None, Some(&asking("4")));
        pods.replace(None, Some(&asking("1e29")));
        pods.replace(Some(&asking("1e29")), None);
        assert_eq!(pods.bound["a"]["cpu"], Quantity::from(4_i64));
    }
}
