//! [`PprofService`]: checks a request's token, and answers it or hands it to a worker.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, StatusCode};
use subtle::ConstantTimeEq;

use super::render;
use super::response::{ErrorResponse, ResponseFuture, ready_response};
use super::route::{self, Route};
use super::worker::Workers;
use crate::Error;
use crate::serve::sources::Sources;

/// Go's `/debug/pprof/` endpoints, as a tower service for axum, hyper and tonic. It works on any
/// executor and never blocks it, and its clones share one recorder.
///
/// | Path | Without `seconds` |
/// |---|---|
/// | `/` | An index page |
/// | `profile` (or `cpu`), `wall`, `await`, `all` | The next 30 seconds |
/// | `heap`, `allocs`, `mutex`, `block`, `contention`, `latency`, and your own kinds by name | Totals since the service was made |
/// | `threads` (or `goroutine`), `tasks` | Where each thread or tracked task is now |
/// | `slow` | Why the slow operations of the next 30 seconds were slow, as text |
/// | `flight` | The trace that the process's [`FlightRecorder`](crate::FlightRecorder) has |
/// | `cmdline` | The program's arguments |
///
/// `?seconds=N` gives the change over the next N seconds, from 1 to 600. `?debug=1` gives text, and
/// `?flame=1` a flame graph. `?slower_than=40ms` or `p99` keeps only the slow operations' samples. Up to 16 requests are served at once, and others get status 429. A
/// client that hangs up ends its recording.
///
/// ```
/// use stack_recorder::serve::{PprofService, Sources};
///
/// let pprof = PprofService::new(Sources::default())?;
/// let app: axum::Router = axum::Router::new().nest_service("/debug/pprof", pprof);
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "the service's recorder stops as soon as this is dropped"]
pub struct PprofService {
    pub(super) sources: Sources,
    pub(super) workers: Arc<Workers>,
    pub(super) token: Option<Arc<str>>,
}

impl PprofService {
    /// Starts an always-on recorder of all the sources but `wall`, `cpu`, `await`, `threads` and `tasks`, which
    /// run only during a request. It stops when the last clone is dropped.
    ///
    /// # Errors
    /// If that recorder cannot start.
    pub fn new(sources: Sources) -> Result<Self, Error> {
        Ok(Self { workers: Arc::new(Workers::start(sources.clone())?), sources, token: None })
    }

    /// Refuses requests without `Authorization: Bearer TOKEN`. Browsers and `go tool pprof` cannot
    /// send that, so the token is also taken as the password of basic authentication, with any user
    /// name. An empty token admits nobody.
    pub fn bearer_token(mut self, token: &str) -> Self {
        self.token = Some(token.trim().into());
        self
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), ErrorResponse> {
        let Some(token) = &self.token else { return Ok(()) };
        match presented_token(headers) {
            Some(given) if !token.is_empty() && given.ct_eq(token.as_bytes()).into() => Ok(()),
            _ => {
                Err(ErrorResponse::new(StatusCode::UNAUTHORIZED, "give the service's bearer token"))
            }
        }
    }

    pub(super) fn respond<B>(&self, request: &Request<B>) -> Result<ResponseFuture, ErrorResponse> {
        self.authorize(request.headers())?;
        Ok(match route::parse(&self.sources, request.method(), request.uri())? {
            Route::Index => ready_response(render::index(&self.sources)),
            Route::CommandLine => ready_response(render::command_line()),
            Route::Symbol => ready_response(render::no_symbols()),
            Route::Work(work) => {
                let response = self.workers.submit(work)?;
                Box::pin(async { Ok(response.await) })
            }
        })
    }
}

/// The request's bearer token, or the password of its basic authentication.
fn presented_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        return pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}

impl<B> tower_service::Service<Request<B>> for PprofService {
    type Response = http::Response<http_body_util::Full<bytes::Bytes>>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.respond(&request).unwrap_or_else(ready_response)
    }
}

impl fmt::Debug for PprofService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PprofService").field("sources", &self.sources).finish_non_exhaustive()
    }
}
