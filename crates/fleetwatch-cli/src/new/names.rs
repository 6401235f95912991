//! The names in a new project, each checked against what Cargo, Rust and Kubernetes allow.

use super::Args;

/// The operator's namespace is its name with `-system`, and that has at most 63 characters.
const MAX_NAME: usize = 56;
/// Its dependencies, and what Cargo keeps for itself.
const TAKEN_PACKAGES: &str = "fleetwatch fleetwatch-testenv k8s-openapi kube schemars serde serde-json tokio \
                              alloc core std test build deps examples incremental";
/// What the derives name, beside the words of the template.
const TAKEN_TYPES: &str = "Box Default Err None Ok Option Self Some String Vec";

pub struct Names {
    pub package: String,
    pub kind: String,
    pub group: String,
}

impl Names {
    /// `program` is the template that the kind goes into.
    pub fn choose(args: &Args, program: &str) -> Result<Self, String> {
        let package = match &args.name {
            Some(name) => name.clone(),
            None => {
                let path = std::path::absolute(&args.path).unwrap_or_default();
                let folder = path.file_name().unwrap_or_default().to_string_lossy();
                folder.to_lowercase().replace(['_', ' ', '.'], "-")
            }
        };
        if !is_label(&package) || package.len() > MAX_NAME {
            return Err(format!(
                "{package:?} cannot name an operator: give --name at most {MAX_NAME} lower-case letters, digits and inner dashes, a letter first"
            ));
        }
        if TAKEN_PACKAGES.split(' ').any(|taken| taken == package) {
            return Err(format!(
                "Cargo or a dependency has the name {package:?}; choose another with --name"
            ));
        }
        let kind = match &args.kind {
            Some(kind) => check_kind(kind, program).map(|()| kind.clone())?,
            None => Some(kind_for(&package))
                .filter(|it| check_kind(it, program).is_ok())
                .unwrap_or("Gadget".into()),
        };
        let group = args.group.clone();
        let is_part = |part: &str| {
            is_label(&format!("a{part}")) && !part.is_empty() && !part.starts_with('-')
        };
        // The finalizer and the CRD have longer names that are made from it.
        if !group.contains('.') || !group.split('.').all(is_part) || group.len() > 180 {
            return Err(format!(
                "--group {group:?} is not a domain in lower case, such as example.com"
            ));
        }
        if ["k8s.io", "kubernetes.io"]
            .iter()
            .any(|kept| format!(".{group}").ends_with(&format!(".{kept}")))
        {
            return Err(format!(
                "--group {group:?} belongs to Kubernetes; use a domain of yours"
            ));
        }
        Ok(Self {
            package,
            kind,
            group,
        })
    }

    /// The templates are a working project, with these words in them.
    pub fn replacements(&self) -> Vec<(&'static str, String)> {
        let singular = self.kind.to_lowercase();
        vec![
            ("gadget-operator", self.package.clone()),
            ("Gadget", self.kind.clone()),
            ("gadgets", plural_of(&singular)),
            ("example.com", self.group.clone()),
        ]
    }
}

fn is_label(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn kind_for(package: &str) -> String {
    let words = package
        .split('-')
        .filter(|word| !["", "operator", "controller"].contains(word));
    words
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect()
}

fn check_kind(kind: &str, program: &str) -> Result<(), String> {
    let is_valid = kind.starts_with(|c: char| c.is_ascii_uppercase())
        && kind.chars().all(|c| c.is_ascii_alphanumeric())
        && kind.len() <= MAX_NAME;
    if !is_valid {
        return Err(format!(
            "--kind {kind:?} is not a name such as Gadget, of at most {MAX_NAME} letters and digits"
        ));
    }
    let code = program
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    // Every second piece is a string.
    let code = code
        .flat_map(|line| line.split('"').step_by(2))
        .chain([TAKEN_TYPES]);
    let mut words = code.flat_map(|code| code.split(|c: char| !c.is_ascii_alphanumeric()));
    if kind != "Gadget" && words.any(|word| word == kind) {
        return Err(format!(
            "the project's code needs the name {kind} for something else; choose another --kind"
        ));
    }
    Ok(())
}

fn plural_of(singular: &str) -> String {
    match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "z", "ch", "sh"]
            .iter()
            .any(|end| singular.ends_with(end)) =>
        {
            format!("{singular}es")
        }
        _ => format!("{singular}s"),
    }
}
