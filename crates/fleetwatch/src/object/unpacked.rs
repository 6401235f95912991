//! The few objects that a thread has last compressed or decompressed. Planning one write asks an object several questions.
//!
//! Only what has a dictionary comes here, and so no Secret does.

use std::{
    any::Any,
    cell::RefCell,
    sync::{Arc, Weak},
};

const KEPT: usize = 8;
const MAX_LEN: usize = 16 << 10;

#[derive(Default)]
struct Unpacked {
    /// It keeps its address from being given to another dictionary.
    dictionary: Option<Weak<dyn Any>>,
    packed: Vec<u8>,
    json: Vec<u8>,
}

thread_local! {
    /// The latest first.
    static RECENT: RefCell<[Unpacked; KEPT]> = RefCell::default();
}

/// Fills an empty buffer, and calls `decompress` for that only if it has to.
pub(super) fn recall_or(
    dictionary: &Arc<impl Any>,
    packed: &[u8],
    json: &mut Vec<u8>,
    decompress: impl FnOnce(&mut Vec<u8>),
) {
    RECENT.with_borrow_mut(|recent| {
        let is_it = |it: &Unpacked| {
            (it.dictionary.as_ref())
                .is_some_and(|it| std::ptr::addr_eq(it.as_ptr(), Arc::as_ptr(dictionary)))
                && it.packed == packed
        };
        if let Some(known) = recent.iter().find(|it| is_it(it)) {
            return json.extend_from_slice(&known.json);
        }
        decompress(json);
        push(recent, dictionary, packed, json);
    });
}

/// For an object that has just been compressed, since it is often indexed next.
pub(super) fn note(dictionary: &Arc<impl Any>, packed: &[u8], json: &[u8]) {
    RECENT.with_borrow_mut(|recent| push(recent, dictionary, packed, json));
}

fn push(recent: &mut [Unpacked], dictionary: &Arc<impl Any>, packed: &[u8], json: &[u8]) {
    if json.len() <= MAX_LEN {
        recent.rotate_right(1);
        let latest = &mut recent[0];
        latest.dictionary = Some(Arc::downgrade(dictionary) as _);
        packed.clone_into(&mut latest.packed);
        json.clone_into(&mut latest.json);
    }
}
