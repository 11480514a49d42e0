//! The pprof format: gzipped protocol buffers, as in `proto/profile.proto`.
//!
//! pprof has no fields for warnings and kinds. They are stored as comments, which `go tool pprof`
//! keeps when it merges files.

mod message;
mod read;
mod write;

pub(super) use read::read;

/// Starts a comment that holds a warning.
const WARNING: &str = "warning: ";

/// The comment of a file whose sample types were all unseen. They are there only because viewers
/// refuse a file that has none.
const NO_TOTALS: &str = "# no totals";

/// Starts a comment that holds a [`FrameRule`](crate::FrameRule).
const FRAME_RULE: &str = "# frames: ";

/// Starts a comment that gives a sample type's kind: `# kind of written: writes`. The `#` keeps it
/// out of the heading of pprof's reports.
fn kind_prefix(sample_type: &str) -> String {
    // The name's colons are escaped, because the reader takes the first colon for the end of the
    // name.
    format!("# kind of {}: ", sample_type.replace('%', "%25").replace(':', "%3A"))
}
