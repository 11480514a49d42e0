//! Parses a request's method, path and query.

use std::time::Duration;

use http::{Method, StatusCode, Uri};
use percent_encoding::percent_decode_str;

use super::endpoint::Endpoint;
use super::response::ErrorResponse;
use crate::expert::BuiltIn;
use crate::profile::SlowerThan;
use crate::serve::sources::{Coverage, Sources};

/// The longest recording. A profile over more time is a job for continuous profiling.
pub(super) const MAX_SECONDS: u64 = 600;

/// How long a source of `Coverage::Interval` records if the request does not say. Go has the same
/// default.
const DEFAULT_DURATION: Duration = Duration::from_secs(30);

pub(super) enum Route {
    Index,
    CommandLine,
    Symbol,
    Work(Work),
}

/// A request that needs a thread.
pub(super) enum Work {
    Profile(ProfileRequest),
    /// The dump of the flight recorder.
    Flight,
}

pub(super) struct ProfileRequest {
    pub endpoint: Endpoint,
    /// How long to record. `None` asks for the totals so far, or for a snapshot.
    pub duration: Option<Duration>,
    pub format: Format,
    pub slower_than: Option<SlowerThan>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Pprof,
    Text,
    Flame,
}

pub(super) fn parse(sources: &Sources, method: &Method, uri: &Uri) -> Result<Route, ErrorResponse> {
    // A router may or may not have taken off the prefix.
    let path = uri.path().split_once("/debug/pprof").map_or(uri.path(), |(_, rest)| rest);
    let name = percent_decode_str(path.strip_prefix('/').unwrap_or(path)).decode_utf8_lossy();
    if name == "symbol" && method == Method::POST {
        return Ok(Route::Symbol);
    }
    if method != Method::GET && method != Method::HEAD {
        return Err(ErrorResponse::new(StatusCode::METHOD_NOT_ALLOWED, "use GET"));
    }
    let mut endpoints = Endpoint::all(sources);
    match (endpoints.iter().position(|endpoint| endpoint.name == name), &*name) {
        (_, "") => Ok(Route::Index),
        (Some(found), _) => parse_query(sources, endpoints.swap_remove(found), uri)
            .map(|it| Route::Work(Work::Profile(it))),
        (None, "flight") => Ok(Route::Work(Work::Flight)),
        (None, "cmdline") => Ok(Route::CommandLine),
        (None, "symbol") => Ok(Route::Symbol),
        (None, _) => {
            let names = Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.name)).join(", ");
            Err(ErrorResponse::new(
                StatusCode::NOT_FOUND,
                format!("no such profile: choose from {names}"),
            ))
        }
    }
}

fn parse_query(
    sources: &Sources,
    endpoint: Endpoint,
    uri: &Uri,
) -> Result<ProfileRequest, ErrorResponse> {
    let bad_request = |message: String| ErrorResponse::new(StatusCode::BAD_REQUEST, message);
    // Other parameters are ignored, since Go's clients send some that mean nothing here.
    let parameter = |name: &str| {
        let mut query = uri.query().unwrap_or_default().split('&');
        query.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    };
    let number = |name: &str, min: u64, max: u64| {
        let given = parameter(name).map(|value| {
            let number = value.parse().ok().filter(|number| (min..=max).contains(number));
            number.ok_or_else(|| {
                bad_request(format!("{name} must be a whole number from {min} to {max}"))
            })
        });
        given.transpose()
    };
    let duration = number("seconds", 1, MAX_SECONDS)?.map(Duration::from_secs);
    let format = match (number("debug", 0, 2)?.unwrap_or(0), number("flame", 0, 1)?.unwrap_or(0)) {
        (0, 0) => Format::Pprof,
        (_, 0) => Format::Text,
        (0, _) => Format::Flame,
        _ => return Err(bad_request("give debug or flame, not both".into())),
    };
    let duration =
        duration.or((endpoint.coverage() == Coverage::Interval).then_some(DEFAULT_DURATION));
    let slower_than =
        parameter("slower_than").map(|text| percent_decode_str(text).decode_utf8_lossy().parse());
    let slower_than =
        slower_than.transpose().map_err(|error| bad_request(format!("slower_than: {error}")))?;
    if slower_than.is_some() && sources.built_in(BuiltIn::Latency).is_none() {
        return Err(bad_request(
            "slower_than needs operations: add Latency to the service's sources".into(),
        ));
    }
    Ok(ProfileRequest { endpoint, duration, format, slower_than })
}
