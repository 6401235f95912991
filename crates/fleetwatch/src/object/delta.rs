//! Storing an object as its differences from a sibling. The pods of one workload differ in a few short values, and
//! copying the rest is many times faster than compression, in both directions.
//!
//! A delta is the object's length and then steps. A step is the number of new bytes, those bytes, and the start and
//! length of a run to copy from the sibling. Each number has two bytes, except the first of a step, which has one.

/// So that two bytes hold any position.
pub(super) const MAX_LEN: usize = 32 << 10;
/// A shorter run takes more room as a step than as new bytes.
const MIN_RUN: usize = 8;
const SEARCH_LEN: usize = 16;
const MAX_SEARCHES: usize = 24;

/// Returns false if the delta would be longer than `limit`. Neither text may be longer than [`MAX_LEN`].
pub(super) fn encode(sibling: &[u8], json: &[u8], limit: usize, delta: &mut Vec<u8>) -> bool {
    delta.extend((json.len() as u16).to_le_bytes());
    let (mut done, mut at, mut from, mut misses, mut searches) = (0, 0, 0, 0, 0);
    while at < json.len() {
        let mut run = common_prefix(&json[at..], &sibling[from..]);
        // One miss is a value that differs. After more, a member has come or gone.
        if run < MIN_RUN && misses >= 2 && searches < MAX_SEARCHES {
            searches += 1;
            if let Some(found) = json
                .get(at..at + SEARCH_LEN)
                .and_then(|text| search(sibling, text, from))
            {
                (from, run) = (found, common_prefix(&json[at..], &sibling[found..]));
            }
        }
        if run < MIN_RUN {
            (at, from, misses) = (next_quote(json, at), next_quote(sibling, from), misses + 1);
        } else {
            let before = json[done..at]
                .iter()
                .rev()
                .zip(sibling[..from].iter().rev());
            let earlier = before.take_while(|(one, other)| one == other).count();
            push_step(
                delta,
                &json[done..at - earlier],
                from - earlier,
                earlier + run,
            );
            (done, at, from, misses) = (at + run, at + run, from + run, 0);
        }
        if delta.len() + at - done > limit {
            return false;
        }
    }
    if done < json.len() {
        push_step(delta, &json[done..], 0, 0);
    }
    true
}

pub(super) fn decoded_len(delta: &[u8]) -> usize {
    u16::from_le_bytes([delta[0], delta[1]]).into()
}

pub(super) fn decode(sibling: &[u8], delta: &[u8], json: &mut Vec<u8>) {
    let mut steps = &delta[2..];
    while let Some((count, rest)) = steps.split_first() {
        let (new, rest) = rest.split_at(usize::from(*count));
        let [from, run] =
            [0, 2].map(|at| usize::from(u16::from_le_bytes([rest[at], rest[at + 1]])));
        json.extend_from_slice(new);
        json.extend_from_slice(&sibling[from..from + run]);
        steps = &rest[4..];
    }
}

fn push_step(delta: &mut Vec<u8>, mut new: &[u8], from: usize, run: usize) {
    while let Some((full, rest)) = new
        .split_at_checked(u8::MAX.into())
        .filter(|(_, rest)| !rest.is_empty())
    {
        push_step(delta, full, 0, 0);
        new = rest;
    }
    delta.push(new.len() as u8);
    delta.extend_from_slice(new);
    delta.extend((from as u16).to_le_bytes());
    delta.extend((run as u16).to_le_bytes());
}

/// Prefers a place near `from`, since members keep their order.
fn search(sibling: &[u8], text: &[u8], from: usize) -> Option<usize> {
    let (finder, near) = (memchr::memmem::Finder::new(text), from.saturating_sub(256));
    let after = finder.find(&sibling[near..]).map(|found| near + found);
    after.or_else(|| finder.find(&sibling[..from]))
}

fn next_quote(text: &[u8], after: usize) -> usize {
    let rest = text.get(after + 1..).unwrap_or_default();
    memchr::memchr(b'"', rest).map_or(text.len(), |found| after + 1 + found)
}

fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let blocks = one
        .as_chunks::<16>()
        .0
        .iter()
        .zip(other.as_chunks::<16>().0);
    let whole = 16 * blocks.take_while(|(one, other)| one == other).count();
    let rest = one[whole..].iter().zip(&other[whole..]);
    whole + rest.take_while(|(one, other)| one == other).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(random: &mut fastrand::Rng, count: usize) -> Vec<String> {
        let member = |_| format!(r#""field-{}":"{}","#, random.u64(..), random.u32(..));
        (0..count).map(member).collect()
    }

    #[test]
    fn any_edit_comes_back_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let count = random.usize(..60);
            let sibling = members(&mut random, count).concat().into_bytes();
            let mut json = sibling.clone();
            for _ in 0..random.u8(..6) {
                let start = random.usize(..=json.len());
                let end = random.usize(start..=json.len().min(start + 90));
                let length = [0, 3, 255, 256, 510, 600][random.usize(..6)];
                json.splice(
                    start..end,
                    (0..length).map(|_| b"\"abcdefghijk"[random.usize(..12)]),
                );
            }
            let (mut delta, mut decoded) = (Vec::new(), Vec::new());
            assert!(encode(&sibling, &json, usize::MAX, &mut delta));
            decode(&sibling, &delta, &mut decoded);
            assert_eq!((decoded_len(&delta), decoded), (json.len(), json));
        }
    }

    #[test]
    fn a_changed_an_added_and_a_removed_member_take_little_room_and_a_stranger_is_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut object = members(&mut random, 100);
        let sibling = object.concat().into_bytes();
        object[10] = object[10].replace(r#":""#, r#":"new"#);
        object.insert(40, r#""added":"value","#.into());
        object.remove(70);
        assert!(encode(
            &sibling,
            object.concat().as_bytes(),
            100,
            &mut Vec::new()
        ));
        let stranger = members(&mut random, 100).concat();
        assert!(!encode(
            &sibling,
            stranger.as_bytes(),
            stranger.len() / 2,
            &mut Vec::new()
        ));
    }
}
