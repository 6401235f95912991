//! Where a new project gets fleetwatch from.

use std::path::Path;

use serde_json::json;

pub enum Source {
    Git {
        url: String,
        revision: Option<String>,
    },
    /// The absolute path of a clone.
    Clone(String),
}

impl Source {
    pub fn of_this_binary() -> Result<Self, String> {
        if let Some(url) = option_env!("FLEETWATCH_SOURCE_URL") {
            let revision = option_env!("FLEETWATCH_SOURCE_REVISION").map(String::from);
            return Ok(Self::Git {
                url: url.into(),
                revision,
            });
        }
        let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
        built_in.and_then(|root| Self::clone_at(root).ok()).ok_or_else(|| {
            "the source that this binary was built from is not here; name a clone or a git URL with --fleetwatch".into()
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let (url, revision) = text
            .split_once('#')
            .map_or((text, None), |(url, revision)| (url, Some(revision)));
        if url.contains("://") {
            let revision = revision.filter(|it| !it.is_empty()).map(String::from);
            return Ok(Self::Git {
                url: url.into(),
                revision,
            });
        }
        if text.starts_with("git@") {
            return Err(format!(
                "Cargo takes no URL like {text}; write it as ssh://git@HOST/PATH"
            ));
        }
        Self::clone_at(Path::new(text)).map_err(|problem| format!("--fleetwatch {text}: {problem}"))
    }

    /// The library's own folder in the clone will do too.
    fn clone_at(path: &Path) -> Result<Self, String> {
        let path = path.canonicalize().map_err(|error| error.to_string())?;
        let is_clone = |root: &&Path| root.join("crates/fleetwatch-testenv/Cargo.toml").is_file();
        let root = path
            .ancestors()
            .step_by(2)
            .take(2)
            .find(is_clone)
            .ok_or("it is not a clone of fleetwatch")?;
        let text = root.to_str().filter(|it| !it.contains(char::is_control));
        Ok(Self::Clone(
            text.ok_or("its path is not plain text")?.into(),
        ))
    }

    /// A JSON string is also one in TOML and in a Dockerfile.
    pub fn replacements(&self) -> Vec<(&'static str, String)> {
        let dependency = |package: &str| match self {
            Self::Git {
                url,
                revision: None,
            } => format!("git = {}", json!(url)),
            Self::Git {
                url,
                revision: Some(revision),
            } => format!("git = {}, rev = {}", json!(url), json!(revision)),
            Self::Clone(root) => format!("path = {}", json!(format!("{root}/crates/{package}"))),
        };
        let (copy, context) = match self {
            Self::Git { .. } => Default::default(),
            Self::Clone(root) => (
                format!(
                    "# Cargo.toml names a clone of fleetwatch, which --build-context supplies.\nCOPY --from=fleetwatch {}\n",
                    json!([".", root.replace('$', r"\$")])
                ),
                format!(
                    "--build-context 'fleetwatch={}' ",
                    root.replace('\'', r"'\''")
                ),
            ),
        };
        vec![
            ("{{fleetwatch}}", dependency("fleetwatch")),
            ("{{fleetwatch-testenv}}", dependency("fleetwatch-testenv")),
            ("{{copy}}\n", copy),
            ("{{context}}", context),
        ]
    }
}
