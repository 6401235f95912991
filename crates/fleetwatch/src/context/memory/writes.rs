//! What a key remembers of its writes, so that it need not send them again.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::util::room::exact_slice;

/// For a digest that names a write, a digest of its body and of the content that it left.
pub(crate) type Settled = Box<[(u64, u64)]>;

/// The writes of a key's last run, and those of the run under way.
#[derive(Default)]
pub(crate) struct WriteMemory(Mutex<Runs>);

#[derive(Default)]
struct Runs {
    earlier: HashMap<u64, u64>,
    current: HashMap<u64, u64>,
}

impl WriteMemory {
    pub fn after(earlier: Settled) -> Self {
        let (earlier, current) = (earlier.into_iter().collect(), HashMap::default());
        Self(Mutex::new(Runs { earlier, current }))
    }

    /// Whether the last write with this body left exactly this content, so that it need not be sent.
    pub fn is_settled(&self, write: u64, state: u64) -> bool {
        let Runs { earlier, current } = &mut *self.0.lock();
        let same = current.get(&write).or(earlier.get(&write)) == Some(&state);
        if same {
            current.insert(write, state);
        }
        same
    }

    pub fn settle(&self, write: u64, state: u64) {
        self.0.lock().current.insert(write, state);
    }

    /// Whether an earlier run settled this write, in whatever state.
    pub fn remembered(&self, write: u64) -> bool {
        self.0.lock().earlier.contains_key(&write)
    }

    /// Whether this run or an earlier one did.
    pub fn remembers(&self, write: u64) -> bool {
        let runs = self.0.lock();
        runs.earlier.contains_key(&write) || runs.current.contains_key(&write)
    }

    /// An audit zeroes what the key remembers, so that the server judges each write.
    pub fn is_audited(&self, write: u64) -> bool {
        self.0.lock().earlier.get(&write) == Some(&0)
    }

    pub fn forget(&self, write: u64) {
        let mut runs = self.0.lock();
        runs.earlier.remove(&write);
        runs.current.remove(&write);
    }

    /// What the next run starts from. A run that failed may not have come to all of its writes.
    pub fn finish(&self, succeeded: bool) -> Settled {
        let Runs {
            earlier,
            mut current,
        } = std::mem::take(&mut *self.0.lock());
        for (write, state) in earlier.into_iter().filter(|_| !succeeded) {
            current.entry(write).or_insert(state);
        }
        exact_slice(current.into_iter())
    }
}
