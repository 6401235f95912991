//! Members from the contexts of local kubeconfig files, which are trusted and are watched.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Members, Provider, Roster, without_labels};
use crate::{
    BoxError, Cause, Connection, Error, Result,
    client::kubeconfig::{kubeconfig_files, label_of, read_files, single_context},
    util::digest::digest,
};

/// Polling also follows the swapped symbolic links of a mounted Secret. A change counts once two
/// polls agree, so that a file which is being replaced drops nobody.
const POLL: Duration = Duration::from_millis(500);

/// One member for each context of the kubeconfig that kubectl would read, named after the context.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Contexts {
    file: Option<PathBuf>,
}

impl Contexts {
    /// Reads this file, in place of those that `KUBECONFIG` lists.
    pub fn file(self, file: impl Into<PathBuf>) -> Self {
        Self {
            file: Some(file.into()),
        }
    }
}

impl Provider for Contexts {
    async fn run(&self, roster: Roster) -> Result<(), BoxError> {
        let file = self.file.clone();
        watch(&roster, move || {
            Ok(vec![(String::new(), kubeconfig_files(file.as_deref())?)])
        })
        .await
    }
}

/// One member, named `<path>+<context>`, for each context of each file.
///
/// A path is a file or a folder. In a folder, `kubeconfig.yaml`, `kubeconfig.yml`, `*.kubeconfig`,
/// `*.kubeconfig.yaml` and `*.kubeconfig.yml` count. A path that does not exist has no members.
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    paths: Vec<PathBuf>,
}

impl Files {
    /// Watches these files and folders.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            paths: paths.into_iter().map(Into::into).collect(),
        }
    }

    fn sources(&self) -> Result<Sources> {
        let mut files = Vec::new();
        for path in &self.paths {
            let unreadable = |error| {
                Error::caused_by(
                    Cause::Config,
                    &format!("cannot read {}", path.display()),
                    error,
                )
            };
            if path.is_dir() {
                for entry in path.read_dir().map_err(unreadable)? {
                    files.extend(
                        Some(entry.map_err(unreadable)?.path()).filter(|file| is_kubeconfig(file)),
                    );
                }
            } else if path.try_exists().map_err(unreadable)? {
                files.push(path.clone());
            }
        }
        files.sort();
        Ok(files
            .into_iter()
            .map(|file| (format!("{}+", file.display()), vec![file]))
            .collect())
    }
}

fn is_kubeconfig(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".yaml").or(name.strip_suffix(".yml"));
    (stem == Some("kubeconfig") || stem.unwrap_or(&name).ends_with(".kubeconfig")) && file.is_file()
}

impl Provider for Files {
    async fn run(&self, roster: Roster) -> Result<(), BoxError> {
        let files = self.clone();
        watch(&roster, move || files.sources()).await
    }
}

/// Files that merge into one kubeconfig, and what comes before the names of its contexts.
type Sources = Vec<(String, Vec<PathBuf>)>;

async fn watch(
    roster: &Roster,
    find: impl Fn() -> Result<Sources> + Send + 'static,
) -> Result<(), BoxError> {
    let mut scanner = Scanner::new(find);
    loop {
        let scanned;
        (scanner, scanned) = tokio::task::spawn_blocking(move || {
            let scanned = scanner.scan();
            (scanner, scanned)
        })
        .await?;
        match scanned {
            Ok(Some((members, error))) => roster.set_with_error(without_labels(members), error),
            Ok(None) => {}
            Err(error) => roster.report(error),
        }
        tokio::time::sleep(POLL).await;
    }
}

struct Scanner {
    find: Box<dyn Fn() -> Result<Sources> + Send>,
    /// Digests of the files at the last poll, and when members were last listed.
    seen: Option<u64>,
    listed: Option<u64>,
    members: BTreeMap<String, Members>,
    had_contexts: BTreeSet<PathBuf>,
}

impl Scanner {
    fn new(find: impl Fn() -> Result<Sources> + Send + 'static) -> Self {
        Self {
            find: Box::new(find),
            seen: None,
            listed: None,
            members: BTreeMap::new(),
            had_contexts: BTreeSet::new(),
        }
    }

    fn scan(&mut self) -> Result<Option<(Members, Option<Error>)>> {
        let sources = (self.find)().inspect_err(|_| self.listed = None)?;
        let contents: Vec<_> = sources
            .iter()
            .flat_map(|(_, files)| files)
            .map(|file| (file, std::fs::read(file).ok()))
            .collect();
        let state = Some(digest(contents));
        let before = std::mem::replace(&mut self.seen, state);
        if state == self.listed || before.is_some_and(|_| before != state) {
            return Ok(None);
        }
        let had_contexts = std::mem::take(&mut self.had_contexts);
        let (mut former, mut problem) = (std::mem::take(&mut self.members), None);
        for (prefix, files) in sources {
            let (mut members, error) = contexts_of(&prefix, &files);
            let mut emptied = None;
            for file in files {
                let has_contexts = read_files(std::slice::from_ref(&file))
                    .is_ok_and(|one| !one.contexts.is_empty());
                if !has_contexts && had_contexts.contains(&file) {
                    emptied = Some(Error::new(
                        Cause::Config,
                        format!("kubeconfig {} has lost all its contexts", file.display()),
                    ));
                }
                if has_contexts || had_contexts.contains(&file) {
                    self.had_contexts.insert(file);
                }
            }
            if let Some(error) = error.or(emptied) {
                // The file may be half written, so whoever is missing from it has not left.
                let missing = former
                    .remove(&prefix)
                    .unwrap_or_default()
                    .into_iter()
                    .map(|(name, _)| name);
                let missing: Vec<_> = missing
                    .filter(|name| members.iter().all(|(listed, _)| listed != name))
                    .collect();
                members.extend(missing.into_iter().map(|name| (name, Err(error.clone()))));
                problem.get_or_insert(error);
            }
            self.members.insert(prefix, members);
        }
        let members: Members = self.members.values().flatten().cloned().collect();
        match problem {
            // An unreadable file is not a fleet without members.
            Some(error) if members.is_empty() && self.listed.is_none() => Err(error),
            problem => {
                self.listed = state;
                Ok(Some((members, problem)))
            }
        }
    }
}

/// The contexts of one kubeconfig, and the first sign that it is incomplete.
fn contexts_of(prefix: &str, files: &[PathBuf]) -> (Members, Option<Error>) {
    let label = label_of(files);
    let broken = |problem: &str| Error::new(Cause::Config, format!("{label}: {problem}"));
    let kubeconfig = match read_files(files) {
        Ok(kubeconfig) => kubeconfig,
        Err(error) => return (Members::new(), Some(error)),
    };
    let member = |name: &str| {
        let connection = single_context(&kubeconfig, name)
            .map(|context| Connection::of_context_in(context, label.clone(), files.to_vec()));
        (
            format!("{prefix}{name}").into(),
            connection.map_err(|problem| broken(&format!("context {name:?}: {problem}"))),
        )
    };
    let members: Members = kubeconfig
        .contexts
        .iter()
        .map(|context| member(&context.name))
        .collect();

    let error = members
        .iter()
        .find_map(|(_, connection)| connection.as_ref().err().cloned());
    let unfinished = members
        .is_empty()
        .then(|| broken("it is empty or defines no context"));
    (members, error.or(unfinished))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn among_merged_files_one_that_is_cut_short_drops_nobody_and_one_that_is_always_empty_is_ignored()
     {
        let folder = tempfile::tempdir().unwrap();
        let files = ["a", "b", "empty"].map(|name| folder.path().join(name));
        let write = |file: usize, contexts: &[&str]| {
            let contexts: Vec<_> = contexts
                .iter()
                .map(|name| format!("{{name: {name}, context: {{cluster: c}}}}"))
                .collect();
            let clusters = "clusters: [{name: c, cluster: {server: 'https://127.0.0.1'}}]";
            std::fs::write(
                &files[file],
                format!("{clusters}\ncontexts: [{}]", contexts.join(", ")),
            )
            .unwrap();
        };
        let sources = vec![(String::new(), files.to_vec())];
        let mut scanner = Scanner::new(move || Ok(sources.clone()));
        let mut listed = || {
            let (members, error) = scanner
                .scan()
                .unwrap()
                .or_else(|| scanner.scan().unwrap())
                .unwrap();
            (
                members
                    .iter()
                    .map(|(name, _)| name.as_str())
                    .collect::<String>(),
                error.is_some(),
            )
        };
        write(0, &["p", "q"]);
        write(1, &["r"]);
        std::fs::write(&files[2], "").unwrap();
        assert_eq!(listed(), ("pqr".into(), false));
        write(0, &["p"]);
        assert_eq!(listed(), ("pr".into(), false));
        write(1, &[]);
        assert_eq!(listed(), ("pr".into(), true));
    }
}
