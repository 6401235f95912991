//! Finding and reading the configuration of a connection, as kubectl does.

mod context;
mod format;

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use kube::{Config, config::Kubeconfig};

pub(crate) use self::{
    context::{EXEC_EXTENSION, MAX_SERVER, from_parts, into_parts, settings_of, single_context},
    format::{drop_empty_cluster_fields, drop_empty_user_fields, parse},
};
use super::proxy;
use crate::{Cause, Error, Result};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A configuration, and what is known of where it came from.
#[derive(Clone)]
pub(crate) struct Settings {
    pub config: Config,
    /// It came from a Secret, so no error may quote it (G9).
    pub is_secret: bool,
    /// The kubeconfigs that it was read from.
    pub files: Vec<PathBuf>,
    /// The context of those that was chosen.
    pub context: Option<String>,
    /// It takes the requests, in place of the server that `config` names.
    pub service: Option<super::ApiService>,
}

impl From<Config> for Settings {
    fn from(mut config: Config) -> Self {
        drop_empty_user_fields(&mut config.auth_info);
        config.tls_server_name.take_if(|name| name.is_empty());
        if config.default_namespace.is_empty() {
            config.default_namespace = "default".into();
        }
        Self {
            config,
            is_secret: false,
            files: Vec::new(),
            context: None,
            service: None,
        }
    }
}

/// Where a client's configuration comes from.
#[derive(Clone)]
pub(crate) enum ConfigSource {
    Given(Box<Settings>),
    /// The named file, else those in `KUBECONFIG`, else the pod's service account, else `~/.kube/config`.
    Found {
        file: Option<PathBuf>,
        context: Option<String>,
    },
}

impl ConfigSource {
    /// Whether it is the service account of the pod that this process runs in.
    pub fn is_of_pod(&self) -> bool {
        matches!(
            self,
            Self::Found {
                file: None,
                context: None
            }
        ) && listed_files().is_empty()
            && variable("KUBERNETES_SERVICE_HOST").is_some()
    }

    /// Blocks. `earlier` is the context that was in use, which stays so for as long as it exists: a later
    /// `kubectl config use-context` must not change whom a running process acts as.
    pub(super) fn load(&self, earlier: Option<&str>) -> Result<Settings> {
        let (file, context) = match self {
            Self::Given(settings) => return Ok((**settings).clone()),
            Self::Found { file, context } => (file.as_deref(), context.as_deref()),
        };
        let in_pod = variable("KUBERNETES_SERVICE_HOST").is_some();
        if self.is_of_pod() {
            let mut config = Config::incluster().map_err(|error| {
                Error::caused_by(Cause::Config, "cannot use the pod's service account", error)
            })?;
            config.proxy_url =
                proxy::from_environment(&config.cluster_url).map_err(Error::config)?;
            return Ok(config.into());
        }
        let files = kubeconfig_files(file)?;
        let fail =
            |problem: String| Error::new(Cause::Config, format!("{}: {problem}", label_of(&files)));
        let kubeconfig = read_files(&files)?;
        let earlier =
            earlier.filter(|name| kubeconfig.contexts.iter().any(|named| named.name == *name));
        let mut chosen = choose(&kubeconfig, earlier.or(context)).map_err(fail)?;
        let named = earlier.or(context).filter(|name| !name.is_empty());
        let context = named.map(String::from).or(kubeconfig.current_context);
        if in_pod {
            default_to_pod_namespace(
                &mut chosen,
                variable("POD_NAMESPACE"),
                Path::new(SERVICE_ACCOUNT),
            );
        }
        let settings = settings_of(chosen, false).map_err(fail)?;
        Ok(Settings {
            files,
            context,
            ..settings
        })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// One context, or the current one.
fn choose(kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<Kubeconfig, String> {
    let names = || {
        kubeconfig
            .contexts
            .iter()
            .map(|named| named.name.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    };
    if kubeconfig.contexts.is_empty() {
        return Err("it defines no context".into());
    }
    let name = context
        .filter(|name| !name.is_empty())
        .or(kubeconfig.current_context.as_deref());
    let name =
        name.ok_or_else(|| format!("it has no current-context; choose one of: {}", names()))?;
    if kubeconfig.contexts.iter().all(|named| named.name != name) {
        return Err(format!(
            "it has no context {name:?}; choose one of: {}",
            names()
        ));
    }
    single_context(kubeconfig, name).map_err(|problem| format!("context {name:?}: {problem}"))
}

/// As in client-go, so that an operator which replaces one in Go finds the same Lease.
fn default_to_pod_namespace(
    single: &mut Kubeconfig,
    from_variable: Option<String>,
    account: &Path,
) {
    if !account.join("token").is_file() {
        return;
    }
    let from_file = std::fs::read_to_string(account.join("namespace")).unwrap_or_default();
    let namespace = from_variable.unwrap_or_else(|| from_file.trim().to_owned());
    for context in single
        .contexts
        .iter_mut()
        .flat_map(|named| &mut named.context)
    {
        context.namespace.get_or_insert_with(|| namespace.clone());
    }
}

fn listed_files() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    std::env::split_paths(&listed)
        .filter(|path| !path.as_os_str().is_empty())
        .collect()
}

/// The files that kubectl would read. Like it, this passes over missing ones in `KUBECONFIG`.
pub(crate) fn kubeconfig_files(named: Option<&Path>) -> Result<Vec<PathBuf>> {
    if let Some(file) = named {
        return Ok(vec![file.to_owned()]);
    }
    let mut files = listed_files();
    let problem = if files.is_empty() {
        files.extend(std::env::home_dir().map(|home| home.join(".kube").join("config")));
        "no kubeconfig found: none is named, KUBECONFIG is not set and ~/.kube/config does not exist"
            .to_owned()
    } else {
        format!("no kubeconfig found: KUBECONFIG lists {files:?}, and none of them exists")
    };
    files.retain(|file| file.exists());
    if files.is_empty() {
        Err(Error::new(Cause::Config, problem))
    } else {
        Ok(files)
    }
}

/// Names these files in an error.
pub(crate) fn label_of(files: &[PathBuf]) -> String {
    let names: Vec<_> = files
        .iter()
        .map(|file| file.display().to_string())
        .collect();
    format!("kubeconfig {}", names.join(", "))
}

/// Reads and merges files. The first to define a name wins.
pub(crate) fn read_files(files: &[PathBuf]) -> Result<Kubeconfig> {
    let mut whole = Kubeconfig::default();
    for file in files {
        let fail = |problem| {
            Error::new(
                Cause::Config,
                format!("kubeconfig {}: {problem}", file.display()),
            )
        };
        let bytes =
            std::fs::read(file).map_err(|error| fail(format!("cannot read it: {error}")))?;
        let mut next = parse(&bytes).map_err(fail)?;
        // A bare file name does not give a folder.
        let absolute = std::path::absolute(file).unwrap_or_else(|_| file.clone());
        resolve_paths(&mut next, absolute.parent().unwrap_or(&absolute));
        format::append(&mut whole, next);
    }
    Ok(whole)
}

/// Paths inside a file are relative to its folder.
fn resolve_paths(kubeconfig: &mut Kubeconfig, folder: &Path) {
    let mut paths = Vec::new();
    for cluster in kubeconfig
        .clusters
        .iter_mut()
        .flat_map(|named| &mut named.cluster)
    {
        paths.extend(&mut cluster.certificate_authority);
    }
    for user in kubeconfig
        .auth_infos
        .iter_mut()
        .flat_map(|named| &mut named.auth_info)
    {
        paths.extend(
            [
                &mut user.client_certificate,
                &mut user.client_key,
                &mut user.token_file,
            ]
            .into_iter()
            .flatten(),
        );
        // A bare command is looked for on the PATH.
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
        paths.extend(command.filter(|command| command.contains(MAIN_SEPARATOR)));
    }
    for path in paths {
        *path = folder.join(&path).to_string_lossy().into_owned();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_pod_a_context_without_a_namespace_gets_the_pods() {
        let account = tempfile::tempdir().unwrap();
        let namespace = |written: &str, from_variable: Option<&str>| {
            let text = format!(
                "{{clusters: [{{name: c, cluster: {{}}}}], contexts: [{{name: x, context: {{cluster: c, namespace: '{written}'}}}}]}}"
            );
            let mut single = choose(&parse(text.as_bytes()).unwrap(), Some("x")).unwrap();
            default_to_pod_namespace(&mut single, from_variable.map(String::from), account.path());
            into_parts(single).2
        };
        std::fs::write(account.path().join("namespace"), "shop\n").unwrap();
        assert_eq!(namespace("", None), None);
        std::fs::write(account.path().join("token"), "token").unwrap();
        assert_eq!(namespace("", None).unwrap(), "shop");
        assert_eq!(namespace("", Some("web")).unwrap(), "web");
        assert_eq!(namespace("default", Some("web")).unwrap(), "default");
    }
}
