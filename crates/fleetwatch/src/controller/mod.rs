//! Declaring a controller, and running it.
//!
//! [`Controller`] builds a [`ControllerSpec`](spec::ControllerSpec). A [`dispatcher`] task feeds the changes to the controller's own
//! objects and the wakes of its keys to a scheduler, and spawns the runs that this asks for. [`execute`] is one run.

pub(crate) mod builder;
pub(crate) mod cleanup;
pub(crate) mod cluster_state;
pub(crate) mod dispatcher;
pub(crate) mod execute;
pub(crate) mod inbox;
pub(crate) mod key_data;
mod needs;
pub(crate) mod ownership;
pub(crate) mod primary;
pub(crate) mod registry;
pub(crate) mod source;
pub(crate) mod spec;
pub(crate) mod trace;
pub(crate) mod view;
pub(crate) mod watch;

pub use self::{
    builder::{Controller, PerCluster, PerObject},
    source::{Source, Triggers},
    watch::Watch,
};
