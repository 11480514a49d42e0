use stack_recorder::Profile;
use stack_recorder::profile::{Label, Line, Mapping};

#[test]
fn equal_samples_are_summed_across_kinds_and_label_orders() {
    let mut builder = Profile::builder();
    let stack = [builder.add_named_location("f")];
    let (a, b) = (Label::text("a", "1"), Label::number("b", 2, ""));
    let first = builder.add_kind("first", [("x", "count")]).unwrap();
    builder.add_sample(first, &[1], &stack, &[a, b]).unwrap();
    builder.add_sample(first, &[5], &stack, &[]).unwrap();
    let second = builder.add_kind("second", [("y", "count"), ("z", "bytes")]).unwrap();
    builder.add_sample(second, &[2, -3], &stack, &[b, a]).unwrap();
    let profile = builder.build();
    let values: Vec<_> = profile.samples().map(|sample| sample.values()).collect();
    assert_eq!(values, [[1, 2, -3], [5, 0, 0]]);
    assert_eq!((profile.total("z"), profile.total("w")), (Some(-3), None));
}

#[test]
fn totals_saturate_whatever_the_order() {
    let total = |values: &[i64]| {
        let mut builder = Profile::builder();
        let kind = builder.add_kind("k", [("x", "count")]).unwrap();
        for (address, &value) in (1..).zip(values) {
            let stack = [builder.add_location(None, address, &[])];
            builder.add_sample(kind, &[value], &stack, &[]).unwrap();
        }
        builder.build().total("x").unwrap()
    };
    assert_eq!(total(&[i64::MAX, 1]), i64::MAX);
    assert_eq!(total(&[i64::MIN, -1]), i64::MIN);
    assert_eq!(total(&[i64::MAX, 5, -6]), i64::MAX - 1);
}

#[test]
fn two_libraries_can_share_an_address() {
    let mut builder = Profile::builder();
    let [a, b] = ["/lib/a.so", "/lib/b.so"].map(|path| {
        let mapping = builder.add_mapping(Mapping::new(path, 0x1000..0x2000, 0x400, ""));
        builder.add_location(Some(mapping), 0x1010, &[])
    });
    let inlined = builder.add_location(None, 7, &[Line::new("inner"), Line::new("outer")]);
    let kind = builder.add_kind("k", [("x", "count")]).unwrap();
    builder.add_sample(kind, &[1], &[a, b, inlined], &[]).unwrap();
    let profile = builder.build();
    let frames = profile.samples().flat_map(|sample| sample.frames());
    let frames: Vec<_> = frames.map(|f| format!("{} {}", f.name(), f.is_inlined())).collect();
    assert_eq!(frames, ["a.so+0x410 false", "b.so+0x410 false", "inner true", "outer false"]);
}

#[test]
fn mistakes_get_errors_and_change_nothing() {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("x", "count")]).unwrap();
    assert_eq!(builder.add_kind("k", [("x", "count")]).unwrap(), kind);
    let foreign = Profile::builder().add_named_location("f");
    for (result, expected) in [
        (builder.add_kind("j", [("", "count")]).map(drop), "empty sample type name"),
        (builder.add_kind("j", [("x", "bytes")]).map(drop), r#"already in kind "k""#),
        (builder.add_kind("j", [("y", ""), ("y", "")]).map(drop), r#"already in kind "j""#),
        (builder.add_kind("k", [("y", "count")]).map(drop), r#"two kinds named "k""#),
        (builder.add_sample(kind, &[1, 2], &[], &[]), "has 2 values"),
        (builder.add_sample(kind, &[1], &[foreign], &[]), "another builder"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let profile = builder.build();
    assert_eq!((profile.sample_types().len(), profile.samples().len()), (1, 0));
}
