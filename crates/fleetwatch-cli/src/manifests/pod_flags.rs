//! The flags of `run` on their way from this command line to the pod's.

use std::collections::BTreeMap;

use clap::{ArgMatches, Args, Command, parser::ValueSource};

use crate::run;

/// By their long names. A switch has no values.
pub struct PodFlags {
    values: BTreeMap<String, Vec<String>>,
    naming_files: Vec<String>,
}

impl PodFlags {
    /// Those that were typed, or set in the environment.
    pub fn given_in(matches: &ArgMatches) -> Result<Self, String> {
        let mut flags = Self {
            values: BTreeMap::new(),
            naming_files: Vec::new(),
        };
        for arg in run::Args::augment_args(Command::new("run")).get_arguments() {
            let (id, Some(long)) = (arg.get_id().as_str(), arg.get_long()) else {
                continue;
            };
            if matches
                .value_source(id)
                .is_none_or(|source| source == ValueSource::DefaultValue)
            {
                continue;
            }
            let raw = matches
                .get_raw(id)
                .into_iter()
                .flatten()
                .filter(|_| arg.get_action().takes_values());
            let values: Option<_> = raw.map(|value| value.to_str().map(String::from)).collect();
            flags.values.insert(
                long.into(),
                values.ok_or_else(|| format!("--{long} is not UTF-8"))?,
            );
            if arg.get_value_names().is_some_and(|names| names == ["FILE"]) {
                flags.naming_files.push(long.into());
            }
        }
        Ok(flags)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.values.contains_key(flag)
    }

    pub fn get(&self, flag: &str) -> Option<&str> {
        self.values.get(flag)?.first().map(String::as_str)
    }

    pub fn switch_on(&mut self, flag: &str) {
        self.values.insert(flag.into(), Vec::new());
    }

    /// Sets a flag unless it was given, and returns its value.
    pub fn or_insert(&mut self, flag: &str, value: impl ToString) -> String {
        self.values
            .entry(flag.into())
            .or_insert_with(|| vec![value.to_string()])
            .concat()
    }

    pub fn remove(&mut self, flag: &str) {
        self.values.remove(flag);
    }

    /// The given flags that name a file, each with its path.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.naming_files
            .iter()
            .filter_map(|flag| Some((flag.as_str(), self.get(flag)?)))
    }

    pub fn to_arguments(&self) -> Vec<String> {
        let mut arguments = Vec::new();
        for (flag, values) in &self.values {
            arguments.extend(values.is_empty().then(|| format!("--{flag}")));
            // The kubelet would expand `$(NAME)`.
            arguments.extend(
                values
                    .iter()
                    .map(|value| format!("--{flag}={}", value.replace('$', "$$"))),
            );
        }
        arguments
    }
}
