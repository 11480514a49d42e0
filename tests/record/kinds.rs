//! What `Kind` and `DynKind` have in common, and the errors of declaring and sampling them.

use stack_recorder::{DynKind, ErrorKind, LabelValue, Sampling, Subscription};

use super::*;
use crate::support::isolated;

#[test]
fn a_timer_of_any_width_counts_in_the_first_value_and_times_in_the_last() {
    static WIDE: Kind<3> =
        Kind::new("wide", [("a", Unit::Count), ("b", Unit::Count), ("c", Unit::Nanoseconds)]);
    isolated(|| {
        let one = DynKind::new("one", &[("d", "nanoseconds")]).unwrap();
        let two = DynKind::new("two", &[("e", "count"), ("f", "nanoseconds")]).unwrap();
        let builder = StackRecorder::builder().register(&WIDE).register(one).register(two);
        let recorder = builder.symbolize(false).start().unwrap();
        let [c, d, f] =
            [WIDE.time(), one.time(), two.time()].map(|timer| timer.stop().as_nanos() as i64);
        let profile = recorder.stop().unwrap();
        let totals = ["a", "b", "c", "d", "e", "f"].map(|name| profile.total(name).unwrap());
        assert_eq!(totals, [1, 0, c, d, 1, f]);
        assert_eq!(profile.warnings(), [""; 0]);
    });
}

#[test]
fn a_dynamic_kinds_keyed_hold_can_be_taken_back_and_given_another_key() {
    isolated(|| {
        let kind = DynKind::new("blocks", &[("held", "bytes")]).unwrap();
        let recorder = StackRecorder::builder().register(kind).symbolize(false).start().unwrap();
        let held = || recorder.snapshot().unwrap().total("held").unwrap();
        kind.hold_keyed(1, &[10]);
        kind.hold_keyed(2, &[200]);
        kind.take_hold(1).leave_under(3);
        kind.release(1);
        assert_eq!(held(), 210);
        drop(kind.take_hold(2));
        assert_eq!(held(), 10);
        kind.release(3);
        assert_eq!(held(), 0);
    });
}

#[test]
fn static_labels_are_told_apart_by_address_and_length() {
    static LABELS: [(&str, LabelValue<'_>); 2] =
        [("result", LabelValue::Text("hit")), ("result", LabelValue::Text("miss"))];
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        // All from one place, so that only the labels can keep the records apart.
        for (labels, size) in [(&LABELS[..1], 1), (&LABELS[1..], 20), (&LABELS[..], 300)] {
            EVENTS.sample([1, size]).unwrap().static_labels(labels).record();
        }
        assert_eq!(by_label(&recorder.stop().unwrap(), "result"), map([("hit", 1), ("miss", 320)]));
    });
}

#[test]
fn wrong_declarations_and_rates_are_invalid_input() {
    assert_eq!(DynKind::new("empty", &[]).unwrap_err().kind(), ErrorKind::InvalidInput);
    for sampling in [Sampling::probability(2.0), Sampling::by_weight(2, 100)] {
        let subscription = Subscription::new(&EVENTS).sampling(sampling);
        let error = StackRecorder::builder().register(subscription).start().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
}
