//! Ordering resource versions, where the server makes that possible.

use std::cmp::Ordering;

/// Compares two resource versions of one resource in one cluster. Only decimals have an order.
pub(crate) fn order(a: &str, b: &str) -> Option<Ordering> {
    if a == b {
        return Some(Ordering::Equal);
    }
    (is_ordered(a) && is_ordered(b)).then(|| a.len().cmp(&b.len()).then_with(|| a.cmp(b)))
}

pub(crate) fn is_ordered(version: &str) -> bool {
    !version.is_empty()
        && !version.starts_with('0')
        && version.bytes().all(|byte| byte.is_ascii_digit())
}

pub(crate) fn is_before(a: &str, b: &str) -> bool {
    order(a, b) == Some(Ordering::Less)
}

pub(crate) fn has_reached(a: &str, b: &str) -> bool {
    order(a, b).is_some_and(Ordering::is_ge)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_of_any_width_are_ordered_and_other_strings_only_equal() {
        assert!(is_before("9", "10"));
        assert!(is_before(
            "99999999999999999999999999999999999999990",
            "99999999999999999999999999999999999999991"
        ));
        assert_eq!(order("a", "b"), None);
        assert_eq!(order("010", "9"), None);
        assert_eq!(order("", "9"), None);
        assert_eq!(order("a", "a"), Some(Ordering::Equal));
    }
}
