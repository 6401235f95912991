//! Decoding a record, with errors that name it and quote no Secret.

use std::panic::catch_unwind;

use serde::de::DeserializeOwned;

use crate::{
    Cause, Result,
    object::{Record, guided, spelling::MISSPELT},
    types::error::describe_panic,
};

impl Record {
    /// Decodes the record without keeping the result.
    pub fn decode<V: DeserializeOwned>(&self) -> Result<V> {
        self.decode_part(&self.pooled_json())
    }

    /// Decodes JSON that came from this record, so that an error names the object.
    pub fn decode_part<V: DeserializeOwned>(&self, json: &[u8]) -> Result<V> {
        let fail = |message: String| self.error(Cause::Undecodable, "decode", message);
        if self.labels().is_none() {
            return Err(fail("its labels are not a map of strings".into()));
        }
        // A view's `Deserialize` is the user's code, and it also runs on an informer's task.
        let kind = &self.origin.kind;
        let problem = match catch_unwind(|| guided::decode(kind, json)) {
            Ok(Ok(value)) => return Ok(value),
            // Lifting serde_json's limit would not do: comparing and dropping a value recurse as well.
            Ok(Err(error))
                if error.is_syntax() && error.to_string().starts_with("recursion limit") =>
            {
                let problem =
                    "is nested 128 levels deep or more; read it through a view without that field";
                return Err(fail(format!(
                    "a field of it that {} includes {problem}",
                    std::any::type_name::<V>()
                )));
            }
            Ok(Err(error)) => error.to_string(),
            Err(panic) => describe_panic(&*panic),
        };
        let view = std::any::type_name::<V>();
        // serde quotes the value that it did not expect.
        let withheld = self.origin.kind.is_secret() && !problem.starts_with(MISSPELT);
        let problem = if withheld {
            "details of a Secret are withheld"
        } else {
            &problem
        };
        Err(fail(format!("it does not fit {view}: {problem}")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::object::fixtures::record;

    #[test]
    fn an_error_about_a_secret_does_not_quote_it() {
        #[derive(Debug, serde::Deserialize)]
        struct Numeric {
            #[serde(rename = "data")]
            _data: u32,
        }
        let object = json!({"metadata": {"name": "a"}, "data": "hunter2"});
        assert!(
            record("ConfigMap", &object)
                .decode::<Numeric>()
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
        assert!(
            !record("Secret", &object)
                .decode::<Numeric>()
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}
