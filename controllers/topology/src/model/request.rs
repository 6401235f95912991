//! Amounts of several resources, and the classes of resource that the rules tell apart.

use std::collections::BTreeMap;

use fleetwatch::Quantity;

/// Which of the kubelet's managers gives a resource out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Cpu,
    /// Huge pages too.
    Memory,
    /// Any extended resource.
    Device,
    /// No manager ties it to a zone.
    Other,
}

impl Class {
    pub fn of(resource: &str) -> Self {
        match resource {
            "cpu" => Self::Cpu,
            _ if resource.contains('/') && !resource.contains("kubernetes.io/") => Self::Device,
            _ if resource == "memory" || resource.starts_with("hugepages-") => Self::Memory,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Amount {
    pub resource: Box<str>,
    pub class: Class,
    pub quantity: Quantity,
}

/// An amount of each of some resources, sorted by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request(Vec<Amount>);

impl Request {
    pub fn amounts(&self) -> &[Amount] {
        &self.0
    }

    pub fn positive(&self) -> impl Iterator<Item = &Amount> {
        self.0.iter().filter(|amount| !amount.quantity.is_zero())
    }

    pub fn is_zero(&self) -> bool {
        self.positive().next().is_none()
    }

    pub fn get(&self, resource: &str) -> Option<Quantity> {
        let index = self
            .0
            .binary_search_by(|amount| (*amount.resource).cmp(resource))
            .ok()?;
        Some(self.0[index].quantity)
    }

    pub fn only(&self, keep: impl Fn(&Amount) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|amount| keep(amount))
                .cloned()
                .collect(),
        )
    }

    /// What it has more of than `other`.
    pub fn beyond(&self, other: &Self) -> Self {
        let mut excess = self.clone();
        for amount in &mut excess.0 {
            amount.quantity -= other.get(&amount.resource).unwrap_or_default();
        }
        excess.0.retain(|amount| amount.quantity > Quantity::ZERO);
        excess
    }

    pub fn add(&mut self, other: &Self) {
        *self = Self::sum([&*self, other]);
    }

    pub fn sum<'a>(requests: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = BTreeMap::<&str, Quantity>::new();
        for amount in requests.into_iter().flat_map(Self::amounts) {
            *sum.entry(&amount.resource).or_default() += amount.quantity;
        }
        Self::from(&sum)
    }
}

impl<Name: AsRef<str>> From<&BTreeMap<Name, Quantity>> for Request {
    fn from(amounts: &BTreeMap<Name, Quantity>) -> Self {
        let amount = |(name, &quantity): (&Name, _)| {
            let name = name.as_ref();
            Amount {
                resource: name.into(),
                class: Class::of(name),
                quantity,
            }
        };
        Self(amounts.iter().map(amount).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_classed_by_its_name() {
        for (name, class) in [
            ("cpu", Class::Cpu),
            ("hugepages-2Mi", Class::Memory),
            ("example.com/nic", Class::Device),
            ("kubernetes.io/battery", Class::Other),
            ("node.kubernetes.io/battery", Class::Other),
            ("storage", Class::Other),
            ("pods", Class::Other),
        ] {
            assert_eq!(Class::of(name), class, "{name}");
        }
    }
}
