//! The authority that the replicas share, and the certificate that each makes for itself.

mod authority;
mod rotation;
mod secret;

pub(super) use self::{
    rotation::{Authorities, Progress},
    secret::{Keeper, read_secret},
};
