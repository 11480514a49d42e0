//! The flame graph's page in real browsers, under a real pointer and keyboard. Each scenario runs in
//! Chromium and in Firefox. Screenshots go to `target/tmp/screenshots`.
#![cfg(target_os = "linux")]

#[path = "../../../tests/support/browser.rs"]
mod browser;
mod corpus;
mod driver;
mod firefox;
mod made_up;
mod profiles;
mod recorded;
mod tab;

use driver::Driver;
use tab::Tab;

fn run_all(driver: impl Driver + 'static) {
    let recorded: fn(&mut Tab) = recorded::a_range_of_time_has_the_values_that_top_gives_it;
    Tab::run(driver, &[made_up::ALL, &[recorded]].concat());
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium() {
    run_all(browser::Browser::start());
}

#[test]
#[ignore = "needs firefox-esr"]
fn in_firefox() {
    run_all(firefox::Firefox::start());
}
