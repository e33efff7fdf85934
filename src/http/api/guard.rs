//! Who may ask, and what a browser may do with the answer.

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use plimsoll_audit::is_loopback;

const QUERY_BYTES_MAX: usize = 4096;

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub(super) fn refuse(status: StatusCode, why: impl ToString) -> Response {
    (status, Json(serde_json::json!({"error": why.to_string()}))).into_response()
}

fn text<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

/// A web page can point a name of its own at 127.0.0.1. Without a token, only the name that the
/// browser sends tells that page from ours.
pub(super) async fn origin(
    State(has_token): State<bool>,
    request: Request,
    next: Next,
) -> Response {
    let host = text(&request, "host").and_then(|host| host.parse::<Authority>().ok());
    let mut response = if !has_token && !host.is_some_and(|host| is_loopback(host.host())) {
        let why = "without --api-token-file, only localhost and loopback addresses are answered";
        refuse(StatusCode::FORBIDDEN, why)
    } else if request.uri().query().is_some_and(|query| query.len() > QUERY_BYTES_MAX) {
        refuse(StatusCode::URI_TOO_LONG, format!("a query may have {QUERY_BYTES_MAX} bytes"))
    } else {
        next.run(request).await
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, text)| (name, HeaderValue::from_static(text))));
    response
}

/// Hashes are compared in constant time.
pub(super) async fn token(
    State(expected): State<Option<blake3::Hash>>,
    request: Request,
    next: Next,
) -> Response {
    let given = text(&request, "authorization").and_then(|value| value.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if expected.is_some() && expected != given.map(|(_, token)| blake3::hash(token.as_bytes())) {
        let why = "the token is missing or wrong: give the one in the daemon's --api-token-file";
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        return (challenge, refuse(StatusCode::UNAUTHORIZED, why)).into_response();
    }
    // Another site could not read the answer, but could keep the daemon busy.
    if matches!(text(&request, "sec-fetch-site"), Some("cross-site" | "same-site")) {
        return refuse(StatusCode::FORBIDDEN, "the API does not answer other sites");
    }
    next.run(request).await
}
