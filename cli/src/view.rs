//! `stackrec view`: writes the flame graph's page, with source, to a temporary file, and opens it in a browser.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use clap::Args;

use crate::failure::{Failure, Result};
use crate::input::Inputs;
use crate::output::{self, Page};
use crate::selection::Selection;
use crate::sources::Sources;
use crate::terminal::{self, Progress};

#[derive(Args)]
pub struct View {
    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    inputs: Inputs,

    #[command(flatten)]
    selection: Selection,
}

impl View {
    pub fn run(self) -> Result {
        let (page, loaded) = Page::load(self.inputs, &self.selection, Some(&self.sources))?;

        // The graph is drawn before the file is made, so that Ctrl-C leaves no file behind.
        let progress = Progress::new("drawing");
        let html = page.graph(&loaded)?.to_html();
        drop(progress);
        loaded.profile.warnings().iter().for_each(|warning| terminal::warning(warning));

        let write_failure = |error| {
            let folder = env::temp_dir();
            Failure::Failed(format!("cannot write in {}: {error}; set TMPDIR", folder.display()))
        };
        // Only this user can read the file. It is kept after we exit, since the browser opens it
        // later.
        let page = tempfile::Builder::new().prefix("stackrec-").suffix(".html").tempfile();
        let mut page = page.map_err(write_failure)?;
        page.write_all(html.as_bytes()).map_err(write_failure)?;
        let (_, page) = page.keep().map_err(|failure| write_failure(failure.error))?;

        if let Err(why) = open_browser(&page) {
            terminal::note(&format!("{why}, so open this file yourself"));
        }
        output::print(|out| writeln!(out, "{}", page.display()))
    }
}

fn open_browser(page: &Path) -> std::result::Result<(), String> {
    let browser = browser().ok_or("there is no browser here")?;
    let mut command = Command::new(&browser);
    command.arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // A browser may run for days, so it is not waited for.
    command.spawn().map(drop).map_err(|error| format!("cannot run {}: {error}", browser.display()))
}

fn browser() -> Option<OsString> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    variable("BROWSER").or_else(|| match env::consts::OS {
        "macos" => Some("open".into()),
        "windows" => Some("explorer".into()),
        // Without a display, xdg-open would start a text browser, which cannot draw the graph.
        _ => variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".into()),
    })
}
