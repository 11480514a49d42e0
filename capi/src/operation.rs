//! Operations. A new name allocates, so these are not for signal handlers.

use crate::arguments::{Out, Text};
use crate::slot::Slot;
use crate::status::Status;

type Operation = Slot<stack_recorder::Operation, 7>;

#[unsafe(no_mangle)]
extern "C" fn stackrec_operation_begin(name: Text, id: Text, operation: Out<Operation>) -> Status {
    let Some(operation) = operation.map(Slot::clear) else { return Status::ErrorNull };
    match (name.get(), id.optional()) {
        (Ok(name), Ok(id)) => {
            let begun = stack_recorder::Operation::begin(name);
            operation.put(if let Some(id) = id { begun.with_id(id) } else { begun });
            Status::Ok
        }
        (Err(status), _) | (_, Err(status)) => status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_operation_end(operation: Option<&mut Operation>) -> Status {
    let Some(operation) = operation else { return Status::ErrorNull };
    drop(operation.take());
    Status::Ok
}
