//! Random reads, each as the library is asked for it and as a naive filter would answer it.

use serde::Deserialize;

use super::server::{BROKEN_COLOR, Content, Objects, PLACES, Place, State};
use crate::{
    Index, Labels, View,
    cache::{ChangeFilter, Interest, ReadSpec, Role},
    k8s_openapi::api::core::v1::ConfigMap,
};

#[derive(Deserialize, PartialEq)]
struct Color {
    data: ColorData,
}

#[derive(Deserialize, PartialEq)]
struct ColorData {
    color: String,
}

impl View for Color {
    type Kind = ConfigMap;
}

static BY_COLOR: Index<Color> = Index::new(|object| vec![object.data.color.clone()]);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Filter {
    Nothing,
    Name,
    Tier(u8),
    NotTier(u8),
    AnyTier,
    IndexedColor(u8),
    NotColorField(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Whole,
    Labels,
    Color,
    OutsideStatus,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Query {
    /// Gives the namespace and the name, where they are asked for.
    place: Place,
    namespaced: bool,
    pub dedicated: bool,
    filter: Filter,
    part: Part,
}

/// All that a reader can tell about one object. It must be woken if, and only if, this changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seen {
    uid: usize,
    content: Content,
    unindexable: bool,
}

impl Query {
    pub fn random(places: usize, all_namespaces: bool, random: &mut fastrand::Rng) -> Self {
        let value = random.u8(..2);
        let filter = match random.u8(..9) {
            0 | 1 => Filter::Nothing,
            2 | 3 => Filter::Name,
            4 => Filter::Tier(value),
            5 => Filter::NotTier(value),
            6 => Filter::AnyTier,
            7 => Filter::IndexedColor(value),
            _ => Filter::NotColorField(value),
        };
        Self {
            place: Place(random.usize(..places)),
            namespaced: filter == Filter::Name || !all_namespaces || random.u8(..3) > 0,
            dedicated: random.u8(..5) == 0,
            filter,
            part: [Part::Whole, Part::Labels, Part::Color][random.usize(..3)],
        }
    }

    /// What a key depends on when it applies an object.
    pub fn child(place: Place) -> Self {
        Self {
            place,
            namespaced: true,
            dedicated: false,
            filter: Filter::Name,
            part: Part::OutsideStatus,
        }
    }

    pub fn interest(&self, role: Role) -> Interest {
        let mut spec = match self.part {
            Part::Whole | Part::OutsideStatus => ReadSpec::typed::<ConfigMap>(),
            Part::Labels => ReadSpec::typed::<Labels<ConfigMap>>(),
            Part::Color => ReadSpec::typed::<Color>(),
        };
        spec.namespace = self.namespaced.then(|| self.place.namespace().into());
        spec.dedicated = self.dedicated;
        match self.filter {
            Filter::Nothing => {}
            Filter::Name => spec.name = Some(self.place.name().into()),
            Filter::Tier(tier) => spec.add_labels(format!("tier={tier}").parse()),
            Filter::NotTier(tier) => spec.add_labels(format!("tier!={tier}").parse()),
            Filter::AnyTier => spec.add_labels("tier".parse()),
            Filter::IndexedColor(color) => spec.add_index(&BY_COLOR, &color.to_string()),
            Filter::NotColorField(color) => spec.add_fields(&format!("data.color!={color}")),
        }
        let filter = if self.part == Part::OutsideStatus {
            ChangeFilter::OutsideStatus
        } else {
            spec.filter.clone()
        };
        Interest {
            selection: spec.selection().unwrap(),
            filter,
            role,
        }
    }

    pub fn may_include(&self, place: Place) -> bool {
        match self.filter {
            Filter::Name => place == self.place,
            _ => !self.namespaced || place.namespace() == self.place.namespace(),
        }
    }

    pub fn sees(&self, state: Option<State>) -> Option<Seen> {
        let State {
            place,
            uid,
            content,
            ..
        } = state?;
        let broken = content.color == BROKEN_COLOR;
        let selected = match self.filter {
            Filter::Nothing | Filter::Name => true,
            Filter::Tier(tier) => content.tier == Some(tier),
            Filter::NotTier(tier) => content.tier != Some(tier),
            Filter::AnyTier => content.tier.is_some(),
            Filter::IndexedColor(color) => content.color == color || broken,
            Filter::NotColorField(color) => content.color != color,
        };
        let content = match self.part {
            Part::Labels => Content {
                tier: content.tier,
                ..Content::default()
            },
            Part::Color if !broken => Content {
                color: content.color,
                ..Content::default()
            },
            Part::OutsideStatus => Content {
                ready: false,
                ..content
            },
            // Any change might be the one that repairs an object.
            Part::Whole | Part::Color => content,
        };
        let unindexable = broken && matches!(self.filter, Filter::IndexedColor(_));
        (selected && self.may_include(place)).then_some(Seen {
            uid,
            content,
            unindexable,
        })
    }

    pub fn sees_all(&self, objects: &Objects) -> [Option<Seen>; PLACES] {
        objects.map(|state| self.sees(state))
    }
}
