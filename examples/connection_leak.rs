//! A connection leak, found with `hold`: a profile shows what is open now, by the stack that
//! opened it.
//!
//! The planted problem: when `refund` fails, it parks its connection for a retry that never comes.

use stack_recorder::{Error, Hold, Kind, StackRecorder, Unit};

static OPEN: Kind<1> = Kind::new("connections", [("open_connections", Unit::Count)]);

struct Connection {
    _counted: Hold,
}

/// Stands in for a database driver.
fn connect() -> Connection {
    Connection { _counted: OPEN.hold([1]) }
}

fn purchase() {
    let _connection = connect();
}

fn refund(order: u32, retries: &mut Vec<Connection>) {
    let connection = connect();
    if order.is_multiple_of(10) {
        retries.push(connection);
    }
}

fn main() -> Result<(), Error> {
    let recorder = StackRecorder::builder().register(&OPEN).start()?;

    let mut retries = Vec::new();
    for order in 0..200 {
        purchase();
        refund(order, &mut retries);
    }

    let profile = recorder.snapshot()?;
    profile.write_pprof("connection_leak.pb.gz")?;
    println!("{profile}");
    println!("To see who opened them: go tool pprof -traces connection_leak.pb.gz");
    Ok(())
}
