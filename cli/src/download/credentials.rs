//! Decides which credentials are sent to which server.
//!
//! A URL's own user and password go to that URL's origin. `STACKREC_TOKEN` goes to the origins in
//! `STACKREC_TOKEN_ORIGINS`, or without that list to the origin of the first URL that needs it.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use crate::failure::{Failure, Result};

/// The token is an environment variable because other users can see a process's arguments.
const TOKEN: &str = "STACKREC_TOKEN";
const TOKEN_ORIGINS: &str = "STACKREC_TOKEN_ORIGINS";

/// A scheme, a host and a port. Two URLs may share credentials only if they share all three.
#[derive(PartialEq)]
pub struct Origin {
    is_https: bool,
    host: String,
    port: u16,
}

impl Origin {
    /// `None` unless it is a valid `http` or `https` URL.
    pub fn of(url: &Uri) -> Option<Self> {
        let (is_https, default_port) = match &*url.scheme_str()?.to_ascii_lowercase() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return None,
        };
        let host = url.host().filter(|host| !host.is_empty())?;
        let port = match url.authority()?.as_str().rsplit('@').next()?.strip_prefix(host)? {
            "" | ":" => default_port,
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        Some(Self { is_https, host: host.to_ascii_lowercase(), port })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_https { "https" } else { "http" };
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

/// The user and password in a URL.
struct Login {
    user: Vec<u8>,
    password: Vec<u8>,
}

impl Login {
    fn of(url: &Uri) -> Option<Self> {
        let (login, _host) = url.authority()?.as_str().rsplit_once('@')?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let [user, password] = [user, password].map(|text| percent_decode_str(text).collect());
        Some(Self { user, password })
    }

    fn encoded(&self) -> String {
        BASE64_STANDARD.encode([&self.user[..], &self.password].join(&b':'))
    }
}

/// The secrets of one command.
pub struct Credentials {
    token: Option<String>,
    token_origins: Vec<Origin>,
    /// Each form in which a server might quote a secret back.
    secrets: Vec<String>,
}

impl Credentials {
    /// `urls` are all of the command's URLs, the inputs before the bases.
    pub fn new<'a>(urls: impl Iterator<Item = &'a str>) -> Result<Self> {
        let urls: Vec<Uri> = urls.filter_map(|url| url.parse().ok()).collect();
        let variable = |name| {
            let value = std::env::var(name).ok().filter(|_| !urls.is_empty())?;
            Some(value.trim().to_owned()).filter(|value| !value.is_empty())
        };
        let token = variable(TOKEN);
        let token_origins = match variable(TOKEN_ORIGINS) {
            Some(list) => parse_origins(&list)?,
            None => Vec::from_iter(
                urls.iter().find(|url| Login::of(url).is_none()).and_then(Origin::of),
            ),
        };
        Ok(Self::with_logins(&urls, token, token_origins))
    }

    /// Only the user and password in `url`, for a server that the command's arguments do not name.
    pub fn without_token(url: &str) -> Self {
        Self::with_logins(url.parse().ok().as_slice(), None, Vec::new())
    }

    fn with_logins(urls: &[Uri], token: Option<String>, token_origins: Vec<Origin>) -> Self {
        let mut secrets = Vec::from_iter(token.clone());
        for login in urls.iter().filter_map(Login::of) {
            // A user without a password is a token.
            let secret = if login.password.is_empty() { &login.user } else { &login.password };
            secrets.extend([login.encoded(), String::from_utf8_lossy(secret).into_owned()]);
        }
        secrets.retain(|secret| !secret.is_empty());
        Self { token, token_origins, secrets }
    }

    /// The `Authorization` header for `origin`, which is that of the URL `given` or of a redirect
    /// from it.
    pub fn header(&self, given: &Uri, origin: &Origin) -> Option<String> {
        match login_for(given, origin) {
            Some(login) => Some(format!("Basic {}", login.encoded())),
            None if self.token_origins.contains(origin) => {
                self.token.as_ref().map(|token| format!("Bearer {token}"))
            }
            None => None,
        }
    }

    /// What to do when `origin` has answered that a request is unauthorized.
    pub fn advice(&self, given: &Uri, origin: &Origin) -> String {
        if login_for(given, origin).is_some() {
            format!("correct the URL's user and password, or leave them out and set {TOKEN}")
        } else if self.token.is_some() && !self.token_origins.contains(origin) {
            format!("{TOKEN} was not sent there: to allow that, list {origin} in {TOKEN_ORIGINS}")
        } else {
            format!("set {TOKEN} to the service's token")
        }
    }

    /// Takes the secrets out of text that came from a server.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }
}

fn login_for(given: &Uri, origin: &Origin) -> Option<Login> {
    Login::of(given).filter(|_| Origin::of(given).as_ref() == Some(origin))
}

fn parse_origins(list: &str) -> Result<Vec<Origin>> {
    let origin = |text: &str| {
        let url = text.parse::<Uri>().ok().filter(|url| url.path() == "/");
        url.as_ref().and_then(Origin::of).ok_or_else(|| {
            Failure::Usage(format!(
                "{TOKEN_ORIGINS} must list origins, without paths, such as \
                 https://a.example,http://b.example:6060"
            ))
        })
    };
    list.split([',', ' ']).filter(|text| !text.is_empty()).map(origin).collect()
}
