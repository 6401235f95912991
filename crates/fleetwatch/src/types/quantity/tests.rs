//! Examples and seeded properties of quantities.

use std::collections::HashSet;

use serde_json::json;

use super::*;

fn q(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn text_is_printed_in_canonical_form() {
    for (text, canonical) in [
        ("0Gi", "0"),
        ("-0", "0"),
        ("Mi", "0"),
        ("+007.", "7"),
        (".5", "500m"),
        ("1000", "1k"),
        ("1024", "1024"),
        ("1024Mi", "1Gi"),
        ("-1.5Gi", "-1536Mi"),
        ("0.5Ki", "512"),
        ("0.9765625Ki", "1k"),
        ("1.0001Ki", "1024102400u"),
        ("1E", "1E"),
        ("1E3", "1e3"),
        ("12e-1", "1200e-3"),
        ("10e-1", "1"),
        ("1000E", "1e21"),
        ("0.1n", "1n"),
        ("-1.0000000001", "-1000000001n"),
        ("0.0000000000001Ki", "1n"),
        ("8Ei", "9223372036854775807"),
    ] {
        assert_eq!(q(text).to_string(), canonical, "{text}");
    }
    assert_eq!(format!("{:>6}|{:<6}|", q("-1Gi"), q("2")), "  -1Gi|2     |");
}

#[test]
fn malformed_text_is_quoted_in_the_error() {
    for text in [
        "", " 1", "1 ", "1K", "1ki", "1GB", "1e", "1e1.5", "1.2.3", "--1", "0x10", "Ei", "e-10",
        "١",
    ] {
        let error = text.parse::<Quantity>().unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("{text:?} is not a quantity: ")),
            "{error}"
        );
    }
    assert!(
        "é".repeat(100_000)
            .parse::<Quantity>()
            .unwrap_err()
            .to_string()
            .len()
            < 300
    );
}

#[test]
fn absurd_exponents_and_lengths_reach_the_limits() {
    let largest = q("1e29");
    assert_eq!(q("1e9223372036854775807"), largest);
    assert_eq!(q("1e-9223372036854775808"), q("1n"));
    assert_eq!(q("0e9223372036854775807"), Quantity::ZERO);
    assert!("1e9223372036854775808".parse::<Quantity>().is_err());
    assert_eq!(q(&"9".repeat(100_000)), largest);
    assert_eq!(q(&format!("1{}e-100000", "0".repeat(100_000))), q("1"));
    assert_eq!(
        q(&format!("1.{}1Ki", "0".repeat(100_000))),
        q("1Ki") + q("1n")
    );
}

#[test]
fn a_sum_is_written_like_its_first_term_that_is_not_zero() {
    assert_eq!((q("1Gi") + q("2Gi")).to_string(), "3Gi");
    assert_eq!((q("2") + q("500m")).to_string(), "2500m");
    assert_eq!((q("1024") + q("1Ki")).to_string(), "2048");
    assert_eq!(
        [q("0"), q("1Ki"), q("1024")]
            .iter()
            .sum::<Quantity>()
            .to_string(),
        "2Ki"
    );
    assert_eq!((Quantity::default() - q("1Mi")).to_string(), "-1Mi");
}

#[test]
fn arithmetic_saturates() {
    let largest = q("1e29");
    assert_eq!(largest + largest, largest);
    assert_eq!(-largest - largest, -largest);
    assert_eq!((largest.units(), (-largest).millis()), (i64::MAX, i64::MIN));
}

#[test]
fn units_and_millis_round_away_from_zero() {
    assert_eq!((q("1001u").units(), q("1001u").millis()), (1, 2));
    assert_eq!((q("-1001u").units(), q("-1001u").millis()), (-1, -2));
    assert_eq!(Quantity::from_millis(2000).units(), 2);
    assert!(q("2000m").is_whole() && !q("2001m").is_whole());
}

#[test]
fn equality_ignores_the_notation() {
    assert_eq!(HashSet::from([q("1Ki"), q("1024"), q("1.024e3")]).len(), 1);
    assert!(q("1G") < q("1Gi"));
}

#[test]
fn json_strings_and_numbers_are_read_and_strings_written() {
    let read: Vec<Quantity> = serde_json::from_str(r#"[" 1Gi ", 2, -3, 0.1, 1e3]"#).unwrap();
    assert_eq!(json!(read), json!(["1Gi", "2", "-3", "100m", "1k"]));
    assert!(
        serde_json::from_str::<Quantity>("true")
            .unwrap_err()
            .to_string()
            .contains("a quantity")
    );

    let api = k8s_openapi::apimachinery::pkg::api::resource::Quantity::from(q("0.5"));
    assert_eq!(
        (api.0.as_str(), Quantity::try_from(&api)),
        ("500m", Ok(q("500m")))
    );
}

#[test]
fn every_value_reads_back_from_its_text() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let round = rng.choice([1000_i128, 1024]).unwrap().pow(rng.u32(0..8));
        let unit = rng.choice([1, NANOS_PER_UNIT]).unwrap();
        let nanos = (rng.i128(..) >> rng.u32(60..128))
            .saturating_mul(round)
            .saturating_mul(unit);
        let notation = rng
            .choice([Notation::Decimal, Notation::Binary, Notation::Exponent])
            .unwrap();
        let quantity = Quantity::new(nanos, notation);
        assert_eq!(
            q(&quantity.to_string()).nanos(),
            quantity.nanos(),
            "{quantity}"
        );
    }
}

#[test]
fn fractions_agree_with_plain_integer_arithmetic() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let places = rng.u32(1..16);
        let divisor = 10_u128.pow(places);
        let number = rng.u128(..divisor * 100) >> rng.u32(..50);
        let (suffix, nanos) = rng
            .choice([
                ("n", 1),
                ("m", 1_000_000),
                ("e2", 100_000_000_000),
                ("Gi", 1_000_000_000 << 30),
            ])
            .unwrap();
        let text = format!(
            "{}.{:02$}{suffix}",
            number / divisor,
            number % divisor,
            places as usize
        );
        assert_eq!(
            q(&text).nanos().unsigned_abs(),
            (number * nanos).div_ceil(divisor),
            "{text}"
        );
    }
}
