//! The content of the Secret, and the steps by which one authority follows another without a failed request.
//!
//! 1. The next authority is added, and the `caBundle`s trust it too.
//! 2. A pause after all of them show it, it becomes the one that signs. Each replica makes a new certificate.
//! 3. After another pause, the previous authority is no longer trusted.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::authority::Authority;
use crate::Result;

#[derive(Clone, PartialEq)]
pub(crate) struct Authorities {
    pub signing: Authority,
    pub next: Option<Authority>,
    /// Only its certificate.
    previous: Option<String>,
    /// When the current pause began.
    since: Option<Timestamp>,
}

pub(crate) enum Progress {
    Store(Box<Authorities>),
    Wait(Duration),
}

impl Authorities {
    pub fn new(signing: Authority) -> Self {
        Self {
            signing,
            next: None,
            previous: None,
            since: None,
        }
    }

    /// `None` if no authority that could sign is in it. A damaged next authority counts as absent.
    pub fn from_data(data: &Value, now: Timestamp) -> Option<Self> {
        let text =
            |key: &str| String::from_utf8(BASE64_STANDARD.decode(data[key].as_str()?).ok()?).ok();
        let authority = |stem: &str| {
            let (certificate, key) = (text(&format!("{stem}.crt"))?, text(&format!("{stem}.key"))?);
            let authority = Authority {
                certificate,
                key,
                expires: text(&format!("{stem}.expires"))?.parse().ok()?,
            };
            authority
                .issue("localhost", now)
                .is_ok()
                .then_some(authority)
        };
        let (signing, next) = match (authority("ca"), authority("next")) {
            (Some(signing), next) => (signing, next),
            (None, next) => (next?, None),
        };
        Some(Self {
            signing,
            next,
            previous: text("previous.crt"),
            since: text("since").and_then(|it| it.parse().ok()),
        })
    }

    /// The Secret's `data` as a merge patch, in which what is absent is null.
    pub fn to_data(&self) -> Value {
        let encode = |text: Option<String>| json!(text.map(|text| BASE64_STANDARD.encode(text)));
        let mut data = json!({
            "previous.crt": encode(self.previous.clone()),
            "since": encode(self.since.map(|time| time.to_string())),
        });
        for (stem, authority) in [("ca", Some(&self.signing)), ("next", self.next.as_ref())] {
            data[format!("{stem}.crt")] = encode(authority.map(|it| it.certificate.clone()));
            data[format!("{stem}.key")] = encode(authority.map(|it| it.key.clone()));
            data[format!("{stem}.expires")] = encode(authority.map(|it| it.expires.to_string()));
        }
        data
    }

    /// All that the API server has to trust, as PEM.
    pub fn bundle(&self) -> String {
        let next = self.next.iter().map(|it| &it.certificate);
        self.previous
            .iter()
            .chain([&self.signing.certificate])
            .chain(next)
            .map(String::as_str)
            .collect()
    }

    /// Begins a rotation, unless one is under way.
    pub fn rotating(mut self, now: Timestamp, lifetime: Duration) -> Result<Self> {
        if self.next.is_none() {
            (self.next, self.since) = (Some(Authority::generate(now, lifetime)?), None);
        }
        Ok(self)
    }

    /// To be asked only while every `caBundle` shows [`bundle`](Self::bundle).
    pub fn progress(
        &self,
        now: Timestamp,
        lifetime: Duration,
        pause: Duration,
    ) -> Result<Progress> {
        let span = |from: Timestamp, to: Timestamp| {
            Duration::try_from(to.duration_since(from)).unwrap_or_default()
        };
        let store = |next: Self| Ok(Progress::Store(Box::new(next)));
        if self.next.is_none() && self.previous.is_none() {
            return match span(now, self.signing.expires).saturating_sub(lifetime / 3) {
                Duration::ZERO => store(self.clone().rotating(now, lifetime)?),
                // A timer does not count the time for which a machine was suspended.
                due => Ok(Progress::Wait(due.min(Duration::from_hours(1)))),
            };
        }
        let Some(since) = self.since else {
            return store(Self {
                since: Some(now),
                ..self.clone()
            });
        };
        // The authority must not expire during the pause, as it could after a long time without a replica.
        let left = pause
            .saturating_sub(span(since, now))
            .min(span(now, self.signing.expires).saturating_sub(pause));
        match &self.next {
            _ if !left.is_zero() => Ok(Progress::Wait(left)),
            Some(next) => store(Self {
                previous: Some(self.signing.certificate.clone()),
                since: Some(now),
                ..Self::new(next.clone())
            }),
            None => store(Self::new(self.signing.clone())),
        }
    }
}

#[cfg(all(test, feature = "ring"))]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_hours(90);
    const PAUSE: Duration = Duration::from_hours(1);
    const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

    #[test]
    fn an_authority_is_trusted_for_a_pause_before_it_signs_and_for_one_after() {
        let (mut now, mut state) = (
            START,
            Authorities::new(Authority::generate(START, LIFETIME).unwrap()),
        );
        let (first, mut history) = (state.signing.certificate.clone(), Vec::new());
        while history.len() < 4 {
            match state.progress(now, LIFETIME, PAUSE).unwrap() {
                Progress::Wait(time) => now += time,
                Progress::Store(next) => {
                    state = Authorities::from_data(&next.to_data(), now).unwrap();
                    let bundle = state.bundle();
                    let signs = state.signing.certificate == first;
                    history.push((
                        now.duration_since(START).as_hours(),
                        signs,
                        bundle.contains(&first),
                        bundle.matches("BEGIN").count(),
                    ));
                }
            }
        }
        assert_eq!(
            history,
            [
                (60, true, true, 2),
                (60, true, true, 2),
                (61, false, true, 2),
                (62, false, false, 1)
            ]
        );
    }

    #[test]
    fn an_authority_that_has_expired_or_has_anothers_key_counts_as_absent() {
        let [one, other] = [(); 2].map(|()| Authority::generate(START, LIFETIME).unwrap());
        assert!(
            Authorities::from_data(
                &Authorities::new(one.clone()).to_data(),
                START + LIFETIME * 2
            )
            .is_none()
        );
        let mixed = Authorities::new(Authority {
            key: other.key,
            ..one
        });
        assert!(Authorities::from_data(&mixed.to_data(), START).is_none());
    }

    #[test]
    fn the_secrets_keys_never_change() {
        let data = Authorities::new(Authority::generate(START, LIFETIME).unwrap()).to_data();
        let keys: std::collections::BTreeSet<_> = data
            .as_object()
            .unwrap()
            .keys()
            .map(String::as_str)
            .collect();
        let expected = [
            "ca.crt",
            "ca.expires",
            "ca.key",
            "next.crt",
            "next.expires",
            "next.key",
            "previous.crt",
            "since",
        ];
        assert_eq!(keys, expected.into());
    }
}
