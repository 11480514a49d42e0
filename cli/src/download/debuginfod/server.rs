//! Downloads one file, within limits on time and size.
//!
//! ureq can limit the time of a whole body, but cannot tell a large file from a stalled one. So a thread
//! reads the response and passes on its pieces, and the caller stops waiting when they stop coming.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use ureq::http::StatusCode;

use crate::download::{self, Credentials};
use crate::terminal::Progress;

/// As in elfutils, a server must send this much within each `DEBUGINFOD_TIMEOUT`.
const PIECE_BYTES: u64 = 100 << 10;

/// `None` is no limit.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The longest wait for a piece.
    pub silence: Option<Duration>,
    /// The longest download.
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
}

pub enum Answer {
    Found,
    NotFound,
    /// With the variable that sets the limit.
    OverLimit(&'static str),
}

enum Event {
    Length(u64),
    Piece(Vec<u8>),
    End(Result<Answer, String>),
}

/// Writes the body at `url` to `file`. The error says why the server is of no use.
pub fn fetch(url: &str, limits: Limits, file: &mut File) -> Result<Answer, String> {
    let (activity, start) = (format!("fetching {}", download::name(url)), Instant::now());
    let progress = Progress::new(&activity);
    let (sender, events) = mpsc::sync_channel(4);
    let url = url.to_owned();
    // Once `events` is dropped, the thread ends at its next piece, or else with the process.
    let reader = move || drop(sender.send(Event::End(read(&url, &sender))));
    std::thread::Builder::new().spawn(reader).map_err(|error| error.to_string())?;

    let (mut received, mut length) = (0, None);
    loop {
        let silence = limits.silence.unwrap_or(Duration::MAX);
        let time_left = limits.time.map_or(Duration::MAX, |it| it.saturating_sub(start.elapsed()));
        match events.recv_timeout(silence.min(time_left)) {
            Ok(Event::End(result)) => return result,
            // Only a server that has begun to answer is given another chance with the next file.
            _ if limits.time.is_some_and(|time| start.elapsed() >= time) && received > 0 => {
                return Ok(Answer::OverLimit("DEBUGINFOD_MAXTIME"));
            }
            Ok(Event::Length(bytes)) => length = Some(bytes),
            Ok(Event::Piece(piece)) => {
                received += piece.len() as u64;
                file.write_all(&piece).map_err(|error| format!("cannot store it: {error}"))?;
            }
            Err(_) if time_left < silence => return Err("DEBUGINFOD_MAXTIME has passed".into()),
            Err(_) => {
                return Err(format!(
                    "it has stalled for {} s (DEBUGINFOD_TIMEOUT)",
                    silence.as_secs()
                ));
            }
        }
        if limits.bytes.is_some_and(|most| received.max(length.unwrap_or(0)) > most) {
            return Ok(Answer::OverLimit("DEBUGINFOD_MAXSIZE"));
        }
        let whole = length.map_or(String::new(), |bytes| format!(" of {}", ByteSize(bytes)));
        progress.set(&format!("{}{whole}: {activity}", ByteSize(received)));
    }
}

fn read(url: &str, events: &SyncSender<Event>) -> Result<Answer, String> {
    let credentials = Credentials::without_token(url);
    let response = download::get(url, &credentials, None)?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => return Ok(Answer::NotFound),
        status => return Err(status.to_string()),
    }
    let send = |event| events.send(event).map_err(|error| error.to_string());
    response.body().content_length().map(Event::Length).map_or(Ok(()), send)?;
    let mut body = response.into_body().into_reader();
    loop {
        let mut piece = Vec::new();
        match body.by_ref().take(PIECE_BYTES).read_to_end(&mut piece) {
            Ok(0) => return Ok(Answer::Found),
            Ok(_) => send(Event::Piece(piece))?,
            Err(error) => return Err(credentials.redact(&error.to_string())),
        }
    }
}
