//! Whether a pod fits a node's zones, and how well.

mod filter;
mod hints;
#[cfg(test)]
mod kubelet_model;
mod progress;
mod score;
mod span;
mod victims;

pub use self::{
    filter::{Filter, Rejection},
    hints::spreads_memory,
    score::Scorer,
    victims::fits_wherever_they_were,
};
use crate::model::{Demand, Settings, Zones};

/// What is known of the room on a node.
#[derive(Clone, Copy)]
pub enum Room<'a> {
    /// The node has no NRT.
    Unreported,
    Malformed,
    /// No NRT has matched its pods yet, so the amounts that are available mean nothing.
    Stale(Settings, &'a Zones),
    /// What is free lies between `least` and `most`, which differ while a report is due.
    Known {
        settings: Settings,
        least: &'a Zones,
        most: &'a Zones,
    },
}

impl<'a> Room<'a> {
    pub fn exactly(settings: Settings, zones: &'a Zones) -> Self {
        Self::Known {
            settings,
            least: zones,
            most: zones,
        }
    }

    /// Whether the node's kubelet could fail this pod for want of room in a zone.
    pub fn matters_to(self, demand: &Demand) -> bool {
        match self {
            Self::Unreported => false,
            Self::Malformed => !demand.aligned.is_zero(),
            Self::Stale(settings, zones)
            | Self::Known {
                settings,
                least: zones,
                ..
            } => settings.is_strict() && zones.lists_any(&demand.aligned),
        }
    }
}

#[cfg(test)]
impl<'a> From<&'a crate::model::Nrt> for Room<'a> {
    fn from(nrt: &'a crate::model::Nrt) -> Self {
        Self::exactly(nrt.settings, &nrt.zones)
    }
}
