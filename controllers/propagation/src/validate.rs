//! What can be seen to be wrong with a policy or a type config on its own.

use crate::api::{Checked, type_config::TypeConfig};

fn notices<T>(spec: &Checked<T>) -> Vec<String> {
    spec.ignored
        .iter()
        .map(|path| format!("{path} has no effect"))
        .collect()
}

pub fn notices_of_type_config(spec: &Checked<TypeConfig>) -> Vec<String> {
    notices(spec)
        .into_iter()
        .chain(spec.content.iter().flat_map(TypeConfig::notices))
        .collect()
}
