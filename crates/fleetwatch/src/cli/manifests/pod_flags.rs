//! The flags of `run` on their way from this command line to the pod's.

use std::collections::BTreeMap;

use clap::{ArgAction, ArgMatches, Command, parser::ValueSource};

/// The flags of `run` that the pods get, by their long names.
#[derive(Default)]
pub struct PodFlags {
    /// A switch has no values.
    values: BTreeMap<String, Vec<String>>,
    /// For a switch that counts, how often it is given.
    counts: BTreeMap<String, u8>,
    naming_files: Vec<String>,
    /// Those that were given, but must not be printed.
    pub(super) withheld: Vec<String>,
    /// The arguments that are no flags.
    pub positional: Vec<String>,
}

impl PodFlags {
    /// Those that were typed, or set in the environment.
    pub(super) fn given_in(matches: &ArgMatches, run: &Command) -> Result<Self, String> {
        let mut flags = Self::default();
        for arg in run.get_arguments() {
            let id = arg.get_id().as_str();
            if matches
                .value_source(id)
                .is_none_or(|source| source == ValueSource::DefaultValue)
            {
                continue;
            }
            let name = arg.get_long().unwrap_or(id).to_owned();
            let raw = matches
                .get_raw(id)
                .into_iter()
                .flatten()
                .filter(|_| arg.get_action().takes_values());
            let values: Option<Vec<_>> =
                raw.map(|value| value.to_str().map(String::from)).collect();
            let mut values = values.ok_or_else(|| format!("--{name} is not UTF-8"))?;
            if arg.is_positional() {
                flags.positional.append(&mut values);
                continue;
            }
            match (arg.get_action(), arg.get_value_delimiter()) {
                _ if arg.is_hide_env_values_set() => {
                    flags.withheld.push(name);
                    continue;
                }
                _ if arg.get_long().is_none() => {
                    return Err(format!(
                        "the flag {name} needs a long name to be passed on to the pods"
                    ));
                }
                (ArgAction::Count, _) => {
                    flags.counts.insert(name.clone(), matches.get_count(id));
                }
                // Such a flag can be given only once.
                (ArgAction::Set, Some(delimiter)) => {
                    values = vec![values.join(&delimiter.to_string())]
                }
                _ => {}
            }
            if arg.get_value_names().is_some_and(|names| names == ["FILE"]) {
                flags.naming_files.push(name.clone());
            }
            flags.values.insert(name, values);
        }
        Ok(flags)
    }

    /// Whether the pods get this flag.
    pub fn has(&self, flag: &str) -> bool {
        self.values.contains_key(flag)
    }

    /// Its first value.
    pub fn get(&self, flag: &str) -> Option<&str> {
        self.values.get(flag)?.first().map(String::as_str)
    }

    /// Adds a flag that takes no value.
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

    /// Keeps a flag from the pods.
    pub fn remove(&mut self, flag: &str) {
        self.values.remove(flag);
    }

    /// The given flags that name a file, each with its path.
    pub(super) fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.naming_files
            .iter()
            .filter_map(|flag| Some((flag.as_str(), self.get(flag)?)))
    }

    pub(super) fn to_arguments(&self) -> Vec<String> {
        let mut arguments = self.positional.clone();
        for (flag, values) in &self.values {
            let times = self
                .counts
                .get(flag)
                .map_or(usize::from(values.is_empty()), |count| (*count).into());
            arguments.extend(std::iter::repeat_n(format!("--{flag}"), times));
            arguments.extend(values.iter().map(|value| format!("--{flag}={value}")));
        }
        // The kubelet would expand `$(NAME)`.
        arguments
            .iter()
            .map(|argument| argument.replace('$', "$$"))
            .collect()
    }
}
