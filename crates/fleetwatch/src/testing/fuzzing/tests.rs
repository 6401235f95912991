//! Runs each check on seeded inputs, whole and damaged.

use std::panic::catch_unwind;

use super::{
    framing::{read_list, read_watch},
    generate::Generator,
};

fn holds(check: fn(&[u8]), seeds: u64, generate: impl Fn(&mut Generator) -> String) {
    for seed in 0..seeds {
        let mut generator = Generator::new(seed);
        let whole = generate(&mut generator).into_bytes();
        for input in [generator.damage(whole.clone()), whole] {
            assert!(
                catch_unwind(|| check(&input)).is_ok(),
                "seed {seed}: {}",
                input.escape_ascii()
            );
        }
    }
}

#[test]
fn the_scanner_agrees_with_serde_json() {
    holds(super::json, 3000, |generator| generator.value(3));
}

#[test]
fn an_object_is_stored_whole() {
    holds(super::object, 500, Generator::object);
}

#[test]
fn a_list_has_the_same_items_in_any_chunks() {
    holds(super::list, 500, Generator::list);
}

#[test]
fn a_list_that_is_cut_anywhere_is_an_error() {
    for seed in 0..40 {
        let list = Generator::new(seed).list();
        let list = list.trim_end().as_bytes();
        assert!(read_list(&[list]).is_ok(), "seed {seed}");
        for length in 0..list.len() {
            let error = read_list(&[&list[..length]]).unwrap_err();
            assert!(
                error.to_string().contains("cut short"),
                "seed {seed}, length {length}: {error}"
            );
        }
    }
}

#[test]
fn a_watch_has_the_same_events_in_any_chunks() {
    assert_eq!(
        read_watch(&[Generator::new(0).watch().as_bytes()])
            .events
            .len(),
        3
    );
    holds(super::watch, 500, Generator::watch);
}

#[test]
fn a_second_event_on_one_line_is_an_error_and_not_skipped() {
    let event = br#"{"type":"DELETED","object":{}}"#;
    assert!(
        read_watch(&[event, event, b"\n"])
            .error
            .unwrap()
            .contains("a watch event is broken")
    );
}

#[test]
fn selectors_read_back_from_their_text() {
    const KEYS: [&str; 5] = ["a", "x.io/b", "in", "spec.c", "!a"];
    const TESTS: [&str; 10] = [
        "",
        "=",
        "==",
        "!=",
        ">",
        "<",
        " in (a,",
        " notin (",
        " in (in,b)",
        " in ()",
    ];
    const VALUES: [&str; 8] = ["a", "7", "0", ")", r"\,", r"\=", r"\\", " "];
    holds(super::selectors, 5000, |generator| {
        let terms = generator.random.usize(1..4);
        let term = |_| {
            [
                generator.pick(&KEYS),
                generator.pick(&TESTS),
                &generator.soup(&VALUES, 2),
            ]
            .concat()
        };
        (0..terms).map(term).collect::<Vec<_>>().join(",")
    });
}

#[test]
fn quantities_read_back_from_their_text() {
    const DIGITS: [&str; 6] = ["0", "000", "1", "5", "1024", "999999999"];
    const SUFFIXES: [&str; 12] = [
        "", "n", "m", "k", "E", "Ki", "Gi", "Ei", "e0", "E7", "e-12", "e+30",
    ];
    holds(super::quantity, 5000, |generator| {
        let (sign, point) = (generator.pick(&["", "-", "+"]), generator.pick(&["", "."]));
        [
            sign,
            &generator.soup(&DIGITS, 3),
            point,
            &generator.soup(&DIGITS, 3),
            generator.pick(&SUFFIXES),
        ]
        .concat()
    });
}
