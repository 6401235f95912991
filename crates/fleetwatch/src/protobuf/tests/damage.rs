//! Bodies that are cut, garbled, too large, or from a newer server.

use crate::{
    protobuf::{
        MAGIC, WatchFramer,
        invariants::{protobuf, read_list, read_watch},
        schema::{Message, Type},
        tables::{KINDS, core_ConfigMap, core_Pod, core_PodTemplate},
        transcode,
        wire::DecodeError,
    },
    wire::frame::MAX_OBJECT_BYTES,
};

fn varint(value: u64) -> Vec<u8> {
    if value < 0x80 {
        vec![value as u8]
    } else {
        [vec![value as u8 | 0x80], varint(value >> 7)].concat()
    }
}

fn int(number: u8, value: u64) -> Vec<u8> {
    [varint(u64::from(number) << 3), varint(value)].concat()
}

fn bytes(number: u8, value: &[u8]) -> Vec<u8> {
    [
        &varint(u64::from(number) << 3 | 2),
        &varint(value.len() as u64),
        value,
    ]
    .concat()
}

fn envelope(api_version: &str, kind: &str, object: &[u8]) -> Vec<u8> {
    let names = [bytes(1, api_version.as_bytes()), bytes(2, kind.as_bytes())].concat();
    [MAGIC, &bytes(1, &names), &bytes(2, object)].concat()
}

fn event(envelope: &[u8]) -> Vec<u8> {
    let event = [bytes(1, b"ADDED"), bytes(2, &bytes(1, envelope))].concat();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}

fn arbitrary(message: &Message, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut encoded = Vec::new();
    for field in message.fields {
        encoded.extend(match field.of {
            _ if random.u8(..3) > 0 => continue,
            Type::Nested(message) => bytes(field.number, &arbitrary(message, random)),
            Type::Int | Type::Bool => int(field.number, random.u64(..)),
            Type::Time | Type::MicroTime => bytes(
                field.number,
                &[int(1, random.u64(..) >> random.u8(24..40)), int(2, 0)].concat(),
            ),
            _ => {
                let text = random.u32(..).to_le_bytes();
                bytes(field.number, &bytes(1, &text))
            }
        });
    }
    encoded
}

#[test]
fn garbage_is_refused_or_becomes_valid_json_in_any_chunks() {
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..3000 {
        let choice = round % KINDS.len();
        let (api_version, kind, message) = KINDS[choice];
        let object = arbitrary(message, &mut random);
        accepted += usize::from(transcode(&mut Vec::new(), message, &object).is_ok());
        let list = envelope(
            api_version,
            &format!("{kind}List"),
            &bytes(2, &object).repeat(2),
        );
        for body in [
            event(&envelope(api_version, kind, &object)).repeat(2),
            list,
            object,
        ] {
            let mut input = [&[choice as u8], &body[..]].concat();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..input.len());
                input[at] = random.u8(..);
            }
            protobuf(&input);
        }
    }
    assert!(
        accepted > 500,
        "only {accepted} inputs got past the first checks"
    );
}

#[test]
fn a_body_cut_anywhere_is_never_taken_for_a_whole_one() {
    let object = bytes(1, &bytes(1, b"a"));
    let json = r#"{"metadata":{"name":"a"}}"#.to_owned();
    let list = envelope("v1", "ConfigMapList", &bytes(2, &object).repeat(2));
    assert_eq!(read_list(&list, 3), Some(vec![json.clone(); 2]));
    assert!((0..list.len()).all(|cut| read_list(&list[..cut], 3).is_none()));

    let frame = event(&envelope("v1", "ConfigMap", &object));
    for cut in 0..=frame.len() * 2 {
        let expected = (
            vec![json.clone(); cut / frame.len()],
            cut.is_multiple_of(frame.len()),
        );
        assert_eq!(read_watch(&frame.repeat(2)[..cut], 3), expected);
    }
}

#[test]
fn an_unknown_field_is_noticed_at_any_depth_even_if_zero() {
    let places: [&dyn Fn(Vec<u8>) -> Vec<u8>; 4] = [
        &|field| field,
        &|field| bytes(1, &field),
        &|field| bytes(1, &bytes(8, &field)),
        &|field| bytes(2, &field),
    ];
    for place in places {
        for field in [int(60, 0), bytes(200, b"new"), vec![0x7d, 0, 0, 0, 0]] {
            assert_eq!(
                transcode(&mut Vec::new(), &core_ConfigMap, &place(field)),
                Err(DecodeError::UnknownField)
            );
        }
    }
}

#[test]
fn managed_fields_are_skipped_in_the_metadata_and_never_lost_from_a_template() {
    let (metadata, mut json) = (bytes(1, &bytes(17, &bytes(1, b"manager"))), Vec::new());
    transcode(&mut json, &core_PodTemplate, &metadata).unwrap();
    assert_eq!(json, br#"{"metadata":{}}"#);
    assert_eq!(
        transcode(&mut json, &core_PodTemplate, &bytes(2, &metadata)),
        Err(DecodeError::UnknownField)
    );
}

#[test]
fn each_byte_that_is_not_utf8_is_replaced_as_go_does() {
    let mut json = Vec::new();
    transcode(
        &mut json,
        &core_ConfigMap,
        &bytes(1, &bytes(1, b"a\xe2\x82b")),
    )
    .unwrap();
    assert_eq!(json, br#"{"metadata":{"name":"a\ufffd\ufffdb"}}"#);
}

#[test]
fn the_size_limit_holds_for_a_frame_and_for_the_json_that_it_grows_into() {
    let length = (MAX_OBJECT_BYTES as u32 + 1).to_be_bytes();
    assert!(
        WatchFramer::default()
            .push(&length, &mut |_| Ok(()))
            .is_err()
    );
    let container = bytes(2, &bytes(1, &[0; 1 << 20]));
    assert_eq!(
        transcode(&mut Vec::new(), &core_Pod, &bytes(2, &container.repeat(6))),
        Err(DecodeError::TooLarge)
    );
}
