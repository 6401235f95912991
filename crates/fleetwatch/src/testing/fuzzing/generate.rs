//! Seeded JSON that is shaped like a server's and full of what trips a scanner.

use fastrand::Rng;

/// Pieces of strings, as they are written.
const TEXT: [&str; 16] = [
    "a",
    "items",
    "12345678",
    " ",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    r#"\""#,
    r"\\",
    r"\n",
    r"\u0061",
    r"\ud83d\ude00",
    "é",
];

pub struct Generator {
    pub random: Rng,
    /// What may stand between two tokens.
    spaces: &'static [&'static str],
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            spaces: &["", "", "", " ", "\n\t", "\r\n"],
        }
    }

    pub fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    pub fn soup(&mut self, pieces: &[&'static str], most: usize) -> String {
        (0..self.random.usize(..=most))
            .map(|_| self.pick(pieces))
            .collect()
    }

    fn string(&mut self) -> String {
        format!("\"{}\"", self.soup(&TEXT, 5))
    }

    fn spaced(&mut self, token: &str) -> String {
        format!(
            "{}{token}{}",
            self.pick(self.spaces),
            self.pick(self.spaces)
        )
    }

    fn array(&mut self, element: impl Fn(&mut Self) -> String) -> String {
        let elements: Vec<_> = (0..self.random.usize(..4)).map(|_| element(self)).collect();
        format!(
            "[{}{}]",
            elements.join(&self.spaced(",")),
            self.pick(self.spaces)
        )
    }

    fn map(&mut self, mut members: Vec<(String, String)>) -> String {
        self.random.shuffle(&mut members);
        let members: Vec<_> = members
            .iter()
            .map(|(key, value)| format!("{}:{}", self.spaced(key), self.spaced(value)))
            .collect();
        format!("{{{}}}", members.join(","))
    }

    /// An object with the first of these members, and most of the others.
    fn most_of<const N: usize>(&mut self, members: [(&str, String); N]) -> String {
        let kept = members
            .into_iter()
            .enumerate()
            .filter(|(position, _)| *position == 0 || self.random.u8(..5) > 0);
        let kept = kept
            .map(|(_, (key, value))| (format!("\"{key}\""), value))
            .collect();
        self.map(kept)
    }

    fn map_of(&mut self, value: impl Fn(&mut Self) -> String) -> String {
        let members = (0..self.random.usize(..4))
            .map(|_| (self.string(), value(self)))
            .collect();
        self.map(members)
    }

    pub fn value(&mut self, depth: u8) -> String {
        match self.random.u8(..if depth == 0 { 2 } else { 5 }) {
            0 => self
                .pick(&["null", "true", "false", "0", "-12", "1.5e+3"])
                .into(),
            1 => self.string(),
            2 => self.array(|this| this.value(depth - 1)),
            _ => self.map_of(|this| this.value(depth - 1)),
        }
    }

    pub fn object(&mut self) -> String {
        let metadata = [
            ("name", self.string()),
            ("namespace", self.string()),
            ("uid", self.string()),
            ("resourceVersion", self.string()),
            ("deletionTimestamp", self.value(0)),
            ("labels", self.map_of(Self::string)),
            ("managedFields", self.value(1)),
        ];
        let members = [
            ("metadata", self.most_of(metadata)),
            ("kind", self.string()),
            ("items", self.value(2)),
            ("status", self.value(1)),
        ];
        self.most_of(members)
    }

    pub fn list(&mut self) -> String {
        let items = if self.random.u8(..10) == 0 {
            "null".into()
        } else {
            self.array(Self::object)
        };
        let metadata = [
            ("resourceVersion", self.string()),
            ("continue", self.string()),
        ];
        let members = [
            ("items", items),
            ("metadata", self.most_of(metadata)),
            ("kind", self.value(1)),
        ];
        let list = self.most_of(members);
        self.spaced(&list)
    }

    pub fn watch(&mut self) -> String {
        self.spaces = &["", "", " "];
        let event = |_| {
            let kind = self.pick(&["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]);
            let members = vec![
                ("\"type\"".into(), format!("\"{kind}\"")),
                ("\"object\"".into(), self.object()),
            ];
            self.map(members) + self.pick(&["\n", "\n", "\r\n", "\n\n"])
        };
        (0..3).map(event).collect()
    }

    /// Drops, adds or replaces a few bytes.
    pub fn damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        for _ in 0..self.random.usize(1..4) {
            let start = self.random.usize(..=bytes.len());
            let end = (start + self.random.usize(..3)).min(bytes.len());
            bytes.splice(
                start..end,
                self.random
                    .choice(*b"{}[]\",:\\\n 0\xff")
                    .filter(|_| self.random.bool()),
            );
        }
        bytes
    }
}
