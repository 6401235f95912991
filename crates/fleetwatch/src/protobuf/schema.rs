//! How the tables describe a message and its JSON.

pub(super) const LEAD: usize = 32;
pub(super) const MAX_NUMBER: usize = 63;

pub(super) struct Message {
    /// Members that the JSON always opens with, and that protobuf leaves out.
    pub constants: &'static str,
    /// In the order of the JSON, which is not that of the numbers.
    pub fields: &'static [Field],
    /// For each field number, the place in `fields`. That of an unknown number is out of range.
    pub places: [u8; MAX_NUMBER + 1],
    /// One bit for each place whose field is written as `null` when it is absent.
    pub nullable: u64,
}

pub(super) struct Field {
    pub number: u8,
    pub key: &'static str,
    /// `"key":` and padding, or less of it if the key is long. Copying a fixed length needs no call.
    pub lead: [u8; LEAD],
    pub shape: Shape,
    pub of: Type,
}

/// How many values a field has, and what the JSON says when it has none: `null`, or nothing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    One,
    OneOrNull,
    /// Protobuf carries the zero value, and JSON omits it.
    OneUnlessZero,
    /// A message whose members belong to the enclosing object.
    Inline,
    List,
    ListOrNull,
    Map,
}

#[derive(Clone, Copy)]
pub(super) enum Type {
    Text,
    Bytes,
    Bool,
    Int,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    Nested(&'static Message),
    /// `managedFields`, which no table describes. Those of an object's own metadata are mostly dropped.
    Unread,
}

pub(super) const fn field(number: u8, key: &'static str, shape: Shape, of: Type) -> Field {
    let (mut lead, mut at) = ([b':'; LEAD], 0);
    while at < key.len() + 2 && at < LEAD {
        lead[at] = if at == 0 || at > key.len() {
            b'"'
        } else {
            key.as_bytes()[at - 1]
        };
        at += 1;
    }
    Field {
        number,
        key,
        lead,
        shape,
        of,
    }
}

pub(super) const fn message(constants: &'static str, fields: &'static [Field]) -> Message {
    let (mut places, mut nullable, mut at) = ([u8::MAX; MAX_NUMBER + 1], 0, 0);
    while at < fields.len() {
        assert!(
            places[fields[at].number as usize] == u8::MAX,
            "two fields have one number"
        );
        places[fields[at].number as usize] = at as u8;
        if matches!(fields[at].shape, Shape::OneOrNull | Shape::ListOrNull) {
            nullable |= 1 << at;
        }
        at += 1;
    }
    Message {
        constants,
        fields,
        places,
        nullable,
    }
}
