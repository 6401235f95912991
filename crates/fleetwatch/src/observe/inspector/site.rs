//! The inspector as a web site: which requests it admits, its files, and the headers of every answer.

use std::net::IpAddr;

use http::{HeaderValue, Method, Response, StatusCode, header, request::Parts, uri::Authority};

pub(super) const JSON: &str = "application/json";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("page/index.html"),
    ),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    (
        "/style.css",
        "text/css; charset=utf-8",
        include_str!("page/style.css"),
    ),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/parts.js", SCRIPT, include_str!("page/parts.js")),
    ("/views.js", SCRIPT, include_str!("page/views.js")),
    ("/runs.js", SCRIPT, include_str!("page/runs.js")),
    ("/informers.js", SCRIPT, include_str!("page/informers.js")),
    ("/webhooks.js", SCRIPT, include_str!("page/webhooks.js")),
    ("/graph.js", SCRIPT, include_str!("page/graph.js")),
];

/// With trusted types required and no policy allowed, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(problem: String) -> Self {
        Self(StatusCode::BAD_REQUEST, problem)
    }

    pub fn into_response(self) -> Response<String> {
        let mut response = respond(JSON, serde_json::json!({"error": self.1}).to_string());
        *response.status_mut() = self.0;
        response
    }
}

pub(super) fn admit(request: &Parts) -> Result<(), Refusal> {
    let host = request
        .headers
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| cannot_be_rebound(host.host())) {
        let problem = "the inspector answers only to localhost or an IP address in the Host header";
        return Err(Refusal(StatusCode::FORBIDDEN, problem.into()));
    }
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return Err(Refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "the inspector is read-only".into(),
        ));
    }
    Ok(())
}

/// Any web site can point its own name at this address, and so read it from a visitor's browser. The
/// port is not checked, since a port-forward changes it.
fn cannot_be_rebound(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

pub(super) fn file(path: &str) -> Result<Response<String>, Refusal> {
    let found = FILES.iter().find(|(name, ..)| *name == path);
    let missing = || {
        Refusal(
            StatusCode::NOT_FOUND,
            "the page is at /, and the API under /api/".into(),
        )
    };
    found
        .map(|(_, media_type, text)| respond(media_type, (*text).into()))
        .ok_or_else(missing)
}

pub(super) fn respond(media_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    for (name, value) in [
        ("content-type", media_type),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
        ("allow", "GET, HEAD"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
