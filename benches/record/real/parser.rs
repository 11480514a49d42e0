//! syn, parsing the source of loom's runtime at the version in `Cargo.lock`.

use std::hint::black_box;
use std::path::PathBuf;

use super::Pass;

/// Where Cargo has unpacked loom, which it builds for every benchmark.
fn loom_folder() -> Option<PathBuf> {
    let lock = include_str!("../../../Cargo.lock").split_once("name = \"loom\"")?.1;
    let name = format!("loom-{}", lock.split('"').nth(1)?);
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".cargo")))?;
    let registries = home.join("registry/src").read_dir().ok()?.flatten();
    registries.map(|registry| registry.path().join(&name)).find(|folder| folder.is_dir())
}

pub fn prepare() -> Pass {
    let folder =
        loom_folder().expect("this needs loom's source in Cargo's cache: run `cargo fetch`");
    let entries = folder.join("src/rt").read_dir().unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let files: Vec<String> = paths.iter().flat_map(std::fs::read_to_string).collect();
    Box::new(move || files.iter().for_each(|file| drop(black_box(syn::parse_file(file).unwrap()))))
}
