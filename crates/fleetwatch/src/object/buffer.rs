//! Buffers that are needed for a moment, kept by each thread for the next time.
//!
//! Freed among the records, they would leave holes that small records nibble at until no buffer fits, and
//! the heap would grow for as long as objects change.

use std::{
    cell::RefCell,
    ops::{Deref, DerefMut},
};

const MAX_KEPT: usize = 4;
const MAX_KEPT_SIZE: usize = 64 << 10;

thread_local! {
    static KEPT: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// The default is a buffer that has no room yet.
#[derive(Default)]
pub(crate) struct PooledBuffer(Vec<u8>);

impl PooledBuffer {
    /// An empty buffer, likely with room.
    pub fn take() -> Self {
        Self(
            KEPT.try_with(|kept| kept.borrow_mut().pop())
                .ok()
                .flatten()
                .unwrap_or_default(),
        )
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if (1..=MAX_KEPT_SIZE).contains(&self.0.capacity()) {
            self.0.clear();
            // A thread that is ending keeps nothing.
            let _ = KEPT.try_with(|kept| {
                let mut kept = kept.borrow_mut();
                if kept.len() < MAX_KEPT {
                    kept.push(std::mem::take(&mut self.0));
                }
            });
        }
    }
}

impl Deref for PooledBuffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for PooledBuffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}
