//! Operations from the requests of a tower service. Not for signal handlers.

use std::task::{Context, Poll};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Request};
use stack_recorder_core::engine::{OPERATIONS, OpenOperation, track_begun};

use crate::{Labeled, Labels, TrackedOperation};

/// A tower layer that makes each request an [`Operation`](crate::Operation), from its arrival until the head of its response
/// is ready.
///
/// | The request | Is named |
/// |---|---|
/// | Has an axum route, with the feature `axum` | `GET /users/{id}` |
/// | Is a gRPC call | `/shop.Orders/Create` |
/// | Is any other | `GET`, since a client chooses the path |
///
/// Its ID is the trace's from a W3C `traceparent` header, or else the `x-request-id` header.
///
/// ```
/// use axum::{Router, routing::get};
/// use stack_recorder::OperationLayer;
///
/// let app: Router = Router::new().route("/users/{id}", get(async || "Ada")).layer(OperationLayer::new());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct OperationLayer {
    labels_trace_ids: bool,
}

impl OperationLayer {
    /// A layer that adds no labels but those of the operation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the samples of a request with a `traceparent` header get its IDs as the labels `trace_id`
    /// and `span_id`, by which Pyroscope links to traces. Requests then no longer merge, so a profile
    /// grows with their number until it is taken. They do not by default.
    pub fn trace_ids(self, add: bool) -> Self {
        Self { labels_trace_ids: add }
    }
}

impl<S> tower_layer::Layer<S> for OperationLayer {
    type Service = OperationService<S>;

    fn layer(&self, inner: S) -> OperationService<S> {
        OperationService { inner, labels_trace_ids: self.labels_trace_ids }
    }
}

/// A service whose requests are operations, made by [`OperationLayer`].
#[derive(Clone, Debug)]
pub struct OperationService<S> {
    inner: S,
    labels_trace_ids: bool,
}

impl<S: tower_service::Service<Request<B>>, B> tower_service::Service<Request<B>>
    for OperationService<S>
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = TrackedOperation<Labeled<S::Future>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (headers, mut labels) = (request.headers(), Labels::new());
        let operation = if OPERATIONS.is_enabled() { begin(name_parts(&request)) } else { None };
        if operation.is_some() || self.labels_trace_ids {
            let trace = trace_parent(headers);
            if let Some((trace_id, span_id)) = trace.filter(|_| self.labels_trace_ids) {
                labels = labels.with("trace_id", trace_id).with("span_id", span_id);
            }
            let id = trace.map(|(id, _)| id).or_else(|| header(headers, "x-request-id"));
            operation.iter().zip(id).for_each(|(operation, id)| operation.set_id(id));
        }
        track_begun(operation, || {
            let scope = labels.enter();
            let future = self.inner.call(request);
            drop(scope);
            labels.attach(future)
        })
    }
}

/// Begins an operation whose name is these parts, which are joined without an allocation.
fn begin(parts: [&str; 3]) -> Option<OpenOperation> {
    let (mut name, mut len) = ([0; 256], 0);
    for part in parts {
        let part = super::encoding::prefix(part, name.len() - len).as_bytes();
        name[len..][..part.len()].copy_from_slice(part);
        len += part.len();
    }
    OpenOperation::begin(str::from_utf8(&name[..len]).ok()?)
}

fn name_parts<B>(request: &Request<B>) -> [&str; 3] {
    let method = match *request.method() {
        Method::GET | Method::HEAD | Method::POST | Method::PUT | Method::DELETE => {
            request.method().as_str()
        }
        Method::PATCH | Method::OPTIONS | Method::CONNECT | Method::TRACE => {
            request.method().as_str()
        }
        _ => "OTHER",
    };
    let is_grpc = || {
        header(request.headers(), CONTENT_TYPE.as_str())
            .is_some_and(|it| it.starts_with("application/grpc"))
    };
    #[cfg(feature = "axum")]
    if let Some(route) = request.extensions().get::<axum::extract::MatchedPath>()
        // tonic has one route for all the methods of a service.
        && !(route.as_str().ends_with("/{*rest}") && is_grpc())
    {
        return [method, " ", route.as_str()];
    }
    [if is_grpc() { request.uri().path() } else { method }, "", ""]
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The trace's ID and the calling span's, from `VERSION-TRACE-SPAN-FLAGS`.
fn trace_parent(headers: &HeaderMap) -> Option<(&str, &str)> {
    let mut fields = header(headers, "traceparent")?.trim().split('-').skip(1);
    let mut id = |digits| {
        fields.next().filter(|id| id.len() == digits && id.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    id(32).zip(id(16))
}
