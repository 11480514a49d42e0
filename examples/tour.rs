//! A small shop, profiled five ways in one file.
//!
//! The planted problems: `write_report` keeps the inventory locked while it waits for the disk, so
//! that `reserve_stock` waits; `charge_card` sits blocked on a slow bank; `render_receipt` burns
//! CPU; `remember_order` never forgets; and `write_report` writes nearly all the bytes.

use std::alloc::System;
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use stack_recorder::format::FlameGraph;
use stack_recorder::sync::Mutex;
use stack_recorder::{Allocator, Contention, Cpu, Error, Heap, Kind, StackRecorder, Unit, Wall};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new(System);

/// A kind of our own, beside the built-in ones.
static WRITES: Kind<2> = Kind::new("writes", [("writes", Unit::Count), ("written", Unit::Bytes)]);

static INVENTORY: Mutex<u32> = Mutex::new(1_000);
static ORDERS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

fn reserve_stock() {
    *INVENTORY.lock() -= 1;
}

fn charge_card() {
    thread::sleep(Duration::from_millis(25));
}

fn render_receipt() {
    let (began, mut checksum) = (Instant::now(), 1_u64);
    while began.elapsed() < Duration::from_millis(8) {
        let mut round = 0;
        while round < 10_000 {
            (checksum, round) = (black_box(checksum * 31 % 1_000_003), round + 1);
        }
    }
    WRITES.record([1, 300]);
}

fn remember_order() {
    ORDERS.lock().push(vec![0; 1 << 20]);
}

fn serve_customers() {
    for _ in 0..15 {
        reserve_stock();
        charge_card();
        render_receipt();
        remember_order();
    }
}

fn write_report() {
    let _inventory = INVENTORY.lock();
    thread::sleep(Duration::from_millis(70));
    WRITES.record([1, 2 << 20]);
}

fn main() -> Result<(), Error> {
    let recorder = StackRecorder::builder()
        .register(Wall::default())
        .register(Cpu::default())
        .register(Contention::default())
        .register(Heap::default())
        .register(&WRITES)
        .start()?;

    let tills = [(); 3].map(|()| thread::spawn(serve_customers));
    for _ in 0..5 {
        write_report();
        thread::sleep(Duration::from_millis(75));
    }
    tills.into_iter().for_each(|till| till.join().expect("a till panicked"));

    let profile = recorder.stop()?;
    profile.write_pprof("tour.pb.gz")?;
    // The picture keeps the shop's own functions, and the calls in which they block.
    let is_kept = |name: &str| {
        name.starts_with("tour::")
            || ["Mutex<R,T>::lock", "functions::sleep", "JoinHandle<T>::join"]
                .iter()
                .any(|end| name.ends_with(end))
    };
    let tidy = profile.hide_frames(|frame| !is_kept(&frame.name()));
    FlameGraph::new(&tidy).title("A small shop").write("tour.html")?;
    println!("{profile}");
    println!("Open tour.html for the flame graph, or run: go tool pprof -http : tour.pb.gz");
    Ok(())
}
