//! A report is slow, and a CPU profile blames the checksum. The wall-clock profile shows that the
//! checksum is the least of it: most of the time goes to a slow server and to a forgotten sleep.

use std::error::Error;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use stack_recorder::{Cpu, StackRecorder, Wall};

fn main() -> Result<(), Box<dyn Error>> {
    let server = start_slow_server()?;

    let recorder = StackRecorder::builder()
        .register(Wall::default().main_thread_only())
        .register(Cpu::default())
        .start()?;
    for _ in 0..5 {
        let row = fetch_row(server)?;
        back_off();
        black_box(checksum(&row));
    }
    let profile = recorder.stop()?;

    println!("{:<12}{:>8}{:>8}", "", "wall", "cpu");
    for step in ["fetch_row", "back_off", "checksum"] {
        let inside = profile.filter_by_frame(|frame| frame.name().ends_with(step));
        let [wall, cpu] = ["wall", "cpu"].map(|name| inside.total(name).unwrap_or(0) / 1_000_000);
        println!("{step:<12}{wall:>5} ms{cpu:>5} ms");
    }
    profile.write_pprof("where_time_goes.pb.gz")?;
    println!("\nNext: go tool pprof -http=: where_time_goes.pb.gz");
    Ok(())
}

#[inline(never)]
fn fetch_row(server: SocketAddr) -> io::Result<Vec<u8>> {
    let mut row = Vec::new();
    TcpStream::connect(server)?.read_to_end(&mut row)?;
    Ok(row)
}

/// Meant for retries, but called after every success.
#[inline(never)]
fn back_off() {
    thread::sleep(Duration::from_millis(100));
    // Or the sleep would be a tail call, and leave no frame of this function.
    black_box(());
}

#[inline(never)]
fn checksum(row: &[u8]) -> u64 {
    let (began, mut sum) = (Instant::now(), 0u64);
    while began.elapsed() < Duration::from_millis(50) {
        sum = row.iter().fold(sum, |sum, &byte| sum.wrapping_mul(31) ^ u64::from(byte));
    }
    sum
}

fn start_slow_server() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (mut client, _) = listener.accept()?;
            thread::sleep(Duration::from_millis(200));
            client.write_all(&[7; 4096])?;
        }
    });
    Ok(address)
}
