//! The kinds of the errors that the services return.

use std::time::Duration;

use stack_recorder::serve::{Continuous, Folder, PprofService, Pyroscope, SinkError, Sources};
use stack_recorder::{ErrorKind, Profile};

use crate::support::isolated;
use crate::{TIMEOUT, orders_recorder};

#[test]
fn bad_settings_are_invalid_input() {
    let pyroscope = || Pyroscope::new("http://localhost:4040", "shop").unwrap();
    let errors = [
        Pyroscope::new("localhost", "shop").unwrap_err(),
        pyroscope().tag("not a name", "value").unwrap_err(),
        pyroscope().basic_auth("user:password", "").unwrap_err(),
        pyroscope().tenant("two\nlines").unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
    assert_eq!(pyroscope().root_certificates("text").unwrap_err().kind(), ErrorKind::InvalidData);
}

#[test]
fn a_taken_port_is_in_use() {
    isolated(|| {
        let serve = |port| PprofService::new(Sources::none()).unwrap().serve(port);
        let first = serve(0).unwrap();
        assert_eq!(serve(first.address().port()).unwrap_err().kind(), ErrorKind::InUse);
    });
}

#[test]
fn continuous_profiling_tells_a_bad_interval_from_a_failed_sink() {
    isolated(|| {
        let sink = |_: &Profile| Err(SinkError::permanent("the disk is full"));
        let start = |interval| Continuous::start(orders_recorder(), interval, sink);
        assert_eq!(start(Duration::ZERO).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(start(TIMEOUT).unwrap().stop(TIMEOUT).unwrap_err().kind(), ErrorKind::Io);

        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(Folder::new(file.path().join("profiles")).unwrap_err().kind(), ErrorKind::Io);
    });
}
