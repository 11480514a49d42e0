//! A sink that pushes to Pyroscope. `series` says what is pushed, and `client` how.

mod client;
mod credentials;
mod series;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::{Duration, SystemTime};

use ureq::http::{HeaderValue, Uri};
use ureq::tls::{Certificate, PemItem, RootCerts, parse_pem};

use super::{Sink, SinkError};
use crate::{Error, Profile};
use client::Client;
use credentials::Credentials;
use series::{Dates, MAX_LABEL_BYTES, MAX_TAGS, Part};

/// Pyroscope's default rate limit, which the parts of a large profile are spaced to keep.
const BYTES_PER_SECOND: f64 = 4e6;

/// Pushes to a Pyroscope server, Grafana Cloud or Grafana Alloy's `pyroscope.receive_http`.
///
/// Each kind goes as a profile of its own, split to stay under Pyroscope's default limits. Network
/// failures and the statuses 408, 429 and 5xx are tried again, from the first part that was not
/// accepted. Pyroscope has no use for numeric labels or negative values, and makes a series of each
/// value of a text label.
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
    /// The start and duration of the latest profile, by which we know it when it comes again.
    latest: Option<(Option<SystemTime>, Duration)>,
    /// Its parts that are still to be sent, and the reason if one was refused for good.
    unsent: VecDeque<Part>,
    refusal: Option<SinkError>,
    dates: Dates,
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
        })?;
        let client = Client { url, roots: RootCerts::WebPki, credentials: None, tenant: None };
        let (tags, unsent, dates) = Default::default();
        Self { client, tags, latest: None, unsent, refusal: None, dates }
            .tag("service_name", service_name)
    }

    /// Adds a label to everything that is pushed.
    ///
    /// # Errors
    /// If the name is not letters, digits and `_`, or starts with a digit or `__`; if either is empty
    /// or over 1,024 bytes; or beyond 20 tags.
    pub fn tag(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let refuse = |why: String| Err(Error::new(format!("the Pyroscope tag {name:?} {why}")));
        if name != series::identifier(name) {
            return refuse(format!("is not a valid name: use {:?}", series::identifier(name)));
        }
        if !(1..=MAX_LABEL_BYTES).contains(&value.len()) {
            return refuse(format!("needs a value of 1 to {MAX_LABEL_BYTES} bytes"));
        }
        self.tags.insert(name.into(), value.into());
        // The service's name is one of them.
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
        let refusal = |_| Error::new("the Pyroscope tenant has a control character: take it out");
        self.client.tenant = Some(HeaderValue::from_str(id).map_err(refusal)?);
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
            return Err(Error::new("there is no certificate in that: give the text of a PEM file"));
        }
        self.client.roots = RootCerts::new_with_certs(&roots);
        Ok(self)
    }
}

impl Sink for Pyroscope {
    fn send(&mut self, profile: &Profile) -> Result<(), SinkError> {
        let identity = Some((profile.start_time(), profile.duration()));
        if self.unsent.is_empty() || self.latest != identity {
            (self.latest, self.refusal) = (identity, None);
            self.unsent.clear();
            for parts in series::parts(profile, &self.tags, &mut self.dates) {
                match parts {
                    Ok(parts) => self.unsent.extend(parts),
                    Err(error) => self.refusal = Some(SinkError::permanent(error)),
                }
            }
        }
        let agent = self.client.agent();
        while let Some(part) = self.unsent.front_mut() {
            let (request, size) = (part.request(&self.tags, &mut self.dates), part.size);
            match request
                .map_err(SinkError::permanent)
                .and_then(|request| self.client.push(&agent, &request))
            {
                Err(error) if error.retry_after.is_some() => return Err(error),
                Err(error) => self.refusal = Some(error),
                Ok(()) => {}
            }
            self.unsent.pop_front();
            if !self.unsent.is_empty() {
                std::thread::sleep(Duration::from_secs_f64(size as f64 / BYTES_PER_SECOND));
            }
        }
        self.refusal.take().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Pyroscope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Pyroscope");
        fields.field("url", &self.client.url).field("tags", &self.tags).finish_non_exhaustive()
    }
}
