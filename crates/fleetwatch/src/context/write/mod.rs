//! Writes. Each verb has a builder here, which reads the live object and hands a [`plan`] to the [`Executor`].

mod apply;
mod builder_methods;
mod create;
mod delete;
mod edit;
mod executor;
pub(crate) mod finalizers;
pub(crate) mod inventory;
mod migrate;
mod object_write;
pub(crate) mod owner_versions;
mod patch_set;
pub(crate) mod plan;
mod receipt;
mod remove_all;
mod serialize;
mod set;
pub(crate) mod status;
mod steps;
pub(crate) mod subresources;
mod unused_steps;

pub use self::{
    apply::Apply,
    create::Create,
    delete::Delete,
    edit::Edit,
    migrate::Migrate,
    patch_set::PatchSet,
    plan::delete::Propagation,
    receipt::{Receipt, SetReceipt},
    set::Set,
};
pub(crate) use self::{
    edit::Change, executor::Executor, remove_all::remove_all, serialize::to_json,
    unused_steps::give_up_unused_steps,
};
