//! Who is asking, and whether they may.

mod rbac;
pub(crate) mod reviews;
mod tokens;

pub(crate) use self::{rbac::Attributes, tokens::Tokens};

#[derive(Clone)]
pub(crate) enum User {
    /// A member of `system:masters`.
    Administrator,
    Named {
        name: String,
        uid: String,
        groups: Vec<String>,
    },
}

impl User {
    pub fn name(&self) -> &str {
        match self {
            User::Administrator => "admin",
            User::Named { name, .. } => name,
        }
    }

    pub fn to_value(&self) -> serde_json::Value {
        match self {
            User::Administrator => {
                serde_json::json!({ "username": "admin", "uid": "admin", "groups": ["system:masters", "system:authenticated"] })
            }
            User::Named { name, uid, groups } => {
                serde_json::json!({ "username": name, "uid": uid, "groups": groups })
            }
        }
    }
}
