//! Fetches an input that is given as a URL, and debug files.

mod credentials;
pub mod debuginfod;

use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use ureq::http::{Response, Uri};
use ureq::{Agent, Body, ResponseExt};

pub use credentials::Credentials;

use crate::failure::{Failure, Result};
use credentials::Origin;

const INVALID: &str = "it is not a valid URL";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The time allowed on top of the recording itself, which takes 30 s unless the URL says otherwise.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);

/// The argument as a URL, if it is one.
pub fn url(argument: &Path) -> Option<&str> {
    let is_web = |scheme: &str| ["http", "https"].contains(&&*scheme.to_ascii_lowercase());
    argument
        .to_str()
        .filter(|text| text.split_once("://").is_some_and(|(scheme, _)| is_web(scheme)))
}

/// The URL for messages: without its user, its password and its query, which may be a signature.
pub fn name(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    // If a password has an unescaped slash or question mark, its start looks like a port and its
    // rest like a path. So when the port is not a number, everything up to the last `@` is removed.
    let start = &rest[..rest.find(['/', '?']).unwrap_or(rest.len())];
    let has_host = start.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    let before_host = if has_host { start } else { rest }.rfind('@');
    let rest = &rest[before_host.map_or(0, |at| at + 1)..];
    format!("{scheme}://{}", rest.split('?').next().unwrap_or(rest))
}

/// The body of a successful response.
pub fn open(url: &str, credentials: &Credentials) -> Result<impl Read + use<>> {
    let failure = |why: String| Failure::Failed(format!("cannot fetch {}: {why}", name(url)));
    let given: Uri = url.parse().unwrap_or_default();
    let response = get(url, credentials, Some(time_limit(&given))).map_err(failure)?;
    let origin = Origin::of(response.get_uri()).or_else(|| Origin::of(&given));
    let origin = origin.ok_or_else(|| failure(INVALID.into()))?;

    let (head, body) = response.into_parts();
    let has_content_type = |media: &str| {
        head.headers
            .get("content-type")
            .is_some_and(|of| of.as_bytes().starts_with(media.as_bytes()))
    };
    let mut body_text = String::new();
    match head.status.as_u16() {
        200..300 if has_content_type("text/html") => {
            Err(failure("it is a web page; name a profile, such as /debug/pprof/heap".into()))
        }
        200..300 => Ok(body.into_reader()),
        401 => Err(failure(format!("{}; {}", head.status, credentials.advice(&given, &origin)))),
        _ if has_content_type("text/plain")
            && body.into_reader().take(64 << 10).read_to_string(&mut body_text).is_ok() =>
        {
            // Redact before cutting, since half of a secret would not be recognized.
            let body_text: String =
                credentials.redact(body_text.trim()).chars().take(500).collect();
            Err(failure(format!("{}: {body_text}", head.status)))
        }
        _ => Err(failure(head.status.to_string())),
    }
}

/// The response, whatever its status, or else why there is none.
fn get(
    url: &str,
    credentials: &Credentials,
    time_limit: Option<Duration>,
) -> std::result::Result<Response<Body>, String> {
    let given: Uri = url.parse().map_err(|_| INVALID)?;
    let origin = Origin::of(&given).ok_or(INVALID)?;
    if !cfg!(feature = "https") && given.scheme_str() == Some("https") {
        return Err("this stackrec was built without its feature https".into());
    }
    let get = |url: &Uri, authorization: Option<String>| {
        let mut request = agent(url, time_limit).get(without_login(url));
        if let Some(authorization) = authorization {
            request = request.header("authorization", authorization);
        }
        request.call().map_err(|error| credentials.redact(&error.to_string()))
    };
    let response = get(&given, credentials.header(&given, &origin))?;

    // ureq drops the `Authorization` header at every redirect. If the last server refused the
    // request, and we have credentials for its origin, ask it again with them.
    let last = response.get_uri();
    let origin = Origin::of(last).unwrap_or(origin);
    if response.status().is_client_error()
        && *last != without_login(&given)
        && let Some(authorization) = credentials.header(&given, &origin)
    {
        return get(last, Some(authorization));
    }
    Ok(response)
}

/// ureq would send a URL's user and password without decoding their percent escapes.
fn without_login(url: &Uri) -> Uri {
    let mut parts = url.clone().into_parts();
    parts.authority = parts.authority.and_then(|all| all.as_str().rsplit('@').next()?.parse().ok());
    Uri::from_parts(parts).unwrap_or_default()
}

fn time_limit(url: &Uri) -> Duration {
    let seconds = url.query().unwrap_or_default().split('&').find_map(|pair| {
        pair.strip_prefix("seconds=").and_then(|seconds| seconds.parse::<u32>().ok())
    });
    Duration::from_secs(seconds.unwrap_or(30).into()) + RESPONSE_TIMEOUT
}

fn agent(url: &Uri, time_limit: Option<Duration>) -> Agent {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
    Agent::config_builder()
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(time_limit)
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
        .build()
        .into()
}
