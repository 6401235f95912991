//! The answer of a clean-up hook.

/// How far a clean-up hook got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cleanup {
    /// The finalizer can go.
    Done,
    /// The finalizer stays. The hook runs again when something that it read changes, or its timer expires.
    Pending,
}
