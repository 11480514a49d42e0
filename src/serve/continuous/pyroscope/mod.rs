//! A sink that pushes to Pyroscope. `series` splits a profile into parts that the server accepts,
//! `retry_queue` decides which part to send next, and `client` sends it over HTTP.

mod client;
mod credentials;
mod retry_queue;
mod series;
mod socket;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use ureq::http::{HeaderValue, Uri};
use ureq::tls::{Certificate, PemItem, RootCerts, parse_pem};

use super::sink::{Sink, SinkError};
use crate::expert::PerProcess;
use crate::{Error, ErrorKind, Profile};
use client::{Client, PushError};
use credentials::Credentials;
use retry_queue::RetryQueue;
use series::{MAX_LABEL_BYTES, MAX_TAGS, Timestamps};

/// Pyroscope's default rate limit. The parts of a large profile are spaced out to stay under it.
const BYTES_PER_SECOND: f64 = 4e6;

/// The tag that gives each process its own series. Pyroscope's `__session_id__` would not do that,
/// since the server deletes that label by default.
const PROCESS_TAG: &str = "process_instance";
static PROCESS_INSTANCE: PerProcess<ProcessInstance> = PerProcess::new();

/// Pushes to a Pyroscope server, Grafana Cloud or Grafana Alloy's `pyroscope.receive_http`.
///
/// Each kind goes as a profile of its own, split to stay under Pyroscope's default limits. Network
/// failures and the statuses 408, 429 and 5xx are tried again, and a part that the server keeps
/// refusing does not hold up the others. Pyroscope has no use for numeric labels or negative values,
/// and makes a series of each value of a text label.
///
/// The tag `process_instance` tells processes apart. It is the process's ID and a random number,
/// unless you give it a value with [`tag`](Self::tag).
///
/// ```
/// use stack_recorder::serve::Pyroscope;
///
/// # let password = "";
/// let sink = Pyroscope::new("https://profiles.example.com", "checkout")?
///     .tag("region", "eu-west")?
///     .basic_auth("123456", password)?;
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[must_use = "a sink does nothing until it is given to `Continuous`"]
pub struct Pyroscope {
    client: Client,
    tags: BTreeMap<String, String>,
    queue: RetryQueue,
    /// The [`ProcessInstance`] that filled `queue`, by which a fork is noticed.
    queue_owner: String,
    timestamps: Timestamps,
}

impl Pyroscope {
    /// Pushes to the server at this URL, such as `http://localhost:4040`, as this `service_name`.
    /// HTTPS trusts Mozilla's root certificates, and the usual proxy variables are honoured.
    ///
    /// # Errors
    /// If the URL is not a plain `http` or `https` one, or the name is empty or too long.
    pub fn new(url: &str, service_name: &str) -> Result<Self, Error> {
        let push = format!("{}/push.v1.PusherService/Push", url.trim_end_matches('/'));
        let push = push.parse().ok().filter(|push: &Uri| {
            matches!(push.scheme_str(), Some("http" | "https"))
                && push.host().is_some_and(|host| !host.is_empty())
                && !url.contains(['@', '?', '#'])
        });
        // The URL is not repeated here, since it may hold a password.
        let url = push.ok_or_else(|| {
            Error::new(
                "the Pyroscope URL must be like https://host:4040, without a query or a user: \
                 give credentials to basic_auth or bearer_token",
            )
            .with_kind(ErrorKind::InvalidInput)
        })?;
        let client = Client { url, roots: RootCerts::WebPki, credentials: None, tenant: None };
        let (tags, queue, queue_owner, timestamps) = Default::default();
        Self { client, tags, queue, queue_owner, timestamps }.tag("service_name", service_name)
    }

    /// Adds a label to everything that is pushed.
    ///
    /// # Errors
    /// If the name is not letters, digits and `_`, or starts with a digit or `__`; if either is empty
    /// or over 1,024 bytes; or beyond 20 tags.
    pub fn tag(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let refuse = |why: String| {
            Err(Error::new(format!("the Pyroscope tag {name:?} {why}"))
                .with_kind(ErrorKind::InvalidInput))
        };
        if name != series::identifier(name) {
            return refuse(format!("is not a valid name: use {:?}", series::identifier(name)));
        }
        if !(1..=MAX_LABEL_BYTES).contains(&value.len()) {
            return refuse(format!("needs a value of 1 to {MAX_LABEL_BYTES} bytes"));
        }
        self.tags.insert(name.into(), value.into());
        // `service_name` is stored as a tag, but does not count towards the limit.
        if self.tags.len() > MAX_TAGS + 1 {
            return refuse(format!("is beyond the limit of {MAX_TAGS}: give fewer"));
        }
        Ok(self)
    }

    /// Authenticates with a user and a password, as Grafana Cloud asks.
    ///
    /// # Errors
    /// If the user's name has a colon.
    pub fn basic_auth(mut self, user: &str, password: &str) -> Result<Self, Error> {
        self.client.credentials = Some(Credentials::basic(user, password)?);
        Ok(self)
    }

    /// Authenticates with a token.
    ///
    /// # Errors
    /// If it has a control character.
    pub fn bearer_token(mut self, token: &str) -> Result<Self, Error> {
        self.client.credentials = Some(Credentials::bearer(token.trim())?);
        Ok(self)
    }

    /// Names the tenant, for a server that has several.
    ///
    /// # Errors
    /// If it has a control character.
    pub fn tenant(mut self, id: &str) -> Result<Self, Error> {
        let invalid = |_| {
            Error::new("the Pyroscope tenant has a control character: take it out")
                .with_kind(ErrorKind::InvalidInput)
        };
        self.client.tenant = Some(HeaderValue::from_str(id).map_err(invalid)?);
        Ok(self)
    }

    /// Trusts the certificates in this PEM text, in place of Mozilla's.
    ///
    /// # Errors
    /// If it has none.
    pub fn root_certificates(mut self, pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        let certificate = |item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        };
        let roots: Vec<Certificate<'static>> =
            parse_pem(pem.as_ref()).map_while(Result::ok).filter_map(certificate).collect();
        if roots.is_empty() {
            let why = "there is no certificate in that: give the text of a PEM file";
            return Err(Error::new(why).with_kind(ErrorKind::InvalidData));
        }
        self.client.roots = RootCerts::new_with_certs(&roots);
        Ok(self)
    }
}

impl Sink for Pyroscope {
    fn send(&mut self, profile: &Profile) -> Result<(), SinkError> {
        let instance = &PROCESS_INSTANCE.get().0;
        if self.queue_owner != *instance {
            // In a forked child, the unsent parts are the parent's to send.
            (self.queue, self.queue_owner) = (RetryQueue::default(), instance.clone());
        }
        let mut tags = self.tags.clone();
        tags.entry(PROCESS_TAG.into()).or_insert_with(|| instance.clone());

        self.queue.add(profile, || series::parts(profile, &tags, &mut self.timestamps));
        let (agent, mut pause) = (self.client.agent(), Duration::ZERO);
        self.queue.send(|part| {
            std::thread::sleep(pause);
            pause = Duration::from_secs_f64(part.size as f64 / BYTES_PER_SECOND);
            let request = part.request(&tags, &mut self.timestamps);
            let request = request.map_err(|error| PushError::Part(SinkError::permanent(error)))?;
            self.client.push(&agent, &request)
        })
    }
}

/// The process's ID and a random number. The ID alone is the same in many containers.
struct ProcessInstance(String);

impl Default for ProcessInstance {
    fn default() -> Self {
        // Forked children inherit the keys of `RandomState`, so the time tells those apart.
        let random = RandomState::new().hash_one(SystemTime::now());
        Self(format!("{}-{random:016x}", std::process::id()))
    }
}

impl fmt::Debug for Pyroscope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Pyroscope");
        fields.field("url", &self.client.url).field("tags", &self.tags).finish_non_exhaustive()
    }
}
