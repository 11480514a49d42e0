//! Fetches an input that is given as a URL.

use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use ureq::Agent;
use ureq::http::Uri;

use crate::failure::{Failure, Result};

/// In the environment, where other users cannot see it.
const TOKEN: &str = "STACKREC_TOKEN";

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// Beyond the recording itself, which is 30 s unless the URL says otherwise.
const ANSWER_LIMIT: Duration = Duration::from_secs(120);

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
    // A password with a bare slash or question mark looks like a port, and then like a path.
    let start = &rest[..rest.find(['/', '?']).unwrap_or(rest.len())];
    let has_host = start.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    let before_host = if has_host { start } else { rest }.rfind('@');
    let rest = &rest[before_host.map_or(0, |at| at + 1)..];
    format!("{scheme}://{}", rest.split('?').next().unwrap_or(rest))
}

/// The body of a successful response.
pub fn open(url: &str) -> Result<impl Read + use<>> {
    let failure = |why: String| Failure::Failed(format!("cannot fetch {}: {why}", name(url)));
    let uri: Uri = url.parse().map_err(|_| failure("it is not a valid URL".into()))?;
    if !cfg!(feature = "https") && uri.scheme_str() == Some("https") {
        return Err(failure("this stackrec was built without its feature https".into()));
    }
    let mut request = agent(&uri).get(&uri);
    if let Some(token) = std::env::var(TOKEN).ok().filter(|token| !token.is_empty()) {
        request = request.header("authorization", format!("Bearer {}", token.trim()));
    }
    let (head, body) = request.call().map_err(|error| failure(error.to_string()))?.into_parts();
    let is = |media: &str| {
        head.headers
            .get("content-type")
            .is_some_and(|of| of.as_bytes().starts_with(media.as_bytes()))
    };
    let mut said = String::new();
    match head.status.as_u16() {
        200..300 if is("text/html") => {
            Err(failure("it is a web page; name a profile, such as /debug/pprof/heap".into()))
        }
        200..300 => Ok(body.into_reader()),
        401 => Err(failure(format!("{}; set {TOKEN} to the service's token", head.status))),
        _ if is("text/plain") && body.into_reader().take(500).read_to_string(&mut said).is_ok() => {
            Err(failure(format!("{}: {}", head.status, said.trim())))
        }
        _ => Err(failure(head.status.to_string())),
    }
}

fn agent(url: &Uri) -> Agent {
    let seconds = url.query().unwrap_or_default().split('&').find_map(|pair| {
        pair.strip_prefix("seconds=").and_then(|seconds| seconds.parse::<u32>().ok())
    });
    let recording = Duration::from_secs(seconds.unwrap_or(30).into());
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
    Agent::config_builder()
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_LIMIT))
        .timeout_global(Some(recording + ANSWER_LIMIT))
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
        .build()
        .into()
}
