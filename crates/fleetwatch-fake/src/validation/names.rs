//! The forms that names must have. A rule gives the server's complaints about a string.

pub(crate) type Rule = fn(&str) -> Vec<String>;

const LABEL: &str = "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and end with an alphanumeric character (e.g. 'my-name',  or '123-abc', regex used for validation is '[a-z0-9]([-a-z0-9]*[a-z0-9])?')";
const SUBDOMAIN: &str = r"a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must start and end with an alphanumeric character (e.g. 'example.com', regex used for validation is '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";
const LABEL_1035: &str = "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic character, and end with an alphanumeric character (e.g. 'my-name',  or 'abc-123', regex used for validation is '[a-z]([-a-z0-9]*[a-z0-9])?')";
const QUALIFIED: &str = "must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric character (e.g. 'MyName',  or 'my.name',  or '123-abc', regex used for validation is '([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]')";
const LABEL_VALUE: &str = "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric character (e.g. 'MyValue',  or 'my_value',  or '12345', regex used for validation is '(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?')";
const DATA_KEY: &str = "a valid config key must consist of alphanumeric characters, '-', '_' or '.' (e.g. 'key.name',  or 'KEY_NAME',  or 'key-name', regex used for validation is '[-._a-zA-Z0-9]+')";

fn complaints(text: &str, limit: usize, checks: &[(bool, &str)]) -> Vec<String> {
    let mut found = Vec::new();
    if text.len() > limit {
        found.push(format!("must be no more than {limit} characters"));
    }
    let failed = checks.iter().filter(|(passed, _)| !passed);
    found.extend(failed.map(|(_, complaint)| (*complaint).to_owned()));
    found
}

/// Whether the text is not empty, and has `inner` characters only between those that `edge` allows.
fn is_made_of(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_label(text: &str) -> bool {
    is_made_of(text, |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'), b"-")
}

fn is_word(text: &str) -> bool {
    is_made_of(text, u8::is_ascii_alphanumeric, b"-_.")
}

pub(crate) fn label(text: &str) -> Vec<String> {
    let complaint = if text.split('.').all(is_label) {
        "must not contain dots"
    } else {
        LABEL
    };
    complaints(text, 63, &[(is_label(text), complaint)])
}

pub(crate) fn subdomain(text: &str) -> Vec<String> {
    complaints(text, 253, &[(text.split('.').all(is_label), SUBDOMAIN)])
}

pub(crate) fn label_1035(text: &str) -> Vec<String> {
    let is_valid = is_label(text) && text.starts_with(|first: char| first.is_ascii_lowercase());
    complaints(text, 63, &[(is_valid, LABEL_1035)])
}

pub(crate) fn qualified(text: &str) -> Vec<String> {
    let (prefix, name) = match text.split_once('/') {
        Some((_, name)) if name.contains('/') => {
            let rest = "with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')";
            return vec![format!("a qualified name {QUALIFIED} {rest}")];
        }
        Some(("", name)) => (vec!["must be non-empty".to_owned()], name),
        Some((prefix, name)) => (subdomain(prefix), name),
        None => (Vec::new(), text),
    };
    let checks = [
        (!name.is_empty(), "must be non-empty"),
        (is_word(name), QUALIFIED),
    ];
    let of_prefix = prefix.into_iter().map(|it| format!("prefix part {it}"));
    let of_name = complaints(name, 63, &checks).into_iter();
    of_prefix
        .chain(of_name.map(|it| format!("name part {it}")))
        .collect()
}

pub(crate) fn label_value(text: &str) -> Vec<String> {
    complaints(text, 63, &[(text.is_empty() || is_word(text), LABEL_VALUE)])
}

pub(crate) fn data_key(text: &str) -> Vec<String> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._".contains(byte);
    let checks = [
        (is_made_of(text, is_allowed, b""), DATA_KEY),
        (text != ".", "must not be '.'"),
        (text != "..", "must not be '..'"),
        (
            text == ".." || !text.starts_with(".."),
            "must not start with '..'",
        ),
    ];
    complaints(text, 253, &checks)
}

pub(crate) fn path_segment(text: &str) -> Vec<String> {
    let checks = [
        (text != ".", "may not be '.'"),
        (text != "..", "may not be '..'"),
        (!text.contains('/'), "may not contain '/'"),
        (!text.contains('%'), "may not contain '%'"),
    ];
    complaints(text, usize::MAX, &checks)
}

pub(crate) fn port_name(text: &str) -> Vec<String> {
    let is_allowed = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let checks = [
        (
            is_made_of(text, is_allowed, b""),
            "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)",
        ),
        (
            text.bytes().any(|byte| byte.is_ascii_lowercase()),
            "must contain at least one letter (a-z)",
        ),
        (!text.contains("--"), "must not contain consecutive hyphens"),
        (
            !text.starts_with('-') && !text.ends_with('-'),
            "must not begin or end with a hyphen",
        ),
    ];
    complaints(text, 15, &checks)
}

pub(crate) fn ip_address(text: &str) -> Vec<String> {
    let complaint = "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)";
    let is_valid = text.parse::<std::net::IpAddr>().is_ok();
    complaints(text, usize::MAX, &[(is_valid, complaint)])
}
