//! Slow queries, with the SQL as the leaf of each stack. The database client only copies the
//! statement into the record; normalizing it happens later, on the profiler's own thread.
//!
//! The planted problem: `list_orders` asks for each order's customer by itself.

use std::time::{Duration, Instant};

use stack_recorder::{
    Error, Kind, Payload, PayloadWriter, Record, StackRecorder, Subscription, Unit,
};

static QUERIES: Kind<3> = Kind::new(
    "queries",
    [("queries", Unit::Count), ("rows", Unit::Other("rows")), ("querying", Unit::Nanoseconds)],
);

struct Query<'a> {
    rows: u32,
    sql: &'a str,
}

impl<'a> Payload<'a> for Query<'a> {
    fn write(&self, out: &mut PayloadWriter<'_>) {
        out.put(&self.rows.to_le_bytes());
        out.put(self.sql.as_bytes());
    }

    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (rows, sql) = bytes.split_first_chunk()?;
        // A statement over the size limit may have been cut inside a character.
        Some(Self { rows: u32::from_le_bytes(*rows), sql: sql.utf8_chunks().next()?.valid() })
    }
}

/// Stands in for a database client.
fn execute(sql: &str, rows: u32) {
    let began = Instant::now();
    std::thread::sleep(Duration::from_millis(2));
    if let Some(event) = QUERIES.sample([1, 0, began.elapsed().as_nanos() as i64]) {
        event.record_with(&Query { rows, sql });
    }
}

fn interpret(record: &mut Record<'_>) {
    let Some(Query { rows, sql }) = record.payload() else { return };
    if sql == "SELECT 1" {
        return record.discard();
    }
    let words = sql.split(' ').map(|word| if word.parse::<u64>().is_ok() { "?" } else { word });
    record.push_frame(&words.collect::<Vec<_>>().join(" "));
    record.set_value(1, rows.into());
    record
        .set_label("table", sql.split(' ').skip_while(|word| *word != "FROM").nth(1).unwrap_or(""));
}

fn list_orders() {
    execute("SELECT * FROM orders LIMIT 40", 40);
    for customer in 0..40 {
        execute(&format!("SELECT name FROM customers WHERE id = {customer}"), 1);
    }
}

fn main() -> Result<(), Error> {
    let queries = Subscription::new(&QUERIES).interpreter(interpret);
    let recorder = StackRecorder::builder().register(queries).start()?;

    execute("SELECT 1", 1);
    list_orders();

    let profile = recorder.stop()?;
    profile.write_pprof("slow_queries.pb.gz")?;
    println!("{profile}");
    println!("To see who sent each statement: go tool pprof -traces slow_queries.pb.gz");
    Ok(())
}
