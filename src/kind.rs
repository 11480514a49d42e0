//! The engine's view of a kind, which is declared in `stack-recorder-core`. Any context.

pub(crate) use stack_recorder_core::DynKind;
#[cfg(test)]
pub(crate) use stack_recorder_core::Unit;
pub(crate) use stack_recorder_core::engine::{
    KindInternals, Loss, MAX_VALUES, RecordDetail, declare_kind,
};
