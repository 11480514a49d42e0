//! Kinds whose source cannot see what they measure. Their profiles and traces have a warning in place
//! of totals, since a zero would look like an answer. Not for signal handlers.

/// Gives the warning if the source cannot see at the moment. It is called under the locks of the engine
/// and of a trace, so it must not wait for anything that could need those.
pub(crate) type WhyUnseen = fn() -> Option<String>;

/// Which of a recorder's kinds are unseen.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Unseen {
    /// Their positions among the recorder's kinds.
    pub kinds: Vec<usize>,
    pub warnings: Vec<String>,
}

impl Unseen {
    /// Asks the sources. `checks` has an entry for each of the recorder's kinds.
    pub fn now(checks: &[Option<WhyUnseen>]) -> Self {
        let mut unseen = Self::default();
        for (kind, check) in checks.iter().enumerate() {
            if let Some(warning) = check.and_then(|why| why()) {
                unseen.kinds.push(kind);
                unseen.warnings.push(warning);
            }
        }
        unseen.warnings.dedup();
        unseen
    }
}
