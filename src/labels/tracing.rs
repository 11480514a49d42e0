//! Labels and operations from `tracing` spans. Not for signal handlers.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use stack_recorder_core::engine::{
    OpenOperation, RawOperation, is_innermost_scope, labels_in_operation,
};
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::{LabelScope, LabelValue, Labels};

/// A `tracing` layer that labels a thread's samples with the current span: its name as `span`, and
/// the fields that you choose, which a span also inherits from its parents.
///
/// Integers become numeric labels, and everything else text.
///
/// ```
/// use stack_recorder::{LabelLayer, Labels};
/// use tracing_subscriber::layer::SubscriberExt;
///
/// let subscriber = tracing_subscriber::registry().with(LabelLayer::new().field("tenant"));
/// tracing::subscriber::with_default(subscriber, || {
///     let _request = tracing::info_span!("request", tenant = "acme", attempt = 2).entered();
///     let _query = tracing::info_span!("query").entered();
///
///     let labels = Labels::current();
///     let expected = [("span", "query".into()), ("tenant", "acme".into())];
///     assert_eq!(labels.iter().collect::<Vec<_>>(), expected);
/// });
/// ```
#[derive(Clone, Debug, Default)]
pub struct LabelLayer {
    fields: Vec<String>,
    operations: Vec<String>,
}

impl LabelLayer {
    /// A layer that gives only the span's name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also turns the field of this name into a label.
    #[must_use]
    pub fn field(mut self, name: impl Into<String>) -> Self {
        self.fields.push(name.into());
        self
    }

    /// Makes each span of this name an [`Operation`](crate::Operation), from its creation until it
    /// closes. A thread is inside the operation while it is in the span or in one of its children.
    ///
    /// The operation's ID is the span's field `trace_id`, if it has one. For Pyroscope's links to traces,
    /// also choose the [fields](Self::field) `trace_id` and `span_id`.
    #[must_use]
    pub fn operation(mut self, span_name: impl Into<String>) -> Self {
        self.operations.push(span_name.into());
        self
    }

    /// The labels of `base`, with the span's name and those chosen fields that `record` visits.
    fn labels(
        &self,
        base: Option<&SpanLabels>,
        (name, own): (&str, Option<&OpenOperation>),
        record: impl FnOnce(&mut dyn Visit),
    ) -> SpanLabels {
        let inherited =
            base.iter().flat_map(|base| base.labels.iter()).filter(|label| label.0 != "span");
        let labels = inherited.fold(Labels::new(), |set, (key, value)| set.with(key, value));
        let labels = labels.with("span", name);
        let mut visitor = FieldVisitor { fields: &self.fields, labels, operation: own };
        record(&mut visitor);
        let operation =
            own.and_then(OpenOperation::cell).or(base.and_then(|it| it.operation.as_ref()));
        let labels = Arc::new(labels_in_operation(visitor.labels, operation.cloned()));
        SpanLabels { labels, operation: operation.cloned() }
    }
}

/// A span's labels, kept in its extensions.
#[derive(Clone)]
struct SpanLabels {
    labels: Arc<Labels>,
    /// The operation that `labels` enter, which is the span's own or its nearest parent's.
    operation: Option<RawOperation>,
}

/// The operation of a span that is one, kept in its extensions.
struct SpanOperation(OpenOperation);

/// A span that this thread is inside.
struct Entered {
    span: Id,
    labels: SpanLabels,
    scope: Option<LabelScope>,
}

thread_local! {
    /// The spans that this thread is inside, outermost first.
    static ENTERED: RefCell<Vec<Entered>> = const { RefCell::new(Vec::new()) };
}

/// Whether no span and no other scope has been entered since this span. Only then can its labels be
/// replaced on the spot; otherwise the new ones apply when it is next entered.
fn is_innermost(span: &Id) -> bool {
    let is_on_top = |entry: &Entered| {
        entry.span == *span && entry.scope.as_ref().is_some_and(is_innermost_scope)
    };
    ENTERED.try_with(|entered| entered.borrow().last().is_some_and(is_on_top)).unwrap_or(false)
}

/// Changes the entry of a span that this thread is inside. Spans may be left in any order, but
/// scopes may not, so those above it are left and entered again.
fn change_entered(span: &Id, change: impl FnOnce(&mut Vec<Entered>, usize)) {
    let _ = ENTERED.try_with(|entered| {
        let entered = &mut *entered.borrow_mut();
        let Some(at) = entered.iter().rposition(|entry| entry.span == *span) else { return };
        entered[at..].iter_mut().rev().for_each(|entry| entry.scope = None);
        change(entered, at);
        entered[at..].iter_mut().for_each(|entry| entry.scope = Some(entry.labels.labels.enter()));
    });
}

impl<S> Layer<S> for LabelLayer
where
    S: tracing_core::Subscriber + for<'a> LookupSpan<'a>,
{
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let parent = span.parent().and_then(|span| span.extensions().get::<SpanLabels>().cloned());
        let is_operation = self.operations.iter().any(|name| name == span.name());
        let operation = is_operation.then(|| OpenOperation::begin(span.name())).flatten();
        let own = (span.name(), operation.as_ref());
        let labels = self.labels(parent.as_ref(), own, |visit| attributes.record(visit));
        span.extensions_mut().replace(labels);
        if let Some(operation) = operation {
            span.extensions_mut().replace(SpanOperation(operation));
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let before = span.extensions().get::<SpanLabels>().cloned();
        // It is taken out meanwhile, since a field's `Debug` may use the span.
        let operation = span.extensions_mut().remove::<SpanOperation>();
        let own = (span.name(), operation.as_ref().map(|operation| &operation.0));
        let labels = self.labels(before.as_ref(), own, |visit| values.record(visit));
        span.extensions_mut().replace(labels.clone());
        if let Some(operation) = operation {
            span.extensions_mut().replace(operation);
        }
        if is_innermost(id) {
            change_entered(id, |entered, at| entered[at].labels = labels);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let labels =
            context.span(id).and_then(|span| span.extensions().get::<SpanLabels>().cloned());
        let Some(labels) = labels else { return };
        let entry = Entered { span: id.clone(), scope: Some(labels.labels.enter()), labels };
        let _ = ENTERED.try_with(|entered| entered.borrow_mut().push(entry));
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        change_entered(id, |entered, at| drop(entered.remove(at)));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let span = context.span(&id).filter(|_| !self.operations.is_empty());
        if let Some(SpanOperation(operation)) = span.and_then(|span| span.extensions_mut().remove())
        {
            operation.end(!std::thread::panicking());
        }
    }
}

/// Adds the chosen fields to a set of labels.
struct FieldVisitor<'a> {
    fields: &'a [String],
    labels: Labels,
    operation: Option<&'a OpenOperation>,
}

impl FieldVisitor<'_> {
    fn is_label(&self, field: &Field) -> bool {
        self.fields.iter().any(|name| name == field.name())
    }

    /// The operation whose ID the field is.
    fn identified(&self, field: &Field) -> Option<&OpenOperation> {
        self.operation.filter(|_| field.name() == "trace_id")
    }

    fn wants(&self, field: &Field) -> bool {
        self.is_label(field) || self.identified(field).is_some()
    }

    fn add(&mut self, field: &Field, value: LabelValue<'_>) {
        if let Some(operation) = self.identified(field) {
            operation.set_id(&value.to_string());
        }
        if self.is_label(field) {
            self.labels = std::mem::take(&mut self.labels).with(field.name(), value);
        }
    }
}

impl Visit for FieldVisitor<'_> {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        match i64::try_from(value) {
            Ok(number) => self.add(field, number.into()),
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if self.wants(field) {
            self.add(field, LabelValue::Text(&format!("{value:?}")));
        }
    }
}
