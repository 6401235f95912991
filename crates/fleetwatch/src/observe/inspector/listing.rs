//! Query parameters, and the searching and paging that every list shares.

use std::{cmp::Ordering, collections::BTreeMap};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::site::Refusal;
use crate::ClusterName;

const USUAL_LIMIT: usize = 50;
const HIGHEST_LIMIT: usize = 500;
/// Enough for the longest error that the page shows.
const MAX_WORDS: usize = 512;

/// The parameters that nobody has taken yet.
pub(super) struct Params(BTreeMap<String, String>);

impl Params {
    pub fn parse(query: &str) -> Self {
        let decode = |text: &str| {
            percent_decode_str(&text.replace('+', " "))
                .decode_utf8_lossy()
                .into_owned()
        };
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self(
            pairs
                .map(|(name, value)| (decode(name), decode(value)))
                .collect(),
        )
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// An empty name is the home cluster's.
    pub fn cluster(&mut self) -> Option<ClusterName> {
        self.take("cluster").map(|name| {
            if name.is_empty() {
                ClusterName::home()
            } else {
                name.into()
            }
        })
    }

    fn number(&mut self, name: &str) -> Result<Option<usize>, Refusal> {
        let wrong =
            |text| Refusal::bad_request(format!("{name} must be a whole number, not {text:?}"));
        self.take(name)
            .map(|text| text.parse().map_err(|_| wrong(text)))
            .transpose()
    }

    /// Takes the parameters of a list whose items each have one of `states`, and refuses any that are left.
    pub fn into_listing(mut self, states: &'static [&'static str]) -> Result<Listing, Refusal> {
        let (offset, limit) = (
            self.number("offset")?,
            self.number("limit")?.unwrap_or(USUAL_LIMIT),
        );
        let search = self.take("q").unwrap_or_default().to_lowercase();
        // The page ends a text that it has cut with this mark.
        let phrase = search.trim().trim_end_matches('…').to_owned();
        let mut words: Vec<String> = phrase.split_whitespace().map(String::from).collect();
        words.sort_unstable();
        words.dedup();
        let state = self.take("state");
        let problem = if let Some(name) = self.0.keys().next() {
            format!("there is no parameter {name:?} here")
        } else if let Some(state) = state.as_deref().filter(|state| !states.contains(state)) {
            format!(
                "there is no state {state:?}; choose from: {}",
                states.join(", ")
            )
        } else if limit > HIGHEST_LIMIT {
            format!("limit can be at most {HIGHEST_LIMIT}")
        } else if words.len() > MAX_WORDS {
            format!("q can have at most {MAX_WORDS} different words")
        } else {
            return Ok(Listing {
                phrase,
                words,
                state,
                states,
                offset: offset.unwrap_or(0),
                limit,
            });
        };
        Err(Refusal::bad_request(problem))
    }
}

#[derive(Clone)]
pub(super) struct Listing {
    phrase: String,
    words: Vec<String>,
    state: Option<String>,
    /// In the order in which they are listed, which puts trouble first.
    states: &'static [&'static str],
    offset: usize,
    limit: usize,
}

/// How many items match the search in each state, whichever state was asked for.
pub(super) struct Totals(Vec<usize>);

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(&other.0)
            .for_each(|(sum, count)| *sum += count);
    }
}

impl Listing {
    /// Whether each word of the search is in one of the texts, in any case.
    pub fn finds(&self, texts: &[&str]) -> bool {
        if self.finds_all() {
            return true;
        }
        let text = texts.join(" ").to_lowercase();
        // A pasted error is found in one pass, however many words it has.
        text.contains(&self.phrase) || self.words.iter().all(|word| text.contains(word))
    }

    pub fn finds_all(&self) -> bool {
        self.words.is_empty()
    }

    pub fn totals(&self) -> Totals {
        Totals(vec![0; self.states.len()])
    }

    /// Counts an item, and returns the rank of its state if that is wanted.
    pub fn count(&self, totals: &mut Totals, state: &str) -> Option<usize> {
        let rank = self.states.iter().position(|known| *known == state)?;
        totals.0[rank] += 1;
        self.wants(state).then_some(rank)
    }

    fn wants(&self, state: &str) -> bool {
        self.state.as_deref().is_none_or(|wanted| wanted == state)
    }

    /// Keeps, in no order, only the items that can be on this page or before it.
    pub fn trim<T>(&self, items: &mut Vec<T>, order: impl Fn(&T, &T) -> Ordering) {
        let end = self.offset.saturating_add(self.limit);
        if end < items.len() {
            items.select_nth_unstable_by(end, order);
            items.truncate(end);
        }
    }

    /// The page out of items in no order.
    pub fn cut<T>(&self, mut items: Vec<T>, order: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
        self.trim(&mut items, &order);
        if self.offset >= items.len() {
            return Vec::new();
        }
        items.select_nth_unstable_by(self.offset, &order);
        let mut page = items.split_off(self.offset);
        page.sort_unstable_by(order);
        page
    }

    pub fn answer(&self, totals: &Totals, items: impl IntoIterator<Item = Value>) -> Value {
        let counts = || self.states.iter().zip(&totals.0);
        json!({
            "total": counts().filter(|(state, _)| self.wants(state)).map(|(_, count)| count).sum::<usize>(),
            "offset": self.offset,
            "limit": self.limit,
            "states": counts().map(|(state, count)| json!({"state": state, "count": count})).collect::<Value>(),
            "items": items.into_iter().collect::<Value>(),
        })
    }

    /// The answer for items that match the search and are in order within each state.
    pub fn page<T>(
        &self,
        items: impl IntoIterator<Item = (&'static str, T)>,
        show: impl Fn(&'static str, T) -> Value,
    ) -> Value {
        let mut totals = self.totals();
        let ranked = items
            .into_iter()
            .enumerate()
            .filter_map(|(position, (state, item))| {
                Some(((self.count(&mut totals, state)?, position), state, item))
            });
        let page = self.cut(ranked.collect(), |a, b| a.0.cmp(&b.0));
        self.answer(
            &totals,
            page.into_iter().map(|(_, state, item)| show(state, item)),
        )
    }
}
