//! Inputs that are URLs of a server in this process.

use std::process::Command;

use stack_recorder::serve::{PprofService, Sources};
use stack_recorder::{Kind, Profile, Unit};

use crate::{Folder, STACKREC};

static VISITS: Kind<1> = Kind::new("visits", [("visits", Unit::Count)]);

#[test]
fn top_view_and_convert_take_a_url() {
    let service = PprofService::new(Sources::none().register(&VISITS)).unwrap();
    let (folder, server) = (Folder::new(), service.bearer_token("sesame").serve(0).unwrap());
    VISITS.record([12]);
    let at =
        |user: &str, path: &str| format!("http://{user}{}/debug/pprof/{path}", server.address());
    let url = at("me:sesame@", "visits");

    assert!(folder.rows(&url)[0].ends_with("top_view_and_convert_take_a_url 12 12"));
    let page = std::fs::read_to_string(folder.ok(&format!("view {url}")).trim()).unwrap();
    assert!(page.contains("take_a_url") && !page.contains("sesame"));
    let mut convert = Command::new(STACKREC);
    convert.args(["convert", &at("", "visits"), "-o", "b.pb.gz"]).env("STACKREC_TOKEN", "sesame");
    assert_eq!(folder.output(&mut convert).err, "");
    assert_eq!(Profile::read(folder.path("b.pb.gz")).unwrap().totals(), [12]);

    for (url, words) in [
        (at("me:open-sesame@", "visits"), "set STACKREC_TOKEN"),
        (at("me:sesame@", "visit"), "404 Not Found: no such profile: choose from visits"),
        (at("", "visits@2?signature=sesame"), "/debug/pprof/visits@2: 401"),
        (at("me:sesame@", ""), "it is a web page"),
        ("http://".into(), "not a valid URL"),
    ] {
        let error = folder.fails(1, &format!("top {url}"));
        assert!(error.contains(words) && !error.contains("sesame"), "{error}");
    }
}
