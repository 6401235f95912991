//! Derived values: functions of tracked reads, each computed once for all the keys that read it.
//!
//! A value has a task, which runs the function again whenever what it read changes, and wakes the readers if the
//! result differs. The task ends with the last reader.

mod value;

use std::{
    any::{Any, TypeId, type_name},
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use smallvec::SmallVec;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use self::value::{Computed, Source, Value};
use super::{
    key_handle::KeyHandle,
    reader::{RETRY_UNWATCHED, Reader},
    rerun::{Reruns, contained},
    run::{Derivation, KeyMemory, Run},
    run_context::RunContext,
    runtime::{DerivedId, Runtime},
};
use crate::{
    Cause, Cluster, Error, Key, Result,
    cache::{DependencySummary, Role, Selection, WriterId, without_modules},
    lease::Term,
    scheduler::{
        hot_loop::WakeCauses,
        tracker::{Dependency, DerivedSubscription, DerivedValue},
    },
    types::{error::is_terminal, tuning::MAX_WAIT},
    util::digest::digest,
};

const TIMEOUT: Duration = Duration::from_secs(300);

pub(super) type Function<A, T> =
    Box<dyn Fn(RunContext, A) -> BoxFuture<'static, Result<T>> + Send + Sync>;

/// Keeps a value up to date for as long as it exists.
struct Running {
    value: Arc<Value>,
    argument: Box<dyn Any + Send + Sync>,
    runtime: Weak<Runtime>,
    id: DerivedId,
    _stop: DropGuard,
}

/// Reads the value of the function `F`, for this argument, in this context's cluster.
pub(super) async fn read<F: 'static, A, T>(
    run_cx: RunContext,
    argument: A,
    function: Function<A, T>,
) -> Result<Arc<T>>
where
    A: Clone + Eq + Hash + Send + Sync + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    const {
        assert!(
            size_of::<F>() == 0,
            "a derived value's function must capture nothing and be no fn pointer; pass an argument with `derived_with`"
        );
    }
    // Inside another, it is a plain call. So no value ever waits for a value, and none can wait for itself.
    if run_cx.run.is_derivation() {
        return function(run_cx, argument).await.map(Arc::new);
    }
    run_cx
        .run
        .with_state(|run_state| run_state.seen.derived_value = true);
    let running = find_or_start::<F, A, T>(&run_cx, argument, function);
    running.value.catch_up(run_cx.run.term.began());
    let result = wait(&run_cx, running).await?;
    result
        .downcast()
        .map_err(|_| Error::other("a derived value has another type"))
}

fn find_or_start<F: 'static, A, T>(
    run_cx: &RunContext,
    argument: A,
    function: Function<A, T>,
) -> Arc<Running>
where
    A: Clone + Eq + Hash + Send + Sync + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    let (runtime, cluster) = (&run_cx.run.runtime, &run_cx.cluster);
    let id = (cluster.client().id, TypeId::of::<F>(), digest(&argument));
    // Declared before the lock, which the last reference takes when it is dropped.
    let candidates: SmallVec<[Arc<Running>; 1]>;
    let mut table = runtime.derived.lock();
    let known = table.entry(id).or_default();
    candidates = known
        .iter()
        .filter_map(|it| it.upgrade()?.downcast().ok())
        .collect();
    if let Some(running) = candidates
        .iter()
        .find(|it| it.argument.downcast_ref() == Some(&argument))
    {
        return running.clone();
    }
    let (value, tasks) = (
        Value::new(without_modules(type_name::<F>()), run_cx.run.term.began()),
        cluster.cache().tasks(),
    );
    let running = Arc::new(Running {
        value: value.clone(),
        argument: Box::new(argument.clone()),
        runtime: Arc::downgrade(runtime),
        id,
        _stop: tasks.stop_on_drop(),
    });
    known.push(Arc::downgrade(&running) as _);
    drop(table);
    tasks.spawn(keep_computed(
        Closing(value),
        runtime.clone(),
        cluster.clone(),
        move |run_cx| function(run_cx, argument.clone()),
    ));
    running
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.upgrade() else {
            return;
        };
        let mut table = runtime.derived.lock();
        let Some(known) = table.get_mut(&self.id) else {
            return;
        };
        known.retain(|it| it.strong_count() > 0);
        if known.is_empty() {
            table.swap_remove(&self.id);
            let room = table.len() * 4;
            table.shrink_to(room);
        }
    }
}

fn all_values(runtime: &Runtime) -> Vec<Arc<Running>> {
    let table = runtime.derived.lock();
    let all = table.values().flatten();
    all.filter_map(|it| it.upgrade()?.downcast().ok()).collect()
}

/// The name of a value whose result is not yet that of what it reads, or is a failure that waits for a retry.
pub(crate) fn find_outdated(runtime: &Runtime) -> Option<Arc<str>> {
    let outdated = all_values(runtime)
        .into_iter()
        .find(|it| it.value.is_outdated() || it.value.awaits_retry());
    outdated.map(|it| it.value.name.clone())
}

pub(crate) fn recompute_all(runtime: &Runtime) {
    for running in all_values(runtime) {
        running.value.invalidate();
    }
}

/// Waits for a result that reflects every change so far, and the reader's own writes.
async fn wait(run_cx: &RunContext, running: Arc<Running>) -> Result<Arc<dyn Any + Send + Sync>> {
    let (run, value) = (&*run_cx.run, running.value.clone());
    let mut reading = Reading {
        run,
        running: Some(running),
    };
    let mut awaited = value.sources();
    loop {
        for Source {
            cluster,
            kind,
            held,
            ..
        } in awaited.iter()
        {
            Reader {
                run,
                cluster,
                max_wait: run_cx.max_wait,
            }
            .await_own_writes(kind, held)
            .await?;
        }
        let (changes, _) = value.changes();
        if !value.reflects(changes) {
            let computed = timeout(run_cx.max_wait.unwrap_or(MAX_WAIT), value.computed(changes));
            run.parked(computed).await.map_err(|_| {
                let problem = format!("{} has not been computed yet", value.name);
                Error::new(Cause::NotSynced, problem).in_cluster(run_cx.cluster.name())
            })?;
        }
        // The function may now read what it did not before, and the reader may have written that too.
        match value.read(&run.handle, &awaited) {
            Ok(result) => {
                reading.finish();
                return result;
            }
            Err(sources) => awaited = sources,
        }
    }
}

/// A read under way. It becomes one of the run's dependencies, even if it fails or is cancelled.
struct Reading<'a> {
    run: &'a Run,
    running: Option<Arc<Running>>,
}

impl Reading<'_> {
    /// The value has the key among its readers by now.
    fn finish(&mut self) {
        if let Some(running) = self.running.take() {
            let subscription = DerivedSubscription {
                value: running,
                reader: self.run.handle.id,
            };
            let _repeat = self
                .run
                .with_state(|it| it.dependencies.add_derived(subscription));
        }
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        if let Some(running) = &self.running {
            running.value.add_reader(&self.run.handle);
            self.finish();
            // The run has seen no result, so one that is unchanged is news to it too.
            self.run.requeue_after(RETRY_UNWATCHED);
        }
    }
}

impl DerivedValue for Running {
    fn name(&self) -> &str {
        &self.value.name
    }

    fn reads(&self, most: usize) -> Vec<DependencySummary> {
        self.value.reads(most)
    }

    fn remove_reader(&self, reader: WriterId) {
        self.value.remove_reader(reader);
    }
}

/// Fails the reads of a value whose task has ended with its cluster, and frees what it depended on.
struct Closing(Arc<Value>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

async fn keep_computed<T: PartialEq + Send + Sync + 'static>(
    value: Closing,
    runtime: Arc<Runtime>,
    cluster: Cluster,
    function: impl Fn(RunContext) -> BoxFuture<'static, Result<T>>,
) {
    let (value, key) = (
        &value.0,
        Key {
            cluster: cluster.name().clone(),
            object: None,
        },
    );
    let handle = KeyHandle::new(&runtime, &value.name, key, value.clone());
    let mut reruns = Reruns::new(&runtime);
    loop {
        // The wakes come last. Only a first pending wake is counted, so one that stayed would hide all later ones.
        let (changes, since) = value.changes();
        let cause = handle.take_wakes().into_iter().next();
        let run = Run::new(
            runtime.clone(),
            value.name.clone(),
            None,
            handle.clone(),
            KeyMemory::default(),
            WakeCauses::default(),
            Term::Absent,
        );
        let derivation = run.derivation.get_or_init(|| {
            Box::new(Derivation {
                since,
                sources: Default::default(),
                misuse: Default::default(),
            })
        });
        let run_cx = RunContext::new(run.clone(), cluster.clone());
        let earlier = value.result();
        let work = async {
            let new = function(run_cx).await?;
            let same = earlier
                .and_then(Result::ok)
                .filter(|old| old.downcast_ref() == Some(&new));
            Ok(same.unwrap_or_else(|| Arc::new(new)))
        };
        let result = contained(TIMEOUT, work)
            .await
            .unwrap_or_else(|(_, problem)| Err(Error::other(format!("{}: {problem}", value.name))));
        let result = derivation.misuse.get().cloned().map_or(result, Err);
        let (run_state, pause) = reruns.end(&run, result.is_ok());
        // A failed read has its own watch for the end of its cause.
        let is_blocked = |it: Dependency| matches!(it, Dependency::Objects(it) if it.summary().role == Role::Recovery);
        let awaits_retry = result.as_ref().is_err_and(|error| {
            !is_terminal(error) && !run_state.dependencies.iter().any(is_blocked)
        });
        let sources = std::mem::take(&mut *derivation.sources.lock())
            .into_iter()
            .map(|((_, kind, scope), cluster)| {
                let selection = Selection {
                    scope: scope.clone(),
                    ..Selection::default()
                };
                let held = cluster.cache().kind(&kind).hold_as(Role::Wait, selection);
                Source {
                    cluster,
                    kind,
                    scope,
                    held,
                }
            });
        value.publish(
            Computed {
                result,
                changes,
                awaits_retry,
                sources: sources.collect(),
                dependencies: run_state.dependencies,
            },
            cause,
        );
        if timeout(pause, value.outdated()).await.is_err() {
            value.invalidate();
        }
        // Under steady change, nothing above would ever have to wait.
        tokio::task::yield_now().await;
    }
}
