//! Inputs that are URLs of a server in this process.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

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
    // The page has this test's source too, but not with the password before the server's address.
    assert!(
        page.contains(&format!(r#""facts":["{}""#, at("", "visits")))
            && page.contains("take_a_url")
    );
    assert!(!page.contains(&format!("sesame@{}", server.address())));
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

/// Serves folded stacks, and tells the `Authorization` header of each request.
///
/// `/private` refuses a request without one, `/to/URL` redirects, and `/echo/STATUS` quotes it.
struct Server {
    address: String,
    headers: mpsc::Receiver<String>,
}

impl Server {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (tell, headers)) = (listener.local_addr().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let header = head.iter().find_map(|line| line.strip_prefix("authorization: "));
                let path = head[0].split(' ').nth(1).unwrap();
                let (status, body) = match (path.strip_prefix("/to/"), path.strip_prefix("/echo/"))
                {
                    (Some(url), _) => (format!("302 Found\r\nLocation: {url}"), ""),
                    (_, Some(status)) => (format!("{status} Echo"), header.unwrap()),
                    _ if path == "/private" && header.is_none() => ("401 Who".into(), ""),
                    _ => ("200 OK".into(), "main 1\n"),
                };
                tell.send(header.unwrap_or("none").to_owned()).unwrap();
                let fields = format!("Content-Type: text/plain\r\nContent-Length: {}", body.len());
                let reply =
                    format!("HTTP/1.1 {status}\r\nConnection: close\r\n{fields}\r\n\r\n{body}");
                stream.write_all(reply.as_bytes()).unwrap();
            }
        });
        Self { address: address.to_string(), headers }
    }

    fn seen(&self) -> String {
        Vec::from_iter(self.headers.try_iter()).join(", ")
    }
}

#[test]
fn each_secret_goes_only_to_its_own_origin() {
    let (folder, a, b) = (Folder::new(), Server::start(), Server::start());
    let top = |arguments: &str, origins: &str| {
        let fill = |text: &str| text.replace("{a}", &a.address).replace("{b}", &b.address);
        let mut top = Command::new(STACKREC);
        top.arg("top").args(fill(arguments).split(' ')).env("STACKREC_TOKEN", "sesame");
        folder.output(top.env("STACKREC_TOKEN_ORIGINS", fill(origins)))
    };
    // The password is `p@ss`.
    const BASIC: &str = "Basic bWU6cEBzcw==";
    const BEARER: &str = "Bearer sesame";
    for (arguments, origins, at_a, at_b) in [
        ("http://{a}/ http://{b}/ http://{a}/x", "", &[BEARER, BEARER][..], &["none"][..]),
        ("--base http://{b}/ http://{a}/", "", &[BEARER], &["none"]),
        ("http://{a}/ http://{b}/", "http://{a},http://{b}/", &[BEARER], &[BEARER]),
        ("http://{a}/ http://{b}/", "https://{a},http://{b}", &["none"], &[BEARER]),
        ("http://me:p%40ss@{a}/ http://{b}/", "", &[BASIC], &[BEARER]),
        ("http://me:p%40ss@{a}/", "http://{a}", &[BASIC], &[]),
        ("http://{a}/to/http://{b}/", "", &[BEARER], &["none"]),
        ("http://me:p%40ss@{a}/to/http://{b}/", "", &[BASIC], &["none"]),
        ("http://{a}/to//private", "", &[BEARER, "none", BEARER], &[]),
        ("http://me:p%40ss@{a}/to/http://{a}/private", "", &[BASIC, "none", BASIC], &[]),
    ] {
        let run = top(arguments, origins);
        assert_eq!(run.code, Some(0), "{arguments}: {}", run.err);
        assert_eq!((a.seen(), b.seen()), (at_a.join(", "), at_b.join(", ")), "{arguments}");
    }

    let cure = format!("list http://{} in STACKREC_TOKEN_ORIGINS", b.address);
    for (arguments, origins, words) in [
        ("http://{a}/ http://{b}/private", "", &*cure),
        ("http://me:p%40ss@{a}/to/http://{b}/private", "", &cure),
        ("http://{a}/echo/400", "", "Bearer [secret]"),
        ("http://{a}/echo/200", "", "Bearer [secret]"),
        ("http://me:p%40ss@{a}/echo/500", "", "Basic [secret]"),
        ("http://{a}/", "{a}", "must list origins"),
    ] {
        let error = top(arguments, origins).err;
        assert!(error.contains(words) && !error.contains("sesame"), "{arguments}: {error}");
    }
    assert_eq!(b.seen(), "none, none");
}
