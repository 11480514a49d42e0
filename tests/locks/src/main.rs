//! Plays every scene, and prints what a profile must show.

fn main() {
    print!("{}", locks::play_all!(locks::scenes, locks::older, locks::newer, locks::map));
    #[cfg(feature = "sled")]
    print!("{}", locks::database::transactions::play());
}
