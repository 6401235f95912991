//! The images file: a JSON object from keys to image names.

use std::{fmt, io, path::Path};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::{options, platform::Platform};

const OPERATOR_KEY: &str = "machineAPIOperator";

pub(super) struct Images {
    /// Names the file in errors.
    lead: String,
    entries: Entries,
}

/// The images that one platform needs.
#[derive(Debug, PartialEq)]
pub(super) struct PlatformImages {
    pub platform: String,
    pub operator: String,
}

impl Images {
    pub fn parse(file: &Path, content: io::Result<Vec<u8>>) -> Result<Self, String> {
        let lead = format!("the images file {}", file.display());
        let content = content.map_err(|error| format!("cannot read {lead}: {error}"))?;
        // This follows a byte order mark: Windows tools write one, and PowerShell's `>` writes UTF-16.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&content);
        if is_malformed {
            return Err(format!("{lead} is not text; save it as UTF-8"));
        }
        if text.trim().is_empty() {
            return Err(format!("{lead} is empty"));
        }
        let entries = serde_json::from_str(&text)
            .map_err(|error| format!("{lead} is not a JSON object: {error}"))?;
        Ok(Self { lead, entries })
    }

    /// `None` for a platform that runs nothing. Entries that it does not need may hold anything.
    pub fn of(&self, platform: Platform) -> Result<Option<PlatformImages>, String> {
        if let Platform::Unmanaged(_) = platform {
            return Ok(None);
        }
        let platform = self.image(&format!("clusterAPIController{platform}"))?;
        Ok(Some(PlatformImages {
            platform,
            operator: self.image(OPERATOR_KEY)?,
        }))
    }

    fn image(&self, key: &str) -> Result<String, String> {
        let Self {
            lead,
            entries: Entries(entries),
        } = self;
        let mut values = entries
            .iter()
            .filter(|(name, _)| name == key)
            .map(|(_, value)| value);
        let Some(value) = values.next() else {
            let similar = entries
                .iter()
                .find(|(name, _)| name.trim().eq_ignore_ascii_case(key));
            let hint = similar
                .map(|(name, _)| format!(", only {name:?}"))
                .unwrap_or_default();
            return Err(format!("{lead} has no key {key:?}{hint}"));
        };
        if let Some(other) = values.find(|other| *other != value) {
            return Err(format!(
                "{lead} gives {key:?} twice, as {value} and as {other}"
            ));
        }
        let image = value
            .as_str()
            .ok_or_else(|| "it is not a string".to_owned());
        image
            .and_then(|image| options::image(image.trim()))
            .map_err(|problem| format!("{lead} gives {key:?} as {value}, but {problem}"))
    }
}

/// An object's entries with its repeated keys, of which a map would silently keep the last.
struct Entries(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys with image names")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::Cloud;

    const GOOD: &str =
        r#"{"clusterAPIControllerAWS": " a:1", "machineAPIOperator": "b:1", "other": 7}"#;

    fn read(content: impl Into<Vec<u8>>) -> Result<Option<PlatformImages>, String> {
        Images::parse(Path::new("images.json"), Ok(content.into()))?.of(Platform::Cloud(Cloud::Aws))
    }

    #[test]
    fn files_saved_on_windows_give_the_same_images() {
        let marked = format!("\u{feff}{GOOD}\r\n");
        let utf16 =
            |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for content in [
            GOOD.into(),
            marked.clone().into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ] {
            assert_eq!(
                read(content),
                Ok(Some(PlatformImages {
                    platform: "a:1".into(),
                    operator: "b:1".into()
                }))
            );
        }
    }

    #[test]
    fn an_error_names_the_file_and_the_cause() {
        for (content, cause) in [
            (" \n", "is empty"),
            ("[]", "is not a JSON object: invalid type: sequence"),
            ("{\n\"a\": \"b\",\n}", "trailing comma at line 3"),
            (
                r#"{"clusterAPIControllerAWS": "a"}"#,
                r#"has no key "machineAPIOperator""#,
            ),
            (
                r#"{"clusterapicontrolleraws": "a"}"#,
                r#", only "clusterapicontrolleraws""#,
            ),
            (
                r#"{"clusterAPIControllerAWS": ""}"#,
                "the image name is empty",
            ),
            (
                r#"{"clusterAPIControllerAWS": null}"#,
                "as null, but it is not a string",
            ),
            (
                r#"{"clusterAPIControllerAWS": "${IMAGE}"}"#,
                "cannot contain '$'",
            ),
            (
                r#"{"clusterAPIControllerAWS": "a", "clusterAPIControllerAWS": "b"}"#,
                r#"twice, as "a" and as "b""#,
            ),
        ] {
            let error = read(content).unwrap_err();
            assert!(
                error.starts_with("the images file images.json ") && error.contains(cause),
                "{error}"
            );
        }
        assert!(
            read(*b"\x1f\x8b\x08\xff")
                .unwrap_err()
                .contains("is not text")
        );
    }
}
