//! The pprof format: gzipped protocol buffers, as in `proto/profile.proto`.
//!
//! What pprof has no field for travels in comments, which pprof keeps when it merges.

mod message;
mod read;
mod wire;
mod write;

pub(super) use read::read;

/// Starts a comment that holds a warning.
const WARNING: &str = "warning: ";

/// Starts a comment that gives a sample type's kind: `# kind of written: writes`. The `#` keeps it
/// out of the heading of pprof's reports.
fn kind_prefix(sample_type: &str) -> String {
    // The first colon must be the one that ends the name.
    format!("# kind of {}: ", sample_type.replace('%', "%25").replace(':', "%3A"))
}
