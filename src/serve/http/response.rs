//! Builds responses and error responses, with the headers that Go's have.

use std::convert::Infallible;
use std::pin::Pin;

use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderValue};
use http_body_util::Full;

use crate::Error;
use crate::format::printable;

pub(super) type Response = http::Response<Full<Bytes>>;

pub(super) type ResponseFuture = Pin<Box<dyn Future<Output = Result<Response, Infallible>> + Send>>;

pub(super) const TEXT: &str = "text/plain; charset=utf-8";
pub(super) const HTML: &str = "text/html; charset=utf-8";

/// An error's status and its message of one line, which `go tool pprof` shows to the user.
pub(super) struct ErrorResponse {
    status: StatusCode,
    message: String,
}

impl ErrorResponse {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl From<Error> for ErrorResponse {
    fn from(error: Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<ErrorResponse> for Response {
    fn from(ErrorResponse { status, message }: ErrorResponse) -> Self {
        let mut response = text(format!("{}\n", printable(&message)));
        *response.status_mut() = status;
        let extra_headers: &[_] = match status {
            StatusCode::UNAUTHORIZED => {
                &[("www-authenticate", "Bearer"), ("www-authenticate", r#"Basic realm="pprof""#)]
            }
            StatusCode::METHOD_NOT_ALLOWED => &[("allow", "GET, HEAD")],
            StatusCode::TOO_MANY_REQUESTS => &[("retry-after", "5")],
            _ => &[],
        };
        for &(name, value) in [("x-go-pprof", "1")].iter().chain(extra_headers) {
            response.headers_mut().append(name, HeaderValue::from_static(value));
        }
        response
    }
}

pub(super) fn content(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub(super) fn text(text: String) -> Response {
    content(TEXT, text)
}

pub(super) fn ready_response(response: impl Into<Response>) -> ResponseFuture {
    Box::pin(std::future::ready(Ok(response.into())))
}
