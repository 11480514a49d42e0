//! Sends one push request over HTTP, and decides from the response whether to retry it.

use std::io::Read;
use std::time::{Duration, SystemTime};

use ureq::http::header::{AUTHORIZATION, RETRY_AFTER};
use ureq::http::{HeaderValue, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::transport::Connector;
use ureq::{Agent, Body};

use super::credentials::Credentials;
use super::socket::{OwnResolver, connector};
use crate::serve::continuous::sink::SinkError;
use crate::serve::loopback::is_loopback;

/// The time limit for each step of a request: connecting, sending and receiving.
const STEP_TIMEOUT: Option<Duration> = Some(Duration::from_secs(10));

/// Text in the body of the 429 with which Pyroscope's v1 storage refuses a new series. The status
/// alone does not tell, since the rate limit gives a 429 too.
const SERIES_LIMIT: &str = "series limit";

/// Why a push was not accepted.
pub(super) enum PushError {
    /// The server refused this part, and may well accept another.
    Part(SinkError),
    /// The server cannot be reached, or has asked for a pause.
    Server(SinkError),
}

pub(super) struct Client {
    pub url: Uri,
    pub roots: RootCerts,
    pub credentials: Option<Credentials>,
    pub tenant: Option<HeaderValue>,
}

impl Client {
    /// An agent keeps its connection open, so all the parts of a profile should go through one
    /// agent.
    pub fn agent(&self) -> Agent {
        let is_local = self.url.host().is_some_and(is_loopback);
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(self.roots.clone()).build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .timeout_connect(STEP_TIMEOUT)
            .timeout_send_request(STEP_TIMEOUT)
            .timeout_send_body(STEP_TIMEOUT)
            .timeout_recv_response(STEP_TIMEOUT)
            .timeout_recv_body(STEP_TIMEOUT)
            .http_status_as_error(false)
            // A redirect would turn the push into a GET, whose success would mean nothing.
            .max_redirects(0)
            .user_agent(concat!("stack-recorder/", env!("CARGO_PKG_VERSION")))
            .build();
        match self.credentials.clone() {
            Some(credentials) => {
                Agent::with_parts(config, connector().chain(credentials), OwnResolver)
            }
            None => Agent::with_parts(config, connector(), OwnResolver),
        }
    }

    pub fn push(&self, agent: &Agent, body: &[u8]) -> Result<(), PushError> {
        let mut request = agent.post(&self.url).content_type("application/proto");
        if let Some(credentials) = &self.credentials {
            request = request.header(AUTHORIZATION, credentials.mask());
        }
        if let Some(tenant) = &self.tenant {
            request = request.header("x-scope-orgid", tenant);
        }
        let unreachable =
            |error| PushError::Server(SinkError::temporary(format!("{}: {error}", self.url)));
        let mut response = request.send(body).map_err(unreachable)?;
        let mut body_text = Vec::new();
        // Only the status decides success, so a failed read is ignored. The body is read for the
        // error message, and so that the connection can be used again.
        let _ = response.body_mut().as_reader().take(64 << 10).read_to_end(&mut body_text);
        let body_text = String::from_utf8_lossy(&body_text).into_owned();
        let body_text =
            self.credentials.iter().fold(body_text, |body_text, secret| secret.redact(body_text));
        let is_series_limit = body_text.to_ascii_lowercase().contains(SERIES_LIMIT);
        let body_text: String = body_text.trim().chars().take(300).collect();
        let why = format!("{} answered {}: {body_text}", self.url, response.status());
        let wait = retry_after(&response);
        match response.status().as_u16() {
            200..300 => Ok(()),
            // A retry would hit the same limit, and the server has already stored the series that
            // fitted.
            429 if is_series_limit => Err(PushError::Part(SinkError::permanent(why))),
            429 | 500 if wait.is_zero() => Err(PushError::Part(SinkError::temporary(why))),
            408 | 429 | 500.. => Err(PushError::Server(SinkError::retry_after(wait, why))),
            _ => Err(PushError::Part(SinkError::permanent(why))),
        }
    }
}

/// The wait that `Retry-After` asks for, in seconds or as a date. Zero if there is no valid header.
fn retry_after(response: &Response<Body>) -> Duration {
    let wait = || {
        let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
        let until =
            || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        value.parse().ok().map(Duration::from_secs).or_else(until)
    };
    wait().unwrap_or_default()
}
