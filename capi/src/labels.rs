//! Labels, and the sets of them that a thread enters. Entering and leaving a set may run in a signal
//! handler; making one allocates.

use stack_recorder::{LabelValue, Labels};

use crate::arguments::{Out, Text, array, handle_out};
use crate::slot::Slot;
use crate::status::{Failure, Status, guarded};

type LabelScope = Slot<stack_recorder::LabelScope, 7>;

#[repr(C)]
pub struct Label {
    pub key: Text,
    pub text: Text,
    pub number: i64,
}

impl Label {
    /// The key and the value. Any context.
    pub fn read(&self) -> Result<(&str, LabelValue<'_>), Status> {
        let value = self.text.optional()?.map_or(LabelValue::Number(self.number), LabelValue::Text);
        Ok((self.key.get()?, value))
    }

    /// As [`read`](Self::read), with an error message.
    pub fn read_or_explain(&self) -> Result<(&str, LabelValue<'_>), Failure> {
        let key = self.key.required_str("a label's key")?;
        self.read()
            .map_err(|status| Failure::bad_argument(status, &format!("the text of label {key:?}")))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stackrec_labels_new(
    labels: *const Label,
    count: usize,
    set: Out<Option<Box<Labels>>>,
) -> Status {
    guarded(|| {
        let (out, mut set) = (handle_out(set, "set")?, Labels::new());
        // SAFETY: the header requires `count` labels at `labels`.
        let labels = unsafe { array(labels, count) };
        for label in labels.map_err(|status| Failure::bad_argument(status, "labels"))? {
            let (key, value) = label.read_or_explain()?;
            set = set.with(key, value);
        }
        *out = Some(Box::new(set));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_labels_free(set: Option<Box<Labels>>) {
    drop(set);
}

/// Any context.
#[unsafe(no_mangle)]
extern "C" fn stackrec_labels_enter(set: Option<&Labels>, scope: Out<LabelScope>) -> Status {
    let (Some(set), Some(scope)) = (set, scope.map(Slot::clear)) else { return Status::ErrorNull };
    scope.put(set.enter());
    Status::Ok
}

/// Any context.
#[unsafe(no_mangle)]
extern "C" fn stackrec_labels_leave(scope: Option<&mut LabelScope>) -> Status {
    let Some(scope) = scope else { return Status::ErrorNull };
    drop(scope.take());
    Status::Ok
}
