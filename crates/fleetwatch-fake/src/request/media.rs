//! The media types of bodies and replies.

use serde_json::{Value, json};

use crate::{
    patch::PatchKind,
    status::{Result, Status},
};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The form in which a client wants objects.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Whole,
    Metadata,
    MetadataList,
    Table,
}

impl Form {
    pub fn accepted(accept: &str) -> Result<Self> {
        for offer in accept.split(',') {
            let mut parts = offer.split(';').map(str::trim);
            if !matches!(
                parts.next(),
                Some("" | "*/*" | "application/*" | "application/json")
            ) {
                continue;
            }
            let is_v1 = parts.clone().any(|part| part == "v=v1");
            match parts.find_map(|part| part.strip_prefix("as=")) {
                None => return Ok(Self::Whole),
                Some("PartialObjectMetadata") if is_v1 => return Ok(Self::Metadata),
                Some("PartialObjectMetadataList") if is_v1 => return Ok(Self::MetadataList),
                Some("Table") if is_v1 => return Ok(Self::Table),
                Some(_) => {}
            }
        }
        Err(Status::not_modelled(format!(
            "replies of the type {accept}; accept application/json"
        )))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BodyType {
    Json,
    Yaml,
    Protobuf,
    Apply,
    Patch(PatchKind),
}

impl BodyType {
    pub fn of_object(content_type: &str, body: &[u8]) -> Result<Self> {
        match essence(content_type) {
            PROTOBUF if super::protobuf::namespace(body).is_some() => Ok(Self::Protobuf),
            "" | "application/json" => Ok(Self::Json),
            "application/yaml" => Ok(Self::Yaml),
            PROTOBUF => Err(Status::not_modelled(
                "bodies in protobuf; send JSON, as `kubectl apply -f` and `kubectl create -f` do",
            )),
            _ => Err(unsupported(&format!(
                "application/json, application/yaml, {PROTOBUF}"
            ))),
        }
    }

    pub fn of_patch(content_type: &str, is_custom: bool) -> Result<Self> {
        match essence(content_type) {
            "application/apply-patch+yaml" => Ok(Self::Apply),
            "application/json-patch+json" => Ok(Self::Patch(PatchKind::Json)),
            "application/merge-patch+json" => Ok(Self::Patch(PatchKind::Merge)),
            "application/strategic-merge-patch+json" if !is_custom => {
                Ok(Self::Patch(PatchKind::Strategic))
            }
            _ if is_custom => Err(unsupported(
                "application/json-patch+json, application/merge-patch+json, application/apply-patch+yaml",
            )),
            _ => Err(
                Status::new(415, "UnsupportedMediaType", "415: Unsupported Media Type")
                    .with_details(json!({})),
            ),
        }
    }
}

fn essence(content_type: &str) -> &str {
    content_type.split(';').next().unwrap_or_default().trim()
}

fn unsupported(accepted: &str) -> Status {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: {accepted}"
    );
    Status::new(415, "UnsupportedMediaType", message)
}

/// Reads an object in JSON or YAML.
pub(crate) fn parse_body(body_type: BodyType, body: &[u8]) -> Result<Value, String> {
    let value: Value = match serde_json::from_slice(body) {
        Ok(value) => value,
        Err(_) if body_type == BodyType::Protobuf => {
            super::protobuf::namespace(body).unwrap_or_default()
        }
        Err(error) if body_type == BodyType::Json => return Err(error.to_string()),
        // The parser's own message would quote the body, which may be a Secret.
        Err(_) => serde_saphyr::from_slice(body).map_err(|_| "the body is not valid YAML")?,
    };
    match value {
        Value::Object(_) => Ok(value),
        _ => Err("the body is not an object".into()),
    }
}
