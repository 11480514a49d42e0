//! The temporary disk that a recording takes.

use super::*;

#[test]
fn without_a_timeline_the_folder_does_not_grow_with_time_and_survives_a_kill() {
    let folder = folder();
    folder.compile("idle.c", "idle", &[]);
    let printed = folder.record(&[], &["./idle"]).out;
    let numbers =
        Vec::from_iter(printed.split_whitespace().map(|word| word.parse::<i64>().unwrap()));
    let [first, second, slept] = numbers[..] else { panic!("{printed}") };
    // A timeline gains 150 KB. This leaves room for one late stack on each thread.
    assert!(second - first < 15_000, "it grew from {first} to {second} bytes");

    let profile = folder.profile();
    assert_near(under(&profile, "wall", "doze"), 100.0 * slept as f64, 0.25);
    let threads = profile.top("wall", GroupBy::Label("thread_name")).unwrap();
    assert_eq!(threads[0].name, "sleeper");
    assert!(label_values(&profile, "thread_id").len() > 100);
}
