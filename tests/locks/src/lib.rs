//! Planted contention on other people's locks. The library's own tests use `play` and `scenes` too.

pub mod play;
pub mod scenes;

use std::sync::LazyLock;

use dashmap::DashMap;

parking_lot_scenes!(older, older_parking_lot);
parking_lot_scenes!(newer, newer_parking_lot);

// A map's locks are on the heap. Its readers and its writers sleep in different queues.
scene! {
    map: LazyLock<DashMap<u8, u8>> = LazyLock::new(|| DashMap::from_iter([(1, 1)])), labelled: false, |map, work|
    holder(1, 400) { let _entry = map.get_mut(&1); work() }
    writer(1, 200) { let _entry = map.get_mut(&1); work() }
    reader(4, 0) { let _entry = map.get(&1); work() }
}

#[cfg(feature = "sled")]
pub mod database {
    use std::sync::LazyLock;

    fn open() -> sled::Db {
        let database = sled::Config::new().temporary(true).flush_every_ms(None).open().unwrap();
        database.transaction::<_, _, ()>(|_| Ok(())).unwrap();
        database
    }

    // A transaction holds a lock of sled's, which every other transaction needs.
    crate::scene! {
        transactions: LazyLock<sled::Db> = LazyLock::new(open), labelled: false, |database, work|
        holder(1, 400) { database.transaction::<_, _, ()>(|_| Ok(work())).unwrap() }
        waiter(5, 0) { database.transaction::<_, _, ()>(|_| Ok(work())).unwrap() }
    }
}
