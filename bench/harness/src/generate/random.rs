//! Seeded names, numbers and identifiers.

use std::ops::RangeInclusive;

use super::{NAMESPACES, namespace};

const WORDS: &str = "account audit auth billing cart catalog checkout config coupon email event export feed \
    fraud geo graph image ingest inventory invoice ledger media metrics notify order payment pricing profile \
    quota rank report review route search session shipping stream sync tax tenant user video";
const ROLES: [&str; 8] = [
    "api",
    "worker",
    "gateway",
    "indexer",
    "consumer",
    "scheduler",
    "frontend",
    "store",
];
const SETTINGS: [&str; 10] = [
    "URL",
    "HOST",
    "TIMEOUT_MS",
    "ENABLED",
    "POOL_SIZE",
    "TOPIC",
    "BUCKET",
    "TOKEN",
    "RETRIES",
    "REGION",
];

pub struct Random {
    source: fastrand::Rng,
    words: Vec<&'static str>,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self {
            source: fastrand::Rng::with_seed(seed),
            words: WORDS.split(' ').collect(),
        }
    }

    pub fn number(&mut self, range: RangeInclusive<usize>) -> usize {
        self.source.usize(range)
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.number(0..=99) < chance
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.source.usize(..choices.len())]
    }

    pub fn some_of<T>(&mut self, mut choices: Vec<T>, count: usize) -> Vec<T> {
        self.source.shuffle(&mut choices);
        choices.truncate(count);
        choices
    }

    pub fn hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| self.source.digit(16)).collect()
    }

    /// What Kubernetes appends to a generated name.
    pub fn suffix(&mut self, length: usize) -> String {
        (0..length)
            .map(|_| char::from(self.one_of(b"bcdfghjklmnpqrstvwxz2456789")))
            .collect()
    }

    pub fn uid(&mut self) -> String {
        format!(
            "{}-{}-4{}-a{}-{}",
            self.hex(8),
            self.hex(4),
            self.hex(3),
            self.hex(3),
            self.hex(12)
        )
    }

    pub fn word(&mut self) -> &'static str {
        self.words[self.source.usize(..self.words.len())]
    }

    pub fn namespace(&mut self) -> String {
        namespace(self.source.usize(..NAMESPACES))
    }

    pub fn workload_name(&mut self, number: usize) -> String {
        format!("{}-{}-{number}", self.word(), self.one_of(&ROLES))
    }

    pub fn image(&mut self, name: &str) -> String {
        let version = format!(
            "v{}.{}.{}",
            self.number(0..=4),
            self.number(0..=40),
            self.number(0..=9)
        );
        format!(
            "registry.example.com/{}/{name}:{version}-{}",
            self.word(),
            self.hex(7)
        )
    }

    /// The name and value of an environment variable.
    pub fn variable(&mut self) -> (String, String) {
        let (word, setting) = (self.word(), self.one_of(&SETTINGS));
        let value = match (setting, self.number(0..=2)) {
            ("URL" | "HOST", _) => {
                format!(
                    "{word}.{}.svc.cluster.local:{}",
                    self.namespace(),
                    self.number(3000..=9999)
                )
            }
            (_, 0) => "true".into(),
            (_, 1) => self.number(1..=9999).to_string(),
            _ => format!("{word}-{}", self.hex(8)),
        };
        (format!("{}_{setting}", word.to_uppercase()), value)
    }
}
