//! Libraries that come and go while stacks are recorded.

use std::collections::HashSet;
use std::hint::black_box;
use std::time::{Duration, Instant};

use stack_recorder::{Kind, Profile, StackRecorder, Unit};

use crate::fixture::{self, Built, Callback};
use crate::oracle::{self, check};
use crate::support::isolated;

const NAMES: [&str; 2] = ["libone.so", "libtwo.so"];

fn twins(build_id: &str) -> [Built; 2] {
    [(NAMES[0], "-DFRAME=200", "-DNAME=one"), (NAMES[1], "-DFRAME=600", "-DNAME=two")]
        .map(|(file, frame, name)| fixture::build("twin.c", file, &[frame, name, build_id]))
}

#[test]
fn a_library_loaded_after_start_is_unwound_through_at_once() {
    isolated(|| {
        let built = fixture::build("frames.c", "libframes.so", &[]);
        let recorder = oracle::start();
        let library = built.open();
        (0..5).for_each(|_| library.function(c"with_alloca")(check, 16));
        library.close();
        oracle::assert_exact(&recorder);
    });
}

#[test]
fn a_library_opened_by_a_relative_name_has_its_absolute_path() {
    isolated(|| {
        let mut built = fixture::build("frames.c", "libframes.so", &[]);
        let path = std::mem::replace(&mut built.path, "./libframes.so".into());
        std::env::set_current_dir(path.parent().unwrap()).unwrap();
        let with_alloca = built.open().function(c"with_alloca");
        std::env::set_current_dir("/").unwrap();
        let recorder = oracle::start();
        with_alloca(oracle::record, 16);
        let profile = recorder.stop().unwrap();
        let paths: Vec<_> = profile.mappings().iter().map(|mapping| &*mapping.path).collect();
        assert!(paths.contains(&path.to_str().unwrap()), "{paths:?}");
    });
}

#[test]
fn libraries_that_take_turns_at_one_address_keep_their_own_rules() {
    isolated(|| {
        for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
            let (twins, recorder) = (twins(build_id), oracle::start());
            let mut addresses = HashSet::new();
            for turn in 0..8 {
                let library = twins[turn % 2].open();
                let twin = library.function(c"twin");
                (0..5).for_each(|_| twin(check, 0));
                addresses.insert(twin as usize);
                library.close();
            }
            assert!(addresses.len() < 8, "no address was used twice");
            oracle::assert_exact(&recorder);
        }
    });
}

#[test]
fn a_library_that_comes_back_after_many_others_at_its_address_is_recognized() {
    isolated(|| {
        let build = |n: usize| {
            let flags = [format!("-DFRAME={}", 200 + 16 * n), format!("-DNAME=n{n}")];
            fixture::build("twin.c", "lib.so", &[&flags[0], &flags[1]])
        };
        let (built, recorder) = ((0..7).map(build).collect::<Vec<_>>(), oracle::start());
        for built in built.iter().chain(&built) {
            let library = built.open();
            (0..5).for_each(|_| library.function(c"twin")(check, 0));
            library.close();
        }
        oracle::assert_exact(&recorder);
    });
}

static CALLS: Kind<2> = Kind::new("calls", [("one", Unit::Count), ("two", Unit::Count)]);

extern "C-unwind" fn count<const TWIN: usize>() {
    CALLS.record([i64::from(TWIN == 0), i64::from(TWIN == 1)]);
    black_box(());
}

const COUNT: [Callback; 2] = [count::<0>, count::<1>];

/// How many calls through each twin were given its name. Panics if any has another name.
fn correctly_named(profile: &Profile) -> [i64; 2] {
    let mut named = [0; 2];
    for sample in profile.samples() {
        let twin = usize::from(sample.values()[0] == 0);
        if let Some(mapping) = sample.locations().nth(1).unwrap().mapping() {
            assert_eq!(mapping.file_name(), NAMES[twin]);
            assert_eq!(oracle::addresses(sample).last(), Some(&oracle::root()));
            named[twin] += sample.values()[twin];
        }
    }
    named
}

#[test]
fn no_frame_is_named_after_the_library_that_was_there_before() {
    isolated(|| {
        let twins = twins("-Wl,--build-id");
        let recorder = StackRecorder::builder().register(&CALLS).symbolize(false).start().unwrap();
        let started = Instant::now();
        let churn = |first: usize| {
            let mut calls = 0;
            while started.elapsed() < Duration::from_secs(1) || calls < 900 {
                let twin = (first + calls) % 2;
                let library = twins[twin].open();
                (0..3).for_each(|_| library.function(c"twin")(COUNT[twin], 0));
                library.close();
                calls += 3;
            }
            calls as i64
        };
        let calls: i64 = std::thread::scope(|scope| {
            let threads = [0, 1].map(|first| scope.spawn(move || churn(first)));
            // Each of these scans the loader's list while it changes.
            while !threads.iter().all(|thread| thread.is_finished()) {
                drop(recorder.snapshot().unwrap());
            }
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals().iter().sum::<i64>(), calls);
        let named = correctly_named(&profile);
        assert_eq!(named[0] + named[1], calls, "{named:?}");
    });
}

#[test]
fn through_more_libraries_than_a_remembered_stack_can_list() {
    thread_local!(static CHAIN: std::cell::RefCell<Vec<fixture::Function>> = Default::default());
    extern "C-unwind" fn next() {
        match CHAIN.with_borrow_mut(Vec::pop) {
            Some(function) => function(next, 0),
            None => check(),
        }
    }
    isolated(|| {
        let build = |n| fixture::build("twin.c", "lib.so", &["-DFRAME=8", &format!("-DNAME=n{n}")]);
        let built: Vec<_> = (0..6).map(build).collect();
        let functions: Vec<_> = built.iter().map(|built| built.open().function(c"twin")).collect();
        oracle::assert_exact_repeatedly(|| {
            for length in 1..=functions.len() {
                CHAIN.set(functions[..length].to_vec());
                next();
            }
        });
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn through_a_library_in_another_namespace() {
    isolated(|| {
        let with_alloca = fixture::build("frames.c", "libframes.so", &[])
            .open_in(libc::LM_ID_NEWLM)
            .function(c"with_alloca");
        oracle::assert_exact_repeatedly(|| with_alloca(check, 16));
    });
}

#[test]
fn through_a_library_linked_for_a_fixed_address() {
    isolated(|| {
        let library = fixture::frames(&["-Wl,-Ttext-segment=0x200000000"]);
        let with_alloca = library.function(c"with_alloca");
        oracle::assert_exact_repeatedly(|| with_alloca(check, 16));
    });
}
