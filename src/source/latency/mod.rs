//! [`Latency`]: turns operations on. The engine counts and labels them: see `buffer::operations`. Nothing
//! here may run in a signal handler.

mod slowest;

use std::sync::Arc;

pub(crate) use slowest::offer as offer_slowest;
use slowest::{SLOWEST, Slowest};
use stack_recorder_core::engine::{OPERATIONS, follow_forks};
use stack_recorder_profile::internal::latency::OWN;

use super::contention::blocked_by;
use crate::buffer::operations::Name;
use crate::expert::Draft;
use crate::{Source, Subscription, Timeline};

/// Counts and times each [`Operation`](crate::Operation), and files every other sample under the
/// operation that it was taken in.
///
/// | Sample type | Stack | Meaning |
/// |---|---|---|
/// | `operations`, `latency` | The operation's name | Their exact number, and the sum of their nanoseconds |
/// | `slowest` | The same | The latency of the three slowest of each name, with the labels `id` and `start_time` |
/// | `blocked_by` | Where a lock's holder unlocked | The time that operations waited for it. It is there if the recorder has [`Contention`](crate::Contention) |
///
/// Each sample of each of the recorder's kinds that is taken inside an operation has these labels:
///
/// | Label | Value |
/// |---|---|
/// | `operation` | The name of the innermost operation |
/// | `latency` | The nanoseconds that it took in the end, rounded down by less than a tenth |
/// | `outcome` | `cancelled` if it was dropped unfinished or by a panic, and `running` if it has not ended. Its `latency` is then its age. Otherwise there is no such label |
/// | `outer_operation`, `outer_latency`, `outer_outcome` | The same for the outermost operation, if they are nested |
///
/// ```
/// use stack_recorder::format::SlowReport;
/// use stack_recorder::{Kind, Latency, Operation, StackRecorder, Unit};
///
/// static QUERIES: Kind<1> = Kind::new("queries", [("queries", Unit::Count)]);
///
/// let recorder = StackRecorder::builder().register(Latency::default()).register(&QUERIES).start()?;
/// for rows in [1, 1, 1, 40] {
///     let _export = Operation::begin("export");
///     QUERIES.record([rows]);
///     std::thread::sleep(std::time::Duration::from_millis(rows as u64));
/// }
/// let profile = recorder.stop()?;
/// assert!(profile.slower_than("40ms".parse()?)?.total("queries") >= Some(40));
/// println!("{}", SlowReport::new(&profile)?);
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a source does nothing until a recorder registers it"]
pub struct Latency {
    /// `Some` while the recorder runs.
    slowest: Option<Arc<Slowest>>,
}

impl Source for Latency {
    fn subscriptions(&self) -> Vec<Subscription> {
        let slices = Timeline::default().markers().title_label(OWN.operation);
        vec![
            Subscription::new(&OPERATIONS).timeline(slices),
            Subscription::new(&SLOWEST),
            blocked_by(),
        ]
    }

    fn before_start(&mut self) {
        follow_forks();
        self.slowest = Some(Slowest::new());
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.slowest.iter().for_each(|slowest| slowest.add_to(draft));
        if Name::are_used_up() {
            draft.warn(format!(
                "operations have more than {} names, and further ones are under {}; name each by its \
                 route, and give what differs to `with_id`",
                Name::MAX,
                Name::OTHER
            ));
        }
    }

    fn stop(&mut self) {
        self.slowest = None;
    }
}
