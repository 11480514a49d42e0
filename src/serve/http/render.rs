//! Renders the response for each route: a profile in the format asked for, the index page, the
//! command line and the symbol table.

use std::fmt::Write;

use http::header;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use stack_recorder_profile::internal::escape_html;

use super::endpoint::Endpoint;
use super::response::{HTML, Response, TEXT, content};
use super::route::{Format, MAX_SECONDS, ProfileRequest};
use crate::format::{FlameGraph, SlowReport, printable};
use crate::serve::sources::{Coverage, Sources};
use crate::{Error, ErrorKind, Profile};

/// The bytes that are percent-encoded in a link or a file name. Those that remain need no escaping
/// in a header or in HTML either.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// The start of the index page. Its links are relative, so that they work under any prefix. That
/// needs the page's address to end in a slash, and a router hides from us whether it does, so the
/// script adds one.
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

pub(super) fn command_line() -> Response {
    let arguments: Vec<_> = std::env::args_os().map(|word| word.into_encoded_bytes()).collect();
    content(TEXT, arguments.join(&0))
}

/// The response for `/symbol`. Profiles already have every name that the process can find, but `go
/// tool pprof` asks here for any that are missing, and gives up on the profile if it gets an error.
pub(super) fn no_symbols() -> Response {
    content(TEXT, "num_symbols: 0\n")
}

pub(super) fn flight() -> Result<Response, Error> {
    let mut response = content("application/octet-stream", crate::flight::dump_latest()?);
    let disposition = header::HeaderValue::from_static("attachment; filename=\"flight.pftrace\"");
    response.headers_mut().insert(header::CONTENT_DISPOSITION, disposition);
    Ok(response)
}

pub(super) fn slow_report(profile: &Profile, request: &ProfileRequest) -> Result<Response, Error> {
    let report =
        request.slower_than.into_iter().fold(SlowReport::new(profile)?, SlowReport::slower_than);
    let warnings =
        profile.warnings().iter().map(|warning| format!("warning: {}\n", printable(warning)));
    Ok(content(TEXT, warnings.chain([report.to_string()]).collect::<String>()))
}

/// `whole` is the profile without the request's `slower_than`, which only a flame graph needs.
pub(super) fn profile(
    profile: &Profile,
    whole: Option<&Profile>,
    request: &ProfileRequest,
) -> Result<Response, Error> {
    let encoding_error = |cause: std::io::Error| {
        Error::new(format!("cannot encode the profile: {cause}")).with_kind(ErrorKind::Io)
    };
    let mut body = Vec::new();
    match request.format {
        Format::Flame => {
            let mut graph = FlameGraph::new(profile).title(request.endpoint.name);
            if let Some((whole, limit)) = whole.zip(request.slower_than) {
                graph = graph.part_of(whole, format!("slower_than={limit}"));
            }
            Ok(content(HTML, graph.to_html()))
        }
        Format::Text => {
            if let Some(shown) = profile.default_sample_type_index() {
                let shown = printable(profile.sample_types()[shown].name());
                body = format!("{}\n\nStacks by {shown}:\n", profile.to_string().trim_end()).into();
            } else {
                // There are no totals, and the warnings say why.
                body = format!("{profile}\n").into();
            }
            profile.write_folded_to(&mut body).map_err(encoding_error)?;
            Ok(content(TEXT, body))
        }
        Format::Pprof => {
            profile.write_pprof_to(&mut body).map_err(encoding_error)?;
            let mut response = content("application/octet-stream", body);
            let name = utf8_percent_encode(request.endpoint.name, ESCAPED);
            let is_delta =
                request.duration.is_some() && request.endpoint.coverage() != Coverage::Interval;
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
        let covers = match endpoint.coverage() {
            Coverage::Totals => "all so far",
            Coverage::Snapshot => "this moment",
            Coverage::Interval => "the next 30 s",
        };
        let flame = match endpoint.is_slow_report() {
            true => String::new(),
            false => format!("<a href=\"./{link}?flame=1\">flame graph</a>"),
        };
        let _ = writeln!(
            page,
            "<tr><td><a href=\"./{link}\">{}</a><td>{flame}\
             <td><a href=\"./{link}?debug=1\">text</a><td>{covers}<td>{}",
            escape_html(endpoint.name),
            escape_html(&endpoint.description),
        );
    }
    let _ = writeln!(
        page,
        "</table>\n<p>Add <code>?seconds=N</code> for the change over the next N seconds, up to \
         {MAX_SECONDS}, and <code>?slower_than=40ms</code> or <code>p99</code> for the slow operations \
         alone. <a href=\"./flight\">flight</a> is the flight recorder's trace. <a href=\"./cmdline\">cmdline</a> has the program's arguments."
    );
    content(HTML, page)
}
