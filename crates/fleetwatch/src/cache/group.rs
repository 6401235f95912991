//! One interest with all who have it. Most select one object, and a large controller has very many of those.

use std::sync::Arc;

use hashbrown::HashTable;

use super::{
    filter::{ChangeFilter, Judged},
    index::{Entry, TermHash},
    interest::{ChangeSource, InformerId, Interest, Notice, Role, Watcher, address_of},
    selection::{Match, Selection},
};
use crate::{
    ObjectName,
    object::Scope,
    util::{digest::digest, ordered::OrderedMap},
};

/// A map of watchers pays only above this many.
const MAX_LISTED: usize = 8;

pub(super) struct Group {
    /// The interest without its [`Target`]. Groups that differ only in that share one.
    common: Arc<Interest>,
    target: Target,
    watchers: Watchers,
}

// Any more, and each dependency takes that much more.
const _: () = assert!(size_of::<Group>() <= 48);

/// What a group looks for. Each case has the informer too, since that fits beside the enum's tag.
enum Target {
    Name(InformerId, ObjectName),
    /// One value of an index.
    Tag(InformerId, TermHash),
    /// What the common part says. The number is that of the set of tags which it is filed under.
    Other(InformerId, u32),
}

/// A watcher with its number of subscriptions.
type Counted = (Arc<dyn Watcher>, u32);

enum Watchers {
    One(Arc<dyn Watcher>, u32),
    Few(Box<[Counted]>),
    Many(Box<OrderedMap<usize, Counted>>),
}

/// The interests that groups share, each without its target.
#[derive(Default)]
pub(super) struct CommonInterests(HashTable<Arc<Interest>>);

impl CommonInterests {
    fn share(&mut self, interest: Interest) -> Arc<Interest> {
        let entry = self.0.entry(
            digest(&interest),
            |known| **known == interest,
            |known| digest(known),
        );
        entry.or_insert_with(|| Arc::new(interest)).get().clone()
    }

    /// To be called for each group that ends.
    pub fn release(&mut self, Group { common, .. }: &Group) {
        if Arc::strong_count(common) == 2
            && let Ok(last) = self
                .0
                .find_entry(digest(common), |known| Arc::ptr_eq(known, common))
        {
            last.remove();
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit(|known| digest(known));
    }
}

impl Group {
    pub fn new(
        mut interest: Interest,
        informer: InformerId,
        anchor: u32,
        watcher: &Arc<dyn Watcher>,
        shared: &mut CommonInterests,
    ) -> Self {
        let tag = interest.selection.only_tag().filter(|_| anchor == 0);
        let target = match (interest.selection.name.take(), tag) {
            (Some(name), _) => Target::Name(informer, name),
            (None, Some(tag)) => {
                interest.selection = interest.selection.with_tag(0);
                Target::Tag(informer, tag)
            }
            (None, None) => Target::Other(informer, anchor),
        };
        let common = match target {
            Target::Other(..) => Arc::new(interest),
            _ => shared.share(interest),
        };
        Self {
            common,
            target,
            watchers: Watchers::One(watcher.clone(), 1),
        }
    }

    pub fn informer(&self) -> InformerId {
        let (Target::Name(informer, _) | Target::Tag(informer, _) | Target::Other(informer, _)) =
            self.target;
        informer
    }

    /// Returns the one that it had.
    pub fn move_to(&mut self, other: InformerId) -> InformerId {
        let (Target::Name(informer, _) | Target::Tag(informer, _) | Target::Other(informer, _)) =
            &mut self.target;
        std::mem::replace(informer, other)
    }

    pub fn name(&self) -> Option<&ObjectName> {
        match &self.target {
            Target::Name(_, name) => Some(name),
            _ => None,
        }
    }

    /// Which of the interest's sets of tags it is filed under, if it has no name.
    pub fn anchor(&self) -> usize {
        match self.target {
            Target::Other(_, anchor) => anchor as usize,
            _ => 0,
        }
    }

    pub fn interest(&self) -> Interest {
        Interest {
            selection: self.selection(),
            filter: self.common.filter.clone(),
            role: self.role(),
        }
    }

    pub fn selection(&self) -> Selection {
        let common = &self.common.selection;
        match &self.target {
            Target::Name(_, name) => common.named(name),
            Target::Tag(_, tag) => common.clone().with_tag(*tag),
            Target::Other(..) => common.clone(),
        }
    }

    pub fn scope(&self) -> &Scope {
        &self.common.selection.scope
    }

    pub fn filter(&self) -> &ChangeFilter {
        &self.common.filter
    }

    pub fn role(&self) -> Role {
        self.common.role
    }

    pub fn is_for(
        &self,
        Interest {
            selection,
            filter,
            role,
        }: &Interest,
    ) -> bool {
        (self.role(), self.filter(), self.scope()) == (*role, filter, &selection.scope)
            && self.selection() == *selection
    }

    pub fn notify<'a>(&self, notice: impl Fn() -> Notice<'a>) {
        let tell = |(watcher, _): &Counted| watcher.notify(notice());
        match &self.watchers {
            Watchers::One(watcher, _) => watcher.notify(notice()),
            Watchers::Few(watchers) => watchers.iter().for_each(tell),
            Watchers::Many(watchers) => watchers.values().for_each(tell),
        }
    }

    pub fn watcher_count(&self) -> usize {
        match &self.watchers {
            Watchers::One(..) => 1,
            Watchers::Few(watchers) => watchers.len(),
            Watchers::Many(watchers) => watchers.len(),
        }
    }

    fn count_of(&mut self, watcher: usize) -> Option<&mut u32> {
        match &mut self.watchers {
            Watchers::One(only, count) => (address_of(only) == watcher).then_some(count),
            Watchers::Few(watchers) => Some(
                &mut watchers
                    .iter_mut()
                    .find(|(known, _)| address_of(known) == watcher)?
                    .1,
            ),
            Watchers::Many(watchers) => Some(&mut watchers.get_mut(&watcher)?.1),
        }
    }

    pub fn join(&mut self, watcher: &Arc<dyn Watcher>) {
        if let Some(count) = self.count_of(address_of(watcher)) {
            *count += 1;
            return;
        }
        let new = (watcher.clone(), 1);
        self.watchers = match &mut self.watchers {
            Watchers::One(only, count) => Watchers::Few([(only.clone(), *count), new].into()),
            Watchers::Few(watchers) => {
                let all = std::mem::take(watchers).into_iter().chain([new]);
                if all.size_hint().0 <= MAX_LISTED {
                    Watchers::Few(all.collect())
                } else {
                    Watchers::Many(Box::new(all.map(|one| (address_of(&one.0), one)).collect()))
                }
            }
            Watchers::Many(watchers) => return drop(watchers.insert(address_of(watcher), new)),
        };
    }

    /// Returns whether nobody is left.
    pub fn leave(&mut self, watcher: usize) -> bool {
        if let Some(count @ 2..) = self.count_of(watcher) {
            *count -= 1;
            return false;
        }
        match &mut self.watchers {
            Watchers::One(..) => return true,
            Watchers::Few(watchers) => {
                let all = std::mem::take(watchers).into_iter();
                *watchers = all
                    .filter(|(known, _)| address_of(known) != watcher)
                    .collect();
            }
            Watchers::Many(watchers) => drop(watchers.swap_remove(&watcher)),
        }
        self.watcher_count() == 0
    }

    fn matches(&self, entry: &Entry) -> Match {
        let common = &self.common.selection;
        match &self.target {
            Target::Name(_, name) if name.path() != entry.record.path() => Match::No,
            Target::Tag(_, tag) => common.matches_with_tag(entry, Some(*tag)),
            _ => common.matches(entry),
        }
    }

    /// Returns whether its watchers were told. `judged` has what other groups' filters have made of this change.
    pub fn handle_change<'a>(
        &'a self,
        old: Option<&Entry>,
        new: Option<&Entry>,
        via: ChangeSource,
        judged: &mut Judged<'a>,
    ) -> bool {
        let role = self.role();
        let concerned = match via {
            ChangeSource::FirstLoad => role.streams(),
            ChangeSource::UnseenWrite => role == Role::Write,
            ChangeSource::Diff | ChangeSource::Event(_) => {
                !matches!(role, Role::Recovery | Role::Hold | Role::Wait)
            }
        };
        if !concerned {
            return false;
        }
        let [was, is] =
            [old, new].map(|entry| entry.map_or(Match::No, |entry| self.matches(entry)));
        let old = old.filter(|_| was != Match::No).map(|entry| &entry.record);
        let new = new.filter(|_| is != Match::No).map(|entry| &entry.record);
        let matters = match (old, new) {
            (Some(old), Some(new)) if was == is => {
                (role == Role::Primary && old.digests.lifecycle != new.digests.lifecycle)
                    || judged.sees_change(self.filter(), old, new)
            }
            _ => was != is,
        };
        if matters {
            let interest = &self.interest();
            self.notify(|| Notice::Changed {
                old,
                new,
                via,
                interest,
            });
        }
        matters
    }
}
