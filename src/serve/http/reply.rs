//! Responses, with the headers that Go's have.

use std::fmt::Write;

use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderValue};
use http_body_util::Full;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::endpoint::Endpoint;
use super::route::{Format, MAX_SECONDS, Order};
use crate::format::{FlameGraph, printable};
use crate::serve::Sources;
use crate::serve::sources::Nature;
use crate::{Error, Profile};

pub(super) type Response = http::Response<Full<Bytes>>;

const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";

/// What is escaped in a URL or a file's name. The rest is plain text in a header and in HTML too.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// The links are relative, so that they work under any prefix. A router hides from us whether the
/// page's address ends in a slash, so the script sees to that.
const INDEX_HEAD: &str = r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>/debug/pprof/</title><link rel="icon" href="data:,">
<script>if (!location.pathname.endsWith("/")) history.replaceState(null, "", location.pathname + "/")</script>
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { margin: 2em } th { text-align: left } th, td { padding: .15em 1.5em .15em 0 }
td + td:not(:last-child) { white-space: nowrap }
</style>
<h1>/debug/pprof/</h1>
<table><tr><th>Profile<th colspan="2">View as<th>Covers<th>Shows
"#;

/// An error response. `go tool pprof` shows its line to the user.
pub(super) struct Refusal {
    status: StatusCode,
    why: String,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, why: why.into() }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<Refusal> for Response {
    fn from(Refusal { status, why }: Refusal) -> Self {
        let mut response = text(format!("{}\n", printable(&why)));
        *response.status_mut() = status;
        let advice: &[_] = match status {
            StatusCode::UNAUTHORIZED => {
                &[("www-authenticate", "Bearer"), ("www-authenticate", r#"Basic realm="pprof""#)]
            }
            StatusCode::METHOD_NOT_ALLOWED => &[("allow", "GET, HEAD")],
            StatusCode::TOO_MANY_REQUESTS => &[("retry-after", "5")],
            _ => &[],
        };
        for &(name, value) in [("x-go-pprof", "1")].iter().chain(advice) {
            response.headers_mut().append(name, HeaderValue::from_static(value));
        }
        response
    }
}

fn content(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub(super) fn text(text: String) -> Response {
    content(TEXT, text)
}

pub(super) fn command_line() -> Response {
    let arguments: Vec<_> = std::env::args_os().map(|word| word.into_encoded_bytes()).collect();
    content(TEXT, arguments.join(&0))
}

/// Profiles come with all the names that the process can find. But `go tool pprof` asks for any
/// that are missing, and gives up on the profile if it gets an error.
pub(super) fn no_symbols() -> Response {
    content(TEXT, "num_symbols: 0\n")
}

pub(super) fn profile(profile: &Profile, order: &Order) -> Result<Response, Error> {
    let unwritable =
        |cause: std::io::Error| Error::new(format!("cannot encode the profile: {cause}"));
    let mut body = Vec::new();
    match order.format {
        Format::Flame => {
            Ok(content(HTML, FlameGraph::new(profile).title(order.endpoint.name).to_html()))
        }
        Format::Text => {
            if let Some(shown) = profile.default_sample_type_index() {
                let shown = printable(profile.sample_types()[shown].name());
                body = format!("{}\n\nStacks by {shown}:\n", profile.to_string().trim_end()).into();
            }
            profile.write_folded_to(&mut body).map_err(unwritable)?;
            Ok(content(TEXT, body))
        }
        Format::Pprof => {
            profile.write_pprof_to(&mut body).map_err(unwritable)?;
            let mut response = content("application/octet-stream", body);
            let name = utf8_percent_encode(order.endpoint.name, ESCAPED);
            let is_delta = order.time.is_some() && order.endpoint.nature() != Nature::Interval;
            let suffix = if is_delta { "-delta" } else { "" };
            if let Ok(value) = format!("attachment; filename=\"{name}{suffix}\"").try_into() {
                response.headers_mut().insert(header::CONTENT_DISPOSITION, value);
            }
            Ok(response)
        }
    }
}

pub(super) fn index(sources: &Sources) -> Response {
    let mut page = String::from(INDEX_HEAD);
    for endpoint in Endpoint::all(sources) {
        let link = utf8_percent_encode(endpoint.name, ESCAPED);
        let covers = match endpoint.nature() {
            Nature::Totals => "all so far",
            Nature::Moment => "this moment",
            Nature::Interval => "the next 30 s",
        };
        let _ = writeln!(
            page,
            "<tr><td><a href=\"./{link}\">{}</a><td><a href=\"./{link}?flame=1\">flame graph</a>\
             <td><a href=\"./{link}?debug=1\">text</a><td>{covers}<td>{}",
            escape(endpoint.name),
            escape(&endpoint.about),
        );
    }
    let _ = writeln!(
        page,
        "</table>\n<p>Add <code>?seconds=N</code> for the change over the next N seconds, up to \
         {MAX_SECONDS}. <a href=\"./cmdline\">cmdline</a> has the program's arguments."
    );
    content(HTML, page)
}

/// For the content of an element.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
