//! Bytes written for each tenant of a tokio server. The label is set once, where the connection is
//! accepted, and follows the task through every `.await` to the code that writes.
//!
//! The planted problem: one tenant polls the full export instead of the summary.

use std::collections::BTreeMap;

use stack_recorder::{Kind, Labels, StackRecorder, Unit};
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

static WRITES: Kind<2> = Kind::new("writes", [("writes", Unit::Count), ("written", Unit::Bytes)]);

type Connection = BufReader<TcpStream>;

async fn reply(connection: &mut Connection, body: &[u8]) -> io::Result<()> {
    WRITES.record([1, body.len() as i64]);
    connection.write_all(body).await
}

async fn read_word(connection: &mut Connection) -> io::Result<String> {
    let mut line = String::new();
    connection.read_line(&mut line).await?;
    Ok(line.trim().to_owned())
}

async fn answer(mut connection: Connection) -> io::Result<()> {
    loop {
        match read_word(&mut connection).await?.as_str() {
            "summary" => reply(&mut connection, &[b's'; 100]).await?,
            "export" => reply(&mut connection, &vec![b'e'; 100_000]).await?,
            _ => return Ok(()),
        }
    }
}

async fn serve(listener: TcpListener) -> io::Result<()> {
    loop {
        let mut connection = BufReader::new(listener.accept().await?.0);
        tokio::spawn(async {
            let tenant = read_word(&mut connection).await?;
            Labels::new().with("tenant", &tenant).attach(answer(connection)).await
        });
    }
}

async fn visit(server: std::net::SocketAddr, tenant: &str, request: &str) -> io::Result<usize> {
    let mut stream = TcpStream::connect(server).await?;
    let requests = format!("{tenant}\n{}bye\n", format!("{request}\n").repeat(50));
    stream.write_all(requests.as_bytes()).await?;
    stream.read_to_end(&mut Vec::new()).await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let recorder = StackRecorder::builder().register(&WRITES).start()?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = listener.local_addr()?;
    tokio::spawn(serve(listener));
    tokio::try_join!(
        visit(server, "bakery", "summary"),
        visit(server, "florist", "summary"),
        visit(server, "warehouse", "export"),
    )?;

    let profile = recorder.stop()?;
    profile.write_pprof("tenants.pb.gz")?;
    let mut written = BTreeMap::<_, i64>::new();
    for sample in profile.samples() {
        if let (Some(tenant), [_, bytes]) = (sample.label("tenant"), sample.values()) {
            *written.entry(tenant).or_default() += bytes;
        }
    }
    written.iter().for_each(|(tenant, bytes)| println!("{tenant}: {bytes} bytes"));
    println!("\nTo split by tenant: go tool pprof -tags tenants.pb.gz");
    Ok(())
}
