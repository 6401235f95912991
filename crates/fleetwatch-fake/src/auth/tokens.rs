//! Bearer tokens.

use std::collections::BTreeMap;

use http::HeaderValue;
use serde_json::json;

use super::User;
use crate::{
    clock,
    cluster::Cluster,
    handlers::{Input, Reply, decode::BodyKind, respond_json},
    json::Json,
    request::Call,
    status::{Result, Status, Subject},
    store::Key,
    validation::{At, Errors},
};

const TOKEN_REQUEST: BodyKind = BodyKind {
    api_version: "authentication.k8s.io/v1",
    kind: "TokenRequest",
    ty: "authentication.TokenRequest",
};
const AUDIENCE: &str = "https://127.0.0.1";

pub(crate) struct Tokens {
    admin: Option<String>,
    issued: BTreeMap<String, Issued>,
}

struct Issued {
    account: Key,
    uid: String,
    expires: i64,
}

impl Tokens {
    pub fn new(admin: Option<String>) -> Self {
        Self {
            admin,
            issued: BTreeMap::new(),
        }
    }
}

impl Cluster {
    pub fn authenticate(&self, authorization: Option<&HeaderValue>) -> Result<User> {
        let Some(authorization) = authorization else {
            return Ok(User::Administrator);
        };
        let parts = authorization
            .to_str()
            .ok()
            .and_then(|it| it.split_once(' '));
        let token = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let user = token.and_then(|(_, token)| self.user_of(token.trim()));
        user.ok_or_else(|| Status::new(401, "Unauthorized", "Unauthorized"))
    }

    pub(super) fn user_of(&self, token: &str) -> Option<User> {
        if self.tokens.admin.as_deref() == Some(token) {
            return Some(User::Administrator);
        }
        let Issued {
            account,
            uid,
            expires,
        } = self.tokens.issued.get(token)?;
        if self.store.get(account)?.value.meta("uid") != uid || self.clock.seconds() > *expires {
            return None;
        }
        let (namespace, name) = account.parts();
        Some(User::Named {
            name: format!("system:serviceaccount:{namespace}:{name}"),
            uid: uid.clone(),
            groups: vec![
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}"),
                "system:authenticated".into(),
            ],
        })
    }

    pub fn issue_token(&mut self, call: &mut Call, input: &Input) -> Reply {
        let mut request = self.read_subresource(call, input, &TOKEN_REQUEST)?;
        let uid = self.existing(call)?.value.meta("uid").text().to_owned();
        let spec = request.slot("spec");
        if !spec["boundObjectRef"].is_null() {
            return Err(Status::not_modelled("tokens that are bound to an object"));
        }
        spec.or_set("expirationSeconds", 3600);
        if spec["audiences"].is_blank() {
            spec.set("audiences", json!([AUDIENCE]));
        }
        let lifetime = At::new(&spec["expirationSeconds"], "spec.expirationSeconds");
        let errors = Errors::of(|errors| match lifetime.int() {
            ..600 => errors.invalid(&lifetime, "may not specify a duration less than 10 minutes"),
            0x1_0000_0001.. => errors.invalid(
                &lifetime,
                "may not specify a duration larger than 2^32 seconds",
            ),
            _ => {}
        });
        Subject::new("authentication.k8s.io", "TokenRequest", "").check(errors)?;
        let (token, expires) = (
            format!("{:032x}", self.random.u128(..)),
            self.clock.seconds() + lifetime.int(),
        );
        // A token for another audience is of no use with this server.
        if spec["audiences"].has(AUDIENCE) && !call.is_dry_run {
            self.tokens.issued.insert(
                token.clone(),
                Issued {
                    account: call.key(),
                    uid: uid.clone(),
                    expires,
                },
            );
        }
        request.set_meta("name", call.name.as_str());
        request.set_meta("uid", uid);
        request.set_meta("creationTimestamp", self.clock.now());
        request.set(
            "status",
            json!({ "token": token, "expirationTimestamp": clock::format(expires) }),
        );
        Ok(respond_json(201, &request))
    }
}
