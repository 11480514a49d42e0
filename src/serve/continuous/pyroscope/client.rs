//! One push over HTTP, and what its answer means.

use std::io::Read;
use std::time::{Duration, SystemTime};

use ureq::http::header::{AUTHORIZATION, RETRY_AFTER};
use ureq::http::{HeaderValue, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::transport::Connector;
use ureq::{Agent, Body};

use super::credentials::Credentials;
use super::socket::{OwnResolver, connector};
use crate::serve::SinkError;
use crate::serve::loopback::is_loopback;

/// For each step of a request.
const TIME_LIMIT: Option<Duration> = Some(Duration::from_secs(10));

/// In the 429 with which Pyroscope's v1 storage refuses a new series. Its rate limit is a 429 too.
const SERIES_LIMIT: &str = "series limit";

/// Why a push was not accepted.
pub(super) enum Rejection {
    /// The server answered about this part, and may well take another.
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
    /// An agent keeps its connection open, so one serves the parts of a profile.
    pub fn agent(&self) -> Agent {
        let is_local = self.url.host().is_some_and(is_loopback);
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(self.roots.clone()).build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .timeout_connect(TIME_LIMIT)
            .timeout_send_request(TIME_LIMIT)
            .timeout_send_body(TIME_LIMIT)
            .timeout_recv_response(TIME_LIMIT)
            .timeout_recv_body(TIME_LIMIT)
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

    pub fn push(&self, agent: &Agent, body: &[u8]) -> Result<(), Rejection> {
        let mut request = agent.post(&self.url).content_type("application/proto");
        if let Some(credentials) = &self.credentials {
            request = request.header(AUTHORIZATION, credentials.mask());
        }
        if let Some(tenant) = &self.tenant {
            request = request.header("x-scope-orgid", tenant);
        }
        let unreachable =
            |error| Rejection::Server(SinkError::temporary(format!("{}: {error}", self.url)));
        let mut response = request.send(body).map_err(unreachable)?;
        let mut said = Vec::new();
        // The status is the answer. Reading on lets the connection be used again.
        let _ = response.body_mut().as_reader().take(64 << 10).read_to_end(&mut said);
        let said = String::from_utf8_lossy(&said).into_owned();
        let said = self.credentials.iter().fold(said, |said, secret| secret.strike_from(said));
        let is_series_limit = said.to_ascii_lowercase().contains(SERIES_LIMIT);
        let said: String = said.trim().chars().take(300).collect();
        let why = format!("{} answered {}: {said}", self.url, response.status());
        let wait = retry_after(&response);
        match response.status().as_u16() {
            200..300 => Ok(()),
            // Waiting makes no room, and the server has stored the series that came before the limit.
            429 if is_series_limit => Err(Rejection::Part(SinkError::permanent(why))),
            429 | 500 if wait.is_zero() => Err(Rejection::Part(SinkError::temporary(why))),
            408 | 429 | 500.. => Err(Rejection::Server(SinkError::retry_after(wait, why))),
            _ => Err(Rejection::Part(SinkError::permanent(why))),
        }
    }
}

/// The header holds seconds or a date.
fn retry_after(response: &Response<Body>) -> Duration {
    let wait = || {
        let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
        let until =
            || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        value.parse().ok().map(Duration::from_secs).or_else(until)
    };
    wait().unwrap_or_default()
}
