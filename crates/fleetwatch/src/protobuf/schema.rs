//! How the tables describe a message and its JSON.

pub(super) const LEAD: usize = 32;

pub(super) struct Message {
    /// Members that the JSON always opens with, and that protobuf leaves out.
    pub constants: &'static str,
    /// In the order of the JSON, which is not that of the numbers.
    pub fields: &'static [Field],
    /// One bit for each field number.
    pub numbers: u64,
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
    let (mut numbers, mut at) = (0, 0);
    while at < fields.len() {
        numbers |= 1 << fields[at].number;
        at += 1;
    }
    Message {
        constants,
        fields,
        numbers,
    }
}
