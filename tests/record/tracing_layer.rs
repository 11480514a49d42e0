use stack_recorder::LabelLayer;
use tracing::{field, info_span};
use tracing_subscriber::layer::SubscriberExt;

use super::*;
use crate::support::isolated;

#[test]
fn spans_label_samples_even_when_they_change_or_end_out_of_order() {
    isolated(|| {
        let layer = LabelLayer::new().field("tenant").field("rows");
        let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
        let recorder = unnamed().start().unwrap();
        let request = info_span!("request", tenant = %"acme", secret = "hidden").entered();
        EVENTS.record([1, 1]);
        let query = info_span!("query", rows = field::Empty).entered();
        EVENTS.record([1, 10]);
        query.record("rows", 3);
        drop(request);
        EVENTS.record([1, 100]);
        drop(query);
        EVENTS.record([1, 1000]);

        let profile = recorder.stop().unwrap();
        assert_eq!(by_label(&profile, "span"), map([("request", 1), ("query", 110), ("-", 1000)]));
        assert_eq!(by_label(&profile, "tenant"), map([("acme", 111), ("-", 1000)]));
        assert_eq!(by_label(&profile, "rows"), map([("3", 100), ("-", 1011)]));
        assert_eq!(by_label(&profile, "secret"), map([("-", 1111)]));
    });
}

#[test]
fn recording_a_field_leaves_inner_scopes_alone() {
    let _default = tracing::subscriber::set_default(
        tracing_subscriber::registry().with(LabelLayer::new().field("rows")),
    );
    let query = info_span!("query", rows = field::Empty).entered();
    let _scope = stack_recorder::Labels::new().with("tenant", "acme").enter();
    query.record("rows", 3);
    assert_eq!(stack_recorder::Labels::current().get("tenant"), Some("acme".into()));
}
