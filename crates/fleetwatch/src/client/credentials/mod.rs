//! The credentials of one cluster, kept current. One load runs at a time, and all callers share it.

mod issued;
mod login;
mod oidc;
mod plugin;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::login::Login;
use super::{environment::Environment, kubeconfig::ConfigSource};
use crate::{Cause, Error, Result, Tuning};

/// The least time between two reloads.
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// What a reload replaces, besides credentials whose time is up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reload {
    /// The files that the kubeconfig names.
    NamedFiles,
    /// The kubeconfig too.
    Files,
    /// A plugin's certificate too.
    Certificate,
    /// A plugin's token too.
    Everything,
}

pub(super) struct Credentials {
    source: Arc<ConfigSource>,
    tuning: Arc<Tuning>,
    pub env: Arc<Environment>,
    state: watch::Sender<State>,
    /// A task, so that a caller with a short deadline does not end a slow plugin for everyone.
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

struct State {
    login: Arc<Login>,
    is_loading: bool,
    /// When the last reload ended, and why it failed if it did.
    reloaded: Option<Instant>,
    failure: Option<Error>,
}

impl Credentials {
    pub async fn load(
        source: ConfigSource,
        tuning: Arc<Tuning>,
        env: Arc<Environment>,
    ) -> Result<Arc<Self>> {
        let source = Arc::new(source);
        let login = load(source.clone(), None, &tuning, &env).await?;
        let state = watch::Sender::new(State {
            login,
            is_loading: false,
            reloaded: None,
            failure: None,
        });
        Ok(Arc::new(Self {
            source,
            tuning,
            env,
            state,
            task: Mutex::default(),
        }))
    }

    /// What was loaded last, even if it has expired.
    pub fn latest(&self) -> Arc<Login> {
        self.state.borrow().login.clone()
    }

    /// Waits only if the credentials have expired. Just before that, they are replaced in the background.
    pub async fn current(&self) -> Result<Arc<Login>> {
        let (login, now) = (self.latest(), Instant::now());
        if login.renew_at.is_none_or(|at| now < at) {
            return Ok(login);
        }
        // kubectl may have used up the refresh token, and saved the next one.
        let has_provider = login.settings.config.auth_info.auth_provider.is_some();
        let reload = if has_provider {
            Reload::Files
        } else {
            Reload::NamedFiles
        };
        if !login.has_expired(now) {
            self.begin_reload(&login, reload);
            return Ok(login);
        }
        match self.reload(&login, reload).await {
            Ok(fresh) => Ok(fresh.unwrap_or(login)),
            Err(error) => Err(Error::caused_by(
                Cause::Unauthorized,
                "the credentials have expired",
                error,
            )),
        }
    }

    /// Returns credentials that are newer than `suspect`, or none if those have only just been loaded.
    pub async fn reload(&self, suspect: &Arc<Login>, reload: Reload) -> Result<Option<Arc<Login>>> {
        self.begin_reload(suspect, reload);
        let is_newer = |state: &State| !Arc::ptr_eq(&state.login, suspect);
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| is_newer(state) || !state.is_loading)
            .await;
        let state = self.state.borrow();
        if is_newer(&state) {
            return Ok(Some(state.login.clone()));
        }
        state.failure.clone().map_or(Ok(None), Err)
    }

    /// Does nothing if `suspect` has been replaced, or if a reload is under way or has just ended.
    pub fn begin_reload(&self, suspect: &Arc<Login>, reload: Reload) {
        let is_due = self.state.send_if_modified(|state| {
            let is_recent = state
                .reloaded
                .is_some_and(|at| at.elapsed() < RELOAD_INTERVAL);
            let is_due = Arc::ptr_eq(&state.login, suspect) && !state.is_loading && !is_recent;
            state.is_loading |= is_due;
            is_due
        });
        if !is_due {
            return;
        }
        let (source, tuning, earlier) = (self.source.clone(), self.tuning.clone(), suspect.clone());
        let (env, loading) = (self.env.clone(), Loading(self.state.clone()));
        let task = tokio::spawn(async move {
            loading.finish(load(source, Some((earlier, reload)), &tuning, &env).await)
        });
        *self.task.lock() = Some(AbortOnDropHandle::new(task));
    }
}

/// Releases the waiters when it is dropped, even if the task's runtime ends first.
struct Loading(watch::Sender<State>);

impl Loading {
    fn finish(self, outcome: Result<Arc<Login>>) {
        self.0.send_modify(|state| match outcome {
            Ok(login) => (state.login, state.failure) = (login, None),
            Err(error) => state.failure = Some(error),
        });
    }
}

impl Drop for Loading {
    fn drop(&mut self) {
        self.0.send_modify(|state| {
            (state.is_loading, state.reloaded) = (false, Some(Instant::now()))
        });
    }
}

async fn load(
    source: Arc<ConfigSource>,
    earlier: Option<(Arc<Login>, Reload)>,
    tuning: &Tuning,
    env: &Environment,
) -> Result<Arc<Login>> {
    let deadline = tuning.request_timeout;
    match timeout(
        deadline,
        Box::pin(Login::load(source, earlier, tuning, env)),
    )
    .await
    {
        Ok(login) => login.map(Arc::new),
        Err(_) => Err(Error::new(
            Cause::Config,
            format!("the credentials did not load within {deadline:?}"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_file_is_read_again_each_minute_and_its_loss_keeps_the_last_token() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "first\n").unwrap();
        let mut config = kube::Config::new(http::Uri::from_static("http://127.0.0.1"));
        config.auth_info.token_file = Some(file.path().display().to_string());
        let source = ConfigSource::Given(Box::new(config.into()));
        let credentials = Credentials::load(source, Arc::default(), Arc::default())
            .await
            .unwrap();
        let header_after = async |seconds| {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            credentials.current().await.unwrap();
            credentials
                .state
                .subscribe()
                .wait_for(|state| !state.is_loading)
                .await
                .unwrap();
            credentials.current().await.unwrap().headers[0]
                .1
                .to_str()
                .unwrap()
                .to_owned()
        };
        std::fs::write(&file, "second\n").unwrap();
        assert_eq!(header_after(59).await, "Bearer first");
        assert_eq!(header_after(1).await, "Bearer second");
        drop(file);
        assert_eq!(header_after(60).await, "Bearer second");
    }
}
