use std::process::Command;

use stack_recorder::Profile;
use stack_recorder::profile::Mapping;

use crate::Folder;
use crate::support::run;

const PROGRAM: &str = r#"
#include <stdio.h>
void planted(void) {}
int main(void) {
    printf("%lx\n", (unsigned long)planted);
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) putchar(c);
}"#;

#[test]
fn symbols_come_from_the_same_build_only() {
    let folder = Folder::new();
    folder.write("app.c", PROGRAM);
    std::fs::create_dir_all(folder.path("debug/deep")).unwrap();
    let (ours, other) = ("ab".repeat(20), "cd".repeat(20));
    for (name, id) in [("debug/deep/any-name", &ours), ("rebuilt", &other)] {
        let id = format!("-Wl,--build-id=0x{id}");
        run(Command::new("cc").current_dir(&folder.0).args(["-g", "app.c", &id, "-o", name]));
    }
    let printed = run(&mut Command::new(folder.path("debug/deep/any-name")));
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let address = hex(printed.lines().next().unwrap());
    let maps = printed.lines().skip(1).map(|line| line.split([' ', '-']).collect::<Vec<_>>());
    let (range, offset) = maps
        .map(|words| (hex(words[0])..hex(words[1]), words))
        .find(|(range, _)| range.contains(&address))
        .map(|(range, words)| (range, hex(words.iter().skip(2).find(|w| w.len() >= 8).unwrap())))
        .unwrap();

    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("samples", "count")]).unwrap();
    let mapping = builder.add_mapping(Mapping::new("/elsewhere/app", range, offset, &ours));
    let stack = [builder.add_location(Some(mapping), address, &[])];
    builder.add_sample(kind, &[1], &stack, &[]).unwrap();
    builder.build().write_pprof(folder.path("bare.pb.gz")).unwrap();

    assert_eq!(folder.rows("bare.pb.gz"), ["[app] 1 1"]);
    for symbols in ["debug", "debug/deep/any-name"] {
        folder.ok(&format!("convert bare.pb.gz --symbols {symbols} -o named.pb.gz"));
        assert_eq!(folder.rows("named.pb.gz"), ["planted 1 1"]);
    }
    let line = folder.fails(1, "convert bare.pb.gz --symbols rebuilt -o wrong.pb.gz");
    assert!(line.contains(&ours) && line.contains(&other), "{line}");
    assert!(!folder.path("wrong.pb.gz").exists());
}
