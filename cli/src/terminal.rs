//! What goes to standard error: messages of one line each, and progress.

use std::io::Write;
use std::time::Duration;

use anstyle::AnsiColor;
use indicatif::{ProgressBar, ProgressFinish};
use stack_recorder_profile::internal::printable;

pub fn error(message: &str) {
    print_message("error", AnsiColor::Red, message);
}

pub fn warning(message: &str) {
    print_message("warning", AnsiColor::Yellow, message);
}

pub fn note(message: &str) {
    print_message("note", AnsiColor::Cyan, message);
}

/// A line of a list that follows a message.
pub fn list_item(text: &str) {
    let _ = writeln!(anstream::stderr(), "  {}", printable(text));
}

fn print_message(level: &str, color: AnsiColor, message: &str) {
    let style = color.on_default().bold();
    // There is nowhere to report that standard error is closed.
    let _ = writeln!(anstream::stderr(), "{style}{level}:{style:#} {}", printable(message));
}

/// A spinner that says what is being done, on a terminal only. Dropping it clears its line.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(activity: &str) -> Self {
        let progress = Self(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear));
        if !progress.0.is_hidden() {
            progress.set(activity);
            progress.0.enable_steady_tick(Duration::from_millis(100));
        }
        progress
    }

    /// Clears the line while `work` runs, which may show progress and messages of its own.
    pub fn suspend(&self, work: impl FnOnce()) {
        self.0.suspend(work);
    }

    pub fn set(&self, activity: &str) {
        self.0.set_message(printable(activity).into_owned());
    }
}
