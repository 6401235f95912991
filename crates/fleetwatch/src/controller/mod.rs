//! Controllers: what a key depends on, when it runs, and what a run can do.

mod across;
mod builder;
mod cleanup;
mod conditions;
mod context;
mod dispatcher;
mod doubts;
mod events;
mod execute;
mod fan_out;
mod follow;
mod hot_loop;
mod inbox;
mod installation;
mod key;
mod key_state;
mod lane;
mod link;
mod live_keys;
pub(crate) mod names;
mod plan;
pub(crate) mod queue;
mod read;
mod record;
mod registry;
mod run;
mod scene;
mod seating;
mod source;
mod tally;
mod trace;
pub(crate) mod tracker;
mod watch;
mod write;

pub use self::{
    builder::{Cleanup, Controller, PerCluster, PerMember, PerObject},
    conditions::Conditions,
    context::Context,
    events::Event,
    fan_out::{Report, ReportState},
    key::Key,
    read::{Get, List},
    record::{ControllerStatus, FailingKey, Reason, RunRecord, Wait, WriteRecord},
    source::{Source, Triggers},
    watch::Watch,
    write::{Apply, Create, Delete, Edit, PatchSet, Propagation, Receipt, Set, SetReceipt},
};
pub(crate) use self::{
    dispatcher::{ControllerHandle, census::Census},
    follow::follow,
    installation::{Installation, RunObserver},
    plan::Plan,
    registry::{Controllers, check_compatible},
    scene::{KeyScene, Scene},
    trace::{Dependency, Trace, Transition},
};
