//! Decides whether a call may go ahead.

mod access;
mod caller;

pub(crate) use self::{access::Access, caller::Caller};
