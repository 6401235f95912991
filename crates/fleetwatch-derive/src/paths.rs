//! The paths of a view's fields, merged into a tree.

/// Below these come keys that users choose, which may have dots in them.
const MAPS: [&str; 4] = ["labels", "annotations", "data", "binaryData"];

/// Every kind has the same metadata, so a slip there can be caught at once.
const METADATA: [&str; 13] = [
    "name",
    "generateName",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
];

pub struct Tree<F> {
    pub members: Vec<(String, Node<F>)>,
    /// Its members are the keys of a map, and not the fields of a type.
    pub is_map: bool,
}

pub enum Node<F> {
    Field(F),
    Object(Tree<F>),
}

impl<F> Default for Tree<F> {
    fn default() -> Self {
        Self {
            members: Vec::new(),
            is_map: false,
        }
    }
}

struct Step<'a> {
    key: &'a str,
    is_in_map: bool,
}

impl<F> Tree<F> {
    pub fn add(&mut self, path: &str, field: F) -> Result<(), String> {
        self.add_at(&parse(path)?, field)
    }

    fn add_at(&mut self, steps: &[Step], field: F) -> Result<(), String> {
        let Some((step, rest)) = steps.split_first() else {
            return Err("the path is empty".into());
        };
        self.is_map |= step.is_in_map;
        let node = match self.members.iter_mut().find(|(key, _)| key == step.key) {
            Some((_, Node::Object(inner))) if !rest.is_empty() => return inner.add_at(rest, field),
            Some(_) => return Err("this path overlaps that of another field".into()),
            None if rest.is_empty() => Node::Field(field),
            None => {
                let mut inner = Self::default();
                inner.add_at(rest, field)?;
                Node::Object(inner)
            }
        };
        self.members.push((step.key.into(), node));
        Ok(())
    }
}

fn parse(path: &str) -> Result<Vec<Step<'_>>, String> {
    // JSONPath, as kubectl takes it, begins with a dot.
    let (mut steps, mut rest) = (Vec::<Step>::new(), path.strip_prefix('.').unwrap_or(path));
    loop {
        let parent = steps.last().map_or("", |step| step.key);
        let (key, is_bracketed);
        if let Some(inner) = rest.strip_prefix('[') {
            let written;
            (written, rest) = inner.split_once(']').ok_or("a `[` has no `]`")?;
            if written == "*" || written.starts_with('?') || written.parse::<i64>().is_ok() {
                return Err("a path cannot go into a list; end it there, and give the field a `Vec` of a struct".into());
            }
            (key, is_bracketed) = (written.trim_matches(['"', '\'']), true);
        } else {
            (key, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            is_bracketed = false;
            if key.contains(|it: char| it.is_whitespace() || "/\\{}*$]".contains(it)) {
                return Err(format!(
                    "`{key}` is no name of a field; write a path as `metadata.labels[example.com/key]`"
                ));
            }
            if ["labels", "annotations"].contains(&parent) && rest.starts_with('.')
                || parent == "data" && steps.len() == 1 && rest.starts_with('.')
            {
                return Err(format!(
                    "a key with dots goes in brackets, as in `{parent}[{key}{rest}]`"
                ));
            }
        }
        if key.is_empty() {
            return Err("the path has an empty step".into());
        }
        if parent == "metadata" && steps.len() == 1 && !METADATA.contains(&key) {
            return Err(format!(
                "the metadata has no field `{key}`, but only {}",
                METADATA.join(", ")
            ));
        }
        steps.push(Step {
            key,
            is_in_map: is_bracketed || MAPS.contains(&parent),
        });
        match rest.as_bytes().first() {
            None => return Ok(steps),
            Some(b'.') => rest = &rest[1..],
            Some(b'[') => {}
            Some(_) => return Err("a `]` must be followed by `.` or `[`".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    fn keys(path: &str) -> Result<Vec<&str>, String> {
        Ok(super::parse(path)?.iter().map(|step| step.key).collect())
    }

    #[test]
    fn a_path_may_be_typed_in_each_usual_way() {
        for path in [
            "metadata.labels[a.b/c]",
            ".metadata.labels['a.b/c']",
            r#"metadata["labels"]["a.b/c"]"#,
        ] {
            assert_eq!(keys(path).unwrap(), ["metadata", "labels", "a.b/c"]);
        }
    }

    #[test]
    fn a_path_that_would_match_nothing_is_refused() {
        for (path, problem) in [
            ("", "empty"),
            ("spec..a", "empty"),
            ("spec.", "empty"),
            ("spec[a", "has no `]`"),
            ("spec[a]b", "followed"),
            ("spec.containers[0].image", "list"),
            ("spec.containers[*]", "list"),
            ("/spec/nodeName", "no name"),
            ("{.spec.nodeName}", "no name"),
            ("metadata.labels.a.b/c", "labels[a.b/c]"),
            ("metadata.annotation[a]", "no field `annotation`"),
            ("data.tls.crt", "data[tls.crt]"),
        ] {
            let error = keys(path).unwrap_err();
            assert!(error.contains(problem), "{path}: {error}");
        }
    }
}
