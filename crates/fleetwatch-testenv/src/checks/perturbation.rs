//! Repeating a scenario under faults, and comparing each result with that of a clean run.

use std::{fmt, panic::Location};

use fleetwatch::Manager;
use serde_json::Value;

use super::{
    end_state::EndState,
    footprint::{Footprint, current_revision},
    report,
    trial::{Trial, Trouble},
};
use crate::{ControlPlane, Error, Result};

type Normaliser<'a> = Box<dyn Fn(&mut Value) + 'a>;

/// Shows that a controller reaches the same end, whatever befalls it on the way.
///
/// The scenario first runs cleanly, and is [audited](crate::audit) at its end. It then runs
///
/// - with missed intermediate states: watches deliver nothing, and each [`Trial::settle`] is a relist;
/// - with a stale view: the events of all kinds arrive late, and then those of each kind alone;
/// - once for each write of the clean run, with a crash that loses that write's reply, and a new manager.
///
/// Each run must leave the objects as the clean run did, and may not create or delete more often. Uids,
/// versions, generations, times, `managedFields`, generated names, Events and Leases are not compared.
///
/// All runs share the control plane and use the same names. After each one, whatever the scenario or
/// the manager wrote is put back as it was. So CRDs and namespaces can be made once, beforehand, and a
/// controller that writes outside a namespace of its own needs a control plane that no other test is using.
///
/// ```no_run
/// # use fleetwatch::{Controller, Manager, PerCluster};
/// # use fleetwatch_testenv::{ControlPlane, Perturbation};
/// # use serde_json::json;
/// # async fn example(cp: &ControlPlane, controller: fn() -> Controller<PerCluster>) {
/// Perturbation::new(cp, |config| Manager::new("test").config(config).add(controller()))
///     .run(async |trial| {
///         trial.kubelet().register_node("a").await;
///         trial.settle().await;
///         trial.patch("/api/v1/nodes/a", json!({"metadata": {"labels": {"gpu": "true"}}})).await;
///         trial.settle_unless_missed().await;
///         trial.delete("/api/v1/nodes/a").await;
///     })
///     .await;
/// # }
/// ```
#[must_use = "a perturbation does nothing unless it is run"]
pub struct Perturbation<'a> {
    /// The home cluster, and then the members with their names.
    planes: Vec<(Option<String>, &'a ControlPlane)>,
    build: Box<dyn Fn(kube::Config) -> Manager + 'a>,
    normalisers: Vec<Normaliser<'a>>,
    max_crashes: usize,
}

impl<'a> Perturbation<'a> {
    /// `build` makes a manager that connects with the given configuration. It is called for each start,
    /// and must make any state of the controller anew, as a new process would.
    pub fn new(plane: &'a ControlPlane, build: impl Fn(kube::Config) -> Manager + 'a) -> Self {
        Self {
            planes: vec![(None, plane)],
            build: Box::new(build),
            normalisers: Vec::new(),
            max_crashes: usize::MAX,
        }
    }

    /// Extends the faults, the comparison and the undoing to another cluster. The manager finds it as usual, through
    /// a provider that lists its [`kubeconfig`](ControlPlane::kubeconfig) or its [`config`](ControlPlane::config).
    pub fn member(mut self, name: &str, plane: &'a ControlPlane) -> Self {
        self.planes.push((Some(name.into()), plane));
        self
    }

    /// Edits each object before it is compared, after the built-in normalisation. Setting it to null
    /// leaves it out.
    pub fn normalise(mut self, edit: impl Fn(&mut Value) + 'a) -> Self {
        self.normalisers.push(Box::new(edit));
        self
    }

    /// Tries at most this many crashes, spread evenly over the writes. Each costs a run of the scenario.
    pub fn max_crashes(self, max_crashes: usize) -> Self {
        Self {
            max_crashes,
            ..self
        }
    }

    /// Runs the scenario, each time with a manager that is at rest at its start and at its end.
    ///
    /// # Panics
    ///
    /// At the first run that fails, naming its fault and the differences. A panic in the scenario, such
    /// as a failed assertion, fails that run.
    #[track_caller]
    pub fn run(self, scenario: impl AsyncFn(&Trial)) -> impl Future<Output = ()> {
        let caller = Location::caller();
        async move {
            self.try_run(scenario)
                .await
                .unwrap_or_else(|error| panic!("{caller}: {error}"))
        }
    }

    /// [`run`](Self::run), returning the failure.
    pub async fn try_run(self, scenario: impl AsyncFn(&Trial)) -> Result<()> {
        let (clean, expected) = self.repeat(Trouble::None, &scenario).await?;
        let troubles = self.troubles_for(&clean);
        drop(clean);
        for trouble in troubles {
            let (trial, states) = self.repeat(trouble, &scenario).await?;
            let mut findings = Vec::new();
            for ((state, expected), cluster) in states.iter().zip(&expected).zip(&trial.clusters) {
                let found = state
                    .differences(expected)
                    .into_iter()
                    .chain(state.extra_churn(expected));
                findings.extend(found.map(|finding| format!("{finding}{}", cluster.place())));
            }
            if !findings.is_empty() {
                let heading = format!("the run {} differs from the clean run", trial.describe());
                return Err(Error::check(report(&heading, &findings)));
            }
        }
        Ok(())
    }

    fn troubles_for(&self, clean: &Trial) -> Vec<Trouble> {
        let mut troubles = vec![Trouble::MissedEvents, Trouble::LateEvents(None)];
        let watched = clean.watched_resources();
        if watched.len() > 1 {
            troubles.extend(
                watched
                    .into_iter()
                    .map(|resource| Trouble::LateEvents(Some(resource))),
            );
        }
        let after_each_write = |cluster| {
            (1..=clean.manager_writes(cluster).len())
                .map(move |writes| Trouble::Crash { cluster, writes })
        };
        let all: Vec<_> = (0..self.planes.len()).flat_map(after_each_write).collect();
        let crashes = all.len().min(self.max_crashes);
        troubles.extend((0..crashes).map(|nth| all[nth * all.len() / crashes].clone()));
        troubles
    }

    async fn repeat(
        &self,
        trouble: Trouble,
        scenario: &impl AsyncFn(&Trial),
    ) -> Result<(Trial, Vec<EndState>)> {
        let mut revisions = Vec::new();
        for (_, plane) in &self.planes {
            revisions.push(current_revision(&plane.rest).await?);
        }
        let trial = Trial::new(&self.planes, trouble)?;
        // Boxed, since a scenario's future can be too large for a test thread's stack.
        let played = Box::pin(trial.play(&self.build, scenario)).await;
        let (mut states, mut undone) = (Vec::new(), Ok(()));
        for (cluster, ((_, plane), revision)) in self.planes.iter().zip(&revisions).enumerate() {
            let footprint =
                Footprint::of(&plane.rest, trial.clusters[cluster].all_writes(), revision).await?;
            let objects = footprint.objects(&plane.rest).await?;
            undone = undone.and(footprint.undo(&plane.rest).await);
            let adjust = |object: &mut Value| {
                for edit in &self.normalisers {
                    edit(object);
                }
            };
            states.push(EndState::new(
                objects,
                footprint.originals(),
                &trial.manager_writes(cluster),
                adjust,
            ));
        }
        played.map_err(|error| {
            Error::check(format!("the run {} failed: {error}", trial.describe()))
        })?;
        undone?;
        Ok((trial, states))
    }
}

impl fmt::Debug for Perturbation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Perturbation")
            .field("planes", &self.planes)
            .finish_non_exhaustive()
    }
}
