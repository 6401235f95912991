//! What a key remembers of its writes, so that it need not send them again.

use foldhash::HashMap;
use parking_lot::Mutex;

/// For a digest that names a write, a digest of its body and of the content that it left. It is sorted.
pub(crate) type Settled = Box<[(u64, u64)]>;

/// The writes of a key's last run, and those of the run under way.
#[derive(Default)]
pub(crate) struct WriteMemory(Mutex<Runs>);

#[derive(Default)]
struct Runs {
    earlier: Settled,
    current: HashMap<u64, u64>,
}

fn find(settled: &Settled, write: u64) -> Option<&u64> {
    let position = settled.binary_search_by_key(&write, |(write, _)| *write);
    Some(&settled[position.ok()?].1)
}

impl WriteMemory {
    pub fn after(earlier: Settled) -> Self {
        let current = HashMap::default();
        Self(Mutex::new(Runs { earlier, current }))
    }

    /// Whether the last write with this body left exactly this content, so that it need not be sent.
    pub fn is_settled(&self, write: u64, state: u64) -> bool {
        let Runs { earlier, current } = &mut *self.0.lock();
        let same = current.get(&write).or(find(earlier, write)) == Some(&state);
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
        find(&self.0.lock().earlier, write).is_some()
    }

    /// Whether this run or an earlier one did.
    pub fn remembers(&self, write: u64) -> bool {
        let runs = self.0.lock();
        find(&runs.earlier, write).is_some() || runs.current.contains_key(&write)
    }

    /// An audit zeroes what the key remembers, so that the server judges each write.
    pub fn is_audited(&self, write: u64) -> bool {
        find(&self.0.lock().earlier, write) == Some(&0)
    }

    pub fn forget(&self, write: u64) {
        let mut runs = self.0.lock();
        runs.earlier = runs
            .earlier
            .iter()
            .copied()
            .filter(|(other, _)| *other != write)
            .collect();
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
        let mut settled = Vec::with_capacity(current.len());
        settled.extend(current);
        settled.sort_unstable();
        settled.into()
    }
}
