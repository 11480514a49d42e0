//! Compares a profile with the lines that `play` gives.

use stack_recorder::Profile;
use stack_recorder::profile::Sample;

/// Each function has what it measured, within 5%, and nothing else has much.
#[track_caller]
pub fn assert_as_played(profile: &Profile, lines: &str) {
    let (mut faults, mut accounted) = (Vec::new(), 0);
    for line in lines.lines() {
        let [sample_type, function, least, most, lock] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{lines}");
        };
        let [least, most] = [least, most].map(|number| number.parse::<i64>().unwrap());
        let is_it = |sample: &Sample<'_>| {
            // sled's own functions are between its caller and its lock.
            let mut names = sample.frames().map(|frame| frame.name());
            let leaf = match function.contains("::database::") {
                true => names.find(|name| name == function),
                false => names.next(),
            };
            let label = sample.label("lock").map_or("none".into(), |name| name.to_string());
            leaf.as_deref() == Some(function) && label == lock
        };
        let column = profile.sample_type_index(sample_type).unwrap();
        let found: i64 = profile.samples().filter(is_it).map(|it| it.values()[column]).sum();
        if !(least - least / 20..=most + most / 20).contains(&found) {
            faults.push(format!("{found} for {line}"));
        }
        accounted += if sample_type == "wait" { found } else { 0 };
    }
    assert!(faults.is_empty() && accounted > 0, "{faults:#?}\n{profile}");

    // One idle thread would add 400 ms. The scenes' own locks may add a little.
    let [wait, delay] = ["wait", "delay"].map(|of| profile.total(of).unwrap());
    assert!(
        wait - accounted < 300_000_000,
        "{wait} ns, of which {accounted} were planted\n{profile}"
    );
    // A wait that is still open when the process exits has no holder yet.
    assert!((wait - delay).abs() < wait / 1000, "wait {wait}, delay {delay}");
}
