//! Thins out the log of a failure that comes with every call.

use parking_lot::Mutex;

/// The latest failure, and how often in a row it has come.
#[derive(Default)]
pub struct Repeats(Mutex<(String, u64)>);

impl Repeats {
    /// Returns that count if this time is worth a line: the 1st, 2nd, 4th, 8th and so on.
    pub fn note(&self, failure: &str) -> Option<u64> {
        let (latest, times) = &mut *self.0.lock();
        if latest != failure {
            (*latest, *times) = (failure.to_owned(), 0);
        }
        *times += 1;
        times.is_power_of_two().then_some(*times)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_logged_ever_more_rarely_and_another_failure_at_once() {
        let repeats = Repeats::default();
        assert_eq!(
            (0..20)
                .filter_map(|_| repeats.note("a"))
                .collect::<Vec<_>>(),
            [1, 2, 4, 8, 16]
        );
        assert_eq!(repeats.note("b"), Some(1));
    }
}
