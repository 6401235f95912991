//! The kinds that ask a question and are not stored.

use serde_json::{Value, json};

use super::{Attributes, User};
use crate::{
    cluster::Cluster,
    handlers::{Input, Reply, decode::BodyKind, respond_json},
    json::Json,
    request::Target,
    status::{Result, Status, Subject},
    validation::Errors,
};

const AUTHENTICATION: &str = "authentication.k8s.io";
const AUTHORIZATION: &str = "authorization.k8s.io";

pub(crate) struct Review {
    pub group: &'static str,
    pub plural: &'static str,
    pub body: BodyKind,
}

pub(crate) static REVIEWS: [Review; 4] = [
    Review {
        group: AUTHENTICATION,
        plural: "selfsubjectreviews",
        body: BodyKind {
            api_version: "authentication.k8s.io/v1",
            kind: "SelfSubjectReview",
            ty: "authentication.SelfSubjectReview",
        },
    },
    Review {
        group: AUTHENTICATION,
        plural: "tokenreviews",
        body: BodyKind {
            api_version: "authentication.k8s.io/v1",
            kind: "TokenReview",
            ty: "authentication.TokenReview",
        },
    },
    Review {
        group: AUTHORIZATION,
        plural: "selfsubjectaccessreviews",
        body: BodyKind {
            api_version: "authorization.k8s.io/v1",
            kind: "SelfSubjectAccessReview",
            ty: "authorization.SelfSubjectAccessReview",
        },
    },
    Review {
        group: AUTHORIZATION,
        plural: "subjectaccessreviews",
        body: BodyKind {
            api_version: "authorization.k8s.io/v1",
            kind: "SubjectAccessReview",
            ty: "authorization.SubjectAccessReview",
        },
    },
];

pub(crate) fn find(target: &Target) -> Option<&'static Review> {
    let is_plain = target.version == "v1" && target.namespace.is_empty() && target.name.is_empty();
    REVIEWS
        .iter()
        .find(|review| is_plain && review.plural == target.plural && review.group == target.group)
}

impl Cluster {
    pub fn review(&self, review: &Review, caller: &User, verb: &str, input: &Input) -> Reply {
        if verb != "create" {
            return Err(Status::method_not_allowed());
        }
        let mut object = input.body_of(&review.body, None)?;
        let spec = &object["spec"];
        let status = match review.body.kind {
            "SelfSubjectReview" => json!({ "userInfo": caller.to_value() }),
            "TokenReview" if !spec["audiences"].is_blank() => {
                return Err(Status::not_modelled(
                    "the review of a token for an audience",
                ));
            }
            "TokenReview" => match self.user_of(spec["token"].text()) {
                Some(user) => json!({ "authenticated": true, "user": user.to_value() }),
                None => json!({ "user": {}, "error": "invalid bearer token" }),
            },
            "SelfSubjectAccessReview" => self.review_access(review, caller, spec)?,
            _ => {
                let groups = spec["groups"]
                    .items()
                    .iter()
                    .map(|it| it.text().to_owned())
                    .collect();
                let (name, uid) = (spec["user"].text().to_owned(), String::new());
                self.review_access(review, &User::Named { name, uid, groups }, spec)?
            }
        };
        object.set("status", status);
        Ok(respond_json(201, &object))
    }

    fn review_access(&self, review: &Review, user: &User, spec: &Value) -> Result<Value> {
        let (resource, other) = (&spec["resourceAttributes"], &spec["nonResourceAttributes"]);
        let errors = Errors::of(|errors| {
            if resource.is_null() && other.is_null() {
                errors.invalid_value(
                    "spec.resourceAttributes",
                    resource,
                    "exactly one of nonResourceAttributes or resourceAttributes must be specified",
                );
            } else if !resource.is_null() && !other.is_null() {
                errors.invalid_value(
                    "spec.nonResourceAttributes",
                    other,
                    "cannot be specified in combination with resourceAttributes",
                );
            }
            if user.name().is_empty() && spec["groups"].is_blank() {
                errors.invalid_text(
                    "spec.user",
                    "",
                    "at least one of user or group must be specified",
                );
            }
        });
        Subject::new(review.group, review.body.kind, "").check(errors)?;
        let attributes = match other {
            Value::Null => Attributes {
                verb: resource["verb"].text(),
                group: resource["group"].text(),
                resource: resource["resource"].text(),
                subresource: resource["subresource"].text(),
                namespace: resource["namespace"].text(),
                name: resource["name"].text(),
                path: None,
            },
            _ => Attributes::of_path(other["verb"].text(), other["path"].text()),
        };
        let decision = self.decide(user, &attributes);
        let mut status = json!({ "allowed": decision.is_ok() });
        status.set(
            "reason",
            Some(decision.unwrap_or_else(|reason| reason)).filter(|it| !it.is_empty()),
        );
        Ok(status)
    }
}
