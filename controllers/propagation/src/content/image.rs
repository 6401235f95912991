//! Changing one part of an image's name.

use crate::api::override_policy::{ImageOperation, Operator};

/// The registry, repository, tag and digest. An absent one is empty.
fn parse(image: &str) -> [&str; 4] {
    let (rest, digest) = image.split_once('@').unwrap_or((image, ""));
    let is_registry =
        |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
    let (registry, rest) = rest
        .split_once('/')
        .filter(is_registry)
        .unwrap_or(("", rest));
    let (repository, tag) = rest.split_once(':').unwrap_or((rest, ""));
    [registry, repository, tag, digest]
}

pub fn change(image: &str, operations: &[ImageOperation]) -> Result<String, String> {
    let mut parts = parse(image);
    for ImageOperation {
        image_component,
        operator,
        value,
    } in operations
    {
        let part = &mut parts[*image_component as usize];
        *part = match operator {
            Operator::Delete => "",
            Operator::AddIfAbsent if !part.is_empty() => {
                return Err(format!(
                    "addIfAbsent: the image already has a {image_component:?}"
                ));
            }
            Operator::AddIfAbsent | Operator::Overwrite => value.trim_end_matches('/'),
        };
    }
    let [registry, repository, tag, digest] = parts;
    let mark = |part: &str, mark: &'static str| if part.is_empty() { "" } else { mark };
    Ok([
        registry,
        mark(registry, "/"),
        repository,
        mark(tag, ":"),
        tag,
        mark(digest, "@"),
        digest,
    ]
    .concat())
}
