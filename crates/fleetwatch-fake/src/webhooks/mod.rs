//! Calling admission and conversion webhooks, which are functions here.

mod admission;
mod conversion;

pub use self::admission::WebhookReply;
pub(crate) use self::{
    admission::{Asking, Caller, Configuration, Round},
    conversion::{Converters, conversion_failure},
};
