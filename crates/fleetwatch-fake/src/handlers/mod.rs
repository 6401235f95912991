//! Takes a request to its handler.

pub(crate) mod decode;
mod delete;
mod discovery;
mod list;
mod openapi;
mod pod;
mod render;
mod scale;
mod table;
mod verbs;
mod watch;
mod write;

use std::{cell::RefCell, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use serde_json::Value;

use self::render::Renderer;
pub(crate) use self::watch::Watch;
use crate::{
    Body,
    auth::{Attributes, User, reviews},
    cluster::Cluster,
    json::{quote, to_bytes},
    kinds,
    request::{Call, Form, Query, Target, UnknownFields},
    resource::Resource,
    selector::{LabelSelector, parse_fields},
    status::{NOT_MODELLED, Result, Status, Subject},
    webhooks::{Asking, conversion_failure},
};

pub(crate) const BODY_LIMIT: usize = 3 << 20;
/// Those that the modelled kinds have on a real server.
const UNMODELLED_SUBRESOURCES: [&str; 7] = [
    "attach",
    "ephemeralcontainers",
    "exec",
    "log",
    "portforward",
    "proxy",
    "resize",
];
const MOST_REFUSALS: usize = 100;

pub(crate) type Reply = Result<Response<Body>>;

/// The parts of a request that the handlers read.
pub(crate) struct Input<'a> {
    request: &'a Request<Bytes>,
    pub query: Query,
}

impl Input<'_> {
    pub fn header(&self, name: header::HeaderName) -> &str {
        let value = self.request.headers().get(name);
        value
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }

    pub fn body(&self) -> &[u8] {
        self.request.body()
    }
}

impl Cluster {
    pub fn handle(&mut self, request: &Request<Bytes>, asking: &mut Asking) -> Response<Body> {
        let query = Query::parse(request.uri().query().unwrap_or_default());
        let mut warnings = Vec::new();
        self.asking.replace(std::mem::take(asking));
        let reply = self.route(&Input { request, query }, &mut warnings);
        let reply = conversion_failure().and(reply);
        *asking = self.asking.replace(Asking::Exempt);
        let mut response = reply.unwrap_or_else(|status| {
            self.note_refusal(&status);
            failure(&status)
        });
        for warning in warnings {
            if let Ok(value) =
                HeaderValue::from_bytes(format!("299 - {}", quote(&warning)).as_bytes())
            {
                response.headers_mut().append(header::WARNING, value);
            }
        }
        self.run_controllers();
        drop(conversion_failure());
        response
    }

    pub fn note_refusal(&mut self, status: &Status) {
        if status.code == NOT_MODELLED
            && self.refusals.len() < MOST_REFUSALS
            && !self.refusals.contains(&status.message)
        {
            self.refusals.push(status.message.clone());
        }
    }

    fn route(&mut self, input: &Input, warnings: &mut Vec<String>) -> Reply {
        let request = input.request;
        let user = self.authenticate(request.headers().get(header::AUTHORIZATION))?;
        let mut headers = request.headers().keys();
        if headers.any(|name| name.as_str().starts_with("impersonate-")) {
            return Err(Status::not_modelled("impersonation"));
        }
        let segments: Vec<_> = request.uri().path().trim_matches('/').split('/').collect();
        if matches!(segments[..], ["apis", _, _, "watch", ..]) {
            return Err(Status::not_modelled("the deprecated paths under watch/"));
        }
        let Some(target) = Target::parse(&segments) else {
            let verb = request.method().as_str().to_lowercase();
            self.authorize(&user, &Attributes::of_path(&verb, request.uri().path()))?;
            return self.serve_path(&segments, input);
        };
        let verb = target.verb(request.method(), &input.query);
        self.authorize_target(&user, &target, verb, &input.query)?;
        input.query.check_known()?;
        if input.body().len() > BODY_LIMIT {
            let message = format!("Request entity too large: limit is {BODY_LIMIT}");
            return Err(Status::new(413, "RequestEntityTooLarge", message));
        }
        if let Some(review) = reviews::find(&target) {
            return self.review(review, &user, verb, input);
        }
        let Some(resource) = self.resolve(&target)? else {
            return Ok(page_not_found());
        };
        let mut call = call_for(user, resource, target, verb)?;
        if !call.subresource.is_empty() {
            self.asking.replace(Asking::Exempt);
        }
        let reply = self.dispatch(&mut call, verb, input);
        warnings.extend(call.resource.warning.clone());
        warnings.extend(call.warnings.take());
        reply
    }

    fn authorize_target(
        &self,
        user: &User,
        target: &Target,
        verb: &str,
        query: &Query,
    ) -> Result<()> {
        if matches!(user, User::Administrator) {
            return Ok(());
        }
        // A rule for one name also allows a list that selects that name.
        let terms = parse_fields(query.text("fieldSelector")).unwrap_or_default();
        let selected = terms
            .iter()
            .find(|term| term.field == "metadata.name" && term.is_equal);
        let selected = selected.filter(|_| {
            matches!(verb, "list" | "watch")
                && LabelSelector::parse(query.text("labelSelector")).is_ok()
        });
        let attributes = Attributes {
            verb,
            group: &target.group,
            resource: &target.plural,
            subresource: &target.subresource,
            namespace: &target.namespace,
            name: selected.map_or(&target.name, |term| &term.value),
            path: None,
        };
        self.authorize(user, &attributes)
    }

    /// `None` if no server would have the resource until its CRD is installed.
    fn resolve(&self, target: &Target) -> Result<Option<Arc<Resource>>> {
        let is_wanted = |it: &&Arc<Resource>| {
            it.plural == target.plural && it.group == target.group && it.version == target.version
        };
        match self.resources().find(is_wanted) {
            None if kinds::is_built_in_group(&target.group) => {
                let api_version = format!("{}/{}", target.group, target.version);
                Err(Status::not_modelled(format!(
                    "the resource {} of {}",
                    quote(&target.plural),
                    api_version.trim_start_matches('/')
                )))
            }
            Some(found)
                if found.is_custom && !found.is_namespaced && !target.namespace.is_empty() =>
            {
                Ok(None)
            }
            found => Ok(found.cloned()),
        }
    }

    fn dispatch(&mut self, call: &mut Call, verb: &str, input: &Input) -> Reply {
        let renderer = Renderer::new(
            call,
            Form::accepted(input.header(header::ACCEPT))?,
            input,
            self.clock.seconds(),
        );
        match (call.subresource, verb) {
            ("", "list") => self.list(call, input, &renderer),
            ("", "watch") => self.watch(call, input, renderer),
            ("", "create") if call.name.is_empty() => self.post(call, input, &renderer),
            ("", "delete") => self.delete_one(call, input, renderer),
            ("", "deletecollection") if call.resource.plural != "namespaces" => {
                self.delete_collection(call, input, &renderer)
            }
            _ if call.name.is_empty() => Err(Status::method_not_allowed()),
            ("" | "status", "get") => self.get(call, input, &renderer),
            ("" | "status" | "finalize", "update") => self.put(call, input, &renderer),
            ("" | "status", "patch") => self.patch(call, input, &renderer),
            ("scale", "get" | "update" | "patch") => self.scale(call, verb, input),
            ("binding", "create") => self.bind(call, input),
            ("eviction", "create") => self.evict(call, input),
            ("token", "create") => self.issue_token(call, input),
            _ => Err(Status::method_not_allowed()),
        }
    }
}

fn call_for(user: User, resource: Arc<Resource>, target: Target, verb: &str) -> Result<Call> {
    let is_namespace = resource.group.is_empty() && resource.plural == "namespaces";
    let namespace = if is_namespace && target.namespace == target.name {
        String::new()
    } else {
        target.namespace
    };
    if resource.is_namespaced && namespace.is_empty() && !matches!(verb, "list" | "watch") {
        return Err(if target.name.is_empty() {
            Status::method_not_allowed()
        } else {
            Status::no_route()
        });
    }
    if !resource.is_namespaced && !namespace.is_empty() {
        return Err(Status::no_route());
    }
    let subresource = match resource
        .subresources
        .iter()
        .find(|it| **it == target.subresource)
    {
        _ if target.subresource.is_empty() => "",
        Some(known) if !target.has_more => known,
        _ if resource.is_custom => {
            return Err(Subject::new(&resource.group, &resource.plural, &target.name).not_found());
        }
        _ if !UNMODELLED_SUBRESOURCES.contains(&target.subresource.as_str()) => {
            return Err(Status::no_route());
        }
        _ => {
            return Err(Status::not_modelled(format!(
                "the subresource {}/{}",
                resource.plural, target.subresource
            )));
        }
    };
    if let Some(problem) = crate::validation::names::path_segment(&target.name).first() {
        return Err(Status::bad_request(format!(
            "Name parameter invalid: {}: {problem}",
            quote(&target.name)
        )));
    }
    Ok(Call {
        user,
        resource,
        namespace,
        name: target.name,
        subresource,
        manager: String::new(),
        is_dry_run: false,
        unknown_fields: UnknownFields::Warn,
        warnings: RefCell::default(),
    })
}

pub(crate) fn respond(code: u16, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() =
        StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn respond_bytes(code: u16, json: impl Into<Bytes>) -> Response<Body> {
    respond(code, "application/json", Body::whole(json))
}

pub(crate) fn respond_json(code: u16, value: &Value) -> Response<Body> {
    respond_bytes(code, to_bytes(value))
}

pub(crate) fn failure(status: &Status) -> Response<Body> {
    let mut response = respond_json(status.code, &status.to_value());
    if let Some(seconds) = status.details["retryAfterSeconds"].as_i64() {
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, seconds.into());
    }
    response
}

fn respond_text(code: u16, text: &'static str) -> Response<Body> {
    respond(code, "text/plain; charset=utf-8", Body::whole(text))
}

fn page_not_found() -> Response<Body> {
    respond_text(404, "404 page not found\n")
}
