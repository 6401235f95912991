//! The options that patches, updates and status writes share.

use super::{author::Author, precondition::Precondition, refuse};
use crate::{
    Cause, Result,
    cache::FieldPath,
    client::{ApiRequest, Verb},
    object::Record,
};

#[derive(Default)]
pub(crate) struct EditOptions {
    pub precondition: Precondition,
    pub subresource: Option<String>,
    pub dry_run: bool,
}

impl EditOptions {
    pub fn request(&self, author: Author, verb: Verb, target: &Record) -> ApiRequest {
        let request = author
            .request(verb, &target.reference())
            .dry_run(self.dry_run);
        match &self.subresource {
            Some(name) => request.subresource(name),
            None => request,
        }
    }

    /// The status subresource drops other changes without a word. Some built-in kinds take metadata there.
    pub fn check_reaches(&self, target: &Record, changes: &[FieldPath]) -> Result<()> {
        let is_taken = |field: &&String| match field.as_str() {
            "status" | "apiVersion" | "kind" => true,
            field => field == "metadata" && target.origin.kind.is_built_in(),
        };
        match changes
            .iter()
            .filter_map(|path| path.first())
            .find(|field| !is_taken(field))
        {
            Some(field) if self.subresource.as_deref() == Some("status") => {
                let problem =
                    format!("a write to the status cannot change {field}; write that separately");
                Err(refuse(&target.reference(), Cause::Invalid, problem))
            }
            _ => Ok(()),
        }
    }

    /// `scale` is another kind, whose fields are not the object's. Other subresources take the object itself.
    pub fn is_scale(&self) -> bool {
        self.subresource.as_deref() == Some("scale")
    }
}
