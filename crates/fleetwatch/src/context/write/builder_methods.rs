//! The methods that several builders have in common.

/// The builder methods for `ownership`.
macro_rules! ownership_methods {
    () => {
        /// Makes this object the controlling owner, in place of the one that the run is for. An owner
        /// reference is set only within one cluster, and one namespace if the owner has one.
        pub fn owner<V>(self, owner: &crate::Object<V>) -> Self {
            Self {
                ownership: super::plan::desired::Ownership::Object(owner.record.clone()),
                ..self
            }
        }

        /// Sets no owner reference, and not the label by which [`List::owned`](crate::List::owned) finds it.
        pub fn unowned(self) -> Self {
            Self {
                ownership: super::plan::desired::Ownership::Nobody,
                ..self
            }
        }
    };
}
pub(super) use ownership_methods;

/// The builder methods that an apply and a set have in common.
macro_rules! apply_methods {
    () => {
        /// Takes an object that exists and that this key did not make, such as one that a user made by hand.
        /// It is then overwritten, and deleted like any other of the key's. One that another owner controls,
        /// or that another key of this process keeps, is still refused.
        pub fn adopt(mut self) -> Self {
            self.options.adopt = true;
            self
        }

        /// Deletes the object and creates it anew if the server refuses to change an immutable field. **All that
        /// the body does not have is lost**, and with it the dependents unless they are orphaned.
        ///
        /// Nothing is deleted unless a dry run shows that the new object is valid. While the old one is
        /// [terminating](crate::Receipt::is_terminating), the key waits to be run again.
        pub fn replace_if_immutable(mut self, propagation: crate::Propagation) -> Self {
            self.options.replace = Some(propagation);
            self
        }
    };
}
pub(super) use apply_methods;
