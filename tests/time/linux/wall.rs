//! What `Wall` reports.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use stack_recorder::ErrorKind::InvalidInput;
use stack_recorder::{Cpu, Labels, Profile, StackRecorder, Wall, profile::Label};

use super::*;
use crate::support::{example, isolated, run};
use crate::{in_state, inside, seconds};

fn wall_of(profile: &Profile, thread: &str) -> f64 {
    seconds(&profile.filter_by_thread(thread), "wall")
}

/// Checks the median error in the times of several brief events, each given as what was found and
/// the truth. If the machine stands still across the edge of one, no sampler can tell which side
/// that time belongs to.
#[track_caller]
pub fn assert_typically_near(
    what: &str,
    events: impl IntoIterator<Item = (f64, f64)>,
    tolerance: f64,
) {
    let mut events = Vec::from_iter(events);
    events.sort_by(|a, b| (a.0 - a.1).abs().total_cmp(&(b.0 - b.1).abs()));
    let (found, truth) = events[events.len() / 2];
    assert_near(&format!("{what}, the median of {events:.3?}"), found, truth, tolerance);
}

#[inline(never)]
fn wait_for_lock(lock: &Mutex<()>) {
    drop(lock.lock());
}

#[inline(never)]
fn read_silent_socket(mut socket: TcpStream) {
    let _ = black_box(socket.read(&mut [0]));
}

/// Five threads wait for a lock, one for a socket, and one runs.
pub fn check_waiters_socket_and_loop(wall: Wall, time: Duration) {
    static LOCK: Mutex<()> = Mutex::new(());
    let _held = LOCK.lock().unwrap();
    for _ in 0..5 {
        spawn_blocked("waiter", || wait_for_lock(&LOCK));
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    spawn_blocked("reader", || read_silent_socket(socket));
    let _hot = Hot::start("hot");

    let recorder = recorder_of(wall).start().unwrap();
    sleep(time);
    let profile = recorder.stop().unwrap();
    for (function, state, threads) in [
        ("wait_for_lock", "blocked in futex", 5.0),
        ("read_silent_socket", "blocked in recvfrom", 1.0),
        ("hot_loop", "running", 1.0),
    ] {
        let found = seconds(&in_state(&inside(&profile, function), state), "wall");
        assert_elapsed(function, found / threads, time, &profile);
    }
    assert_eq!(wall_of(&profile, "stackrec") + wall_of(&profile, "stackrec-time"), 0.0);
}

#[test]
fn five_waiters_a_socket_and_a_loop_give_25_5_and_5_seconds() {
    isolated(|| check_waiters_socket_and_loop(Wall::default(), ms(5000)));
}

#[test]
fn five_waiters_a_socket_and_a_loop_give_25_5_and_5_seconds_by_itimer() {
    isolated(|| check_waiters_socket_and_loop(Wall::itimer(), ms(5000)));
}

#[test]
fn a_known_timetable_is_split_within_five_points() {
    #[inline(never)]
    fn nap() {
        sleep(ms(30));
        black_box(line!());
    }
    #[inline(never)]
    fn doze() {
        sleep(ms(70));
        black_box(line!());
    }
    #[inline(never)]
    fn compute() {
        spin(ms(50));
        black_box(line!());
    }
    isolated(|| {
        let recorder = recorder_of(Wall::default().interval(ms(4))).start().unwrap();
        let steps: [(&str, fn()); 3] = [("nap", nap), ("compute", compute), ("doze", doze)];
        let (worker, _) = spawn("worker", move || {
            let mut truth = [0.0; 3];
            // Long enough that a machine that stands still for 100 ms moves only a point or two.
            for step in (0..3).cycle().take(3 * 48) {
                let began = Instant::now();
                steps[step].1();
                truth[step] += began.elapsed().as_secs_f64();
            }
            truth
        });
        let truth = worker.join().unwrap();
        let profile = recorder.stop().unwrap().filter_by_thread("worker");
        let lifetime: f64 = truth.iter().sum();
        assert_near("lifetime", seconds(&profile, "wall"), lifetime, 0.03 * lifetime);
        for ((step, _), truth) in steps.into_iter().zip(truth) {
            let found = seconds(&inside(&profile, &format!("::{step}")), "wall");
            assert_near(step, found / lifetime, truth / lifetime, 0.05);
        }
    });
}

#[test]
fn sixteen_busy_threads_each_get_the_elapsed_time() {
    isolated(|| {
        let names: Vec<_> = (0..16).map(|number| format!("busy-{number}")).collect();
        let _hot: Vec<_> = names.iter().map(|name| Hot::start(name)).collect();
        for wall in [Wall::default(), Wall::itimer()] {
            let recorder = recorder_of(wall).symbolize(false).start().unwrap();
            sleep(ms(1500));
            let profile = recorder.stop().unwrap();
            for name in &names {
                assert_elapsed(name, wall_of(&profile, name), ms(1500), &profile);
            }
        }
    });
}

#[test]
fn a_sampler_that_runs_late_loses_no_time() {
    isolated(|| {
        spawn_blocked("idle", rest_for_ever);
        let _hot = Hot::start("hot");
        let recorder = recorder_of(Wall::default()).symbolize(false).start().unwrap();
        let me = std::process::id();
        let script = format!("kill -STOP {me}; sleep 0.7; kill -CONT {me}");
        run(std::process::Command::new("sh").args(["-c", &script]));
        let profile = recorder.stop().unwrap();
        for name in ["idle", "hot"] {
            assert_elapsed(name, wall_of(&profile, name), ms(700), &profile);
        }
    });
}

/// Pauses the whole process, as when a container is throttled. Each thread moves on as soon as the
/// process resumes, so the sampler's next round finds it somewhere else.
fn check_standstill(wall: Wall) {
    #[inline(never)]
    fn stand(step: fn(Duration)) -> f64 {
        let began = Instant::now();
        step(ms(400));
        began.elapsed().as_secs_f64()
    }
    let recorder = recorder_of(wall.interval(ms(20))).start().unwrap();
    let me = std::process::id();
    let script = format!("sleep 0.2; kill -STOP {me}; sleep 0.6; kill -CONT {me}");
    let [rest, compute]: [fn(Duration); 2] = [sleep, spin];
    let jobs = [("waker", rest, compute), ("blocker", compute, rest)];
    let rounds = [0, 1, 2].map(|round| {
        let threads = jobs.map(|(job, first, then)| {
            spawn(&format!("{job}-{round}"), move || (stand(first), then(ms(100))).0).0
        });
        run(std::process::Command::new("sh").args(["-c", &script]));
        threads.map(|thread| thread.join().unwrap())
    });
    let standing = inside(&recorder.stop().unwrap(), "::stand");
    for (at, (job, ..)) in jobs.into_iter().enumerate() {
        let found = (0..).map(|round| wall_of(&standing, &format!("{job}-{round}")));
        assert_typically_near(job, found.zip(rounds.map(|truths| truths[at])), 0.2);
    }
}

#[test]
fn a_pause_of_the_process_goes_to_where_each_thread_was() {
    isolated(|| check_standstill(Wall::default()));
}

#[test]
fn a_pause_of_the_process_goes_to_where_each_thread_was_by_itimer() {
    isolated(|| check_standstill(Wall::itimer()));
}

#[test]
fn threads_made_by_c_and_threads_that_block_signals_are_accounted_for() {
    extern "C" fn c_thread(_: *mut libc::c_void) -> *mut libc::c_void {
        rest_for_ever();
        std::ptr::null_mut()
    }
    isolated(|| {
        let mut thread = std::mem::MaybeUninit::uninit();
        // SAFETY: the function has the right signature, and takes nothing from this frame.
        unsafe {
            libc::pthread_create(
                thread.as_mut_ptr(),
                std::ptr::null(),
                c_thread,
                std::ptr::null_mut(),
            )
        };
        sleep(ms(100));
        let _deaf = Hot::after("deaf", block_all_signals);
        for wall in [Wall::default(), Wall::itimer()] {
            let recorder = recorder_of(wall).register(Cpu::default()).start().unwrap();
            sleep(ms(500));
            let profile = recorder.stop().unwrap();
            let deaf = inside(&profile.filter_by_thread("deaf"), "[signals blocked]");
            assert_elapsed("deaf", seconds(&deaf, "wall"), ms(500), &profile);
            assert!(seconds(&deaf, "cpu") > 0.0);
            assert_elapsed(
                "C",
                seconds(&inside(&profile, "::c_thread"), "wall"),
                ms(500),
                &profile,
            );
        }
    });
}

#[test]
fn a_thread_that_unblocks_signals_is_sampled_again() {
    isolated(|| {
        block_all_signals();
        let recorder = recorder_of(Wall::default()).start().unwrap();
        set_all_signals(libc::SIG_UNBLOCK);
        spin(ms(700));
        recorder.take().unwrap();
        burn(ms(100));
        assert!(seconds(&inside(&recorder.stop().unwrap(), "burn"), "wall") > 0.05);
    });
}

#[test]
fn recorders_that_overlap_each_get_their_own_period() {
    isolated(|| {
        spawn_blocked("idle", rest_for_ever);
        let _hot = Hot::start("hot");
        let start = |wall: Wall| recorder_of(wall).symbolize(false).start().unwrap();
        let then = |profile: Profile, pauses: u32, since: Instant| {
            for name in ["idle", "hot"] {
                assert_between(name, wall_of(&profile, name), ms(170) * pauses, since.elapsed());
            }
            sleep(ms(170));
        };
        let cpu = recorder_of(Cpu::default()).start().unwrap();
        sleep(ms(170));
        let (first_began, first) = (Instant::now(), start(Wall::default().interval(ms(1000))));
        sleep(ms(170));
        let fine = Wall::default().interval(ms(2)).signal(libc::SIGPROF);
        let (second_began, second) = (Instant::now(), start(fine));
        then(first.snapshot().unwrap(), 1, first_began);
        drop(cpu);
        let taken = Instant::now();
        then(first.take().unwrap(), 2, first_began);
        let (third_began, third) = (Instant::now(), start(Wall::default()));
        then(first.stop().unwrap(), 1, taken);
        then(third.stop().unwrap(), 1, third_began);
        then(second.stop().unwrap(), 4, second_began);
    });
}

#[test]
fn each_recorder_has_its_own_filter() {
    isolated(|| {
        spawn_blocked("pool", rest_for_ever);
        spawn_blocked("request", || {
            let _scope = Labels::new().with("tenant", "acme").enter();
            rest_for_ever();
        });
        let start = |wall: Wall| recorder_of(wall).symbolize(false).start().unwrap();
        let busy = start(Wall::default().skip_idle());
        let main = start(Wall::default().main_thread_only());
        let named = start(Wall::default().filter(|thread, _| thread.name() == "pool"));
        spawn("new", rest_for_ever);
        sleep(ms(1400));
        let [busy, main, named] = [busy, main, named].map(|recorder| recorder.stop().unwrap());

        assert_eq!(wall_of(&busy, "pool"), 0.0);
        assert_near("a new wait", wall_of(&busy, "new"), 1.0, 0.1);
        let labelled = busy.filter_by_label(Label::text("tenant", "acme"));
        assert_elapsed("a wait inside labels", seconds(&labelled, "wall"), ms(1400), &busy);
        for (profile, thread) in [(main, std::process::id().to_string()), (named, "pool".into())] {
            assert_eq!(wall_of(&profile, &thread), seconds(&profile, "wall"));
            assert_elapsed(&thread, seconds(&profile, "wall"), ms(1400), &profile);
        }
    });
}

#[test]
fn a_timeline_has_waits_as_adjacent_spans_and_running_where_it_happened() {
    isolated(|| {
        let idle = spawn_blocked("idle", rest_for_ever);
        let builder = StackRecorder::builder().register(Wall::default()).register(Cpu::default());
        let recorder = builder.raw_samples(100_000).start().unwrap();
        let began = Instant::now();
        let (worker, id) = spawn("worker", move || {
            let bursts = [(); 5].map(|()| {
                // A virtual machine may count a pause as the thread's CPU time.
                let used = clock(libc::CLOCK_THREAD_CPUTIME_ID);
                sleep(ms(400));
                let from = began.elapsed();
                burn(ms(100));
                (from..began.elapsed(), clock(libc::CLOCK_THREAD_CPUTIME_ID) - used)
            });
            sleep(ms(400));
            bursts
        });
        let bursts = worker.join().unwrap();
        let profile = recorder.stop().unwrap();
        let of = |id: u32| profile.raw_samples().filter(move |raw| raw.thread_id() == id);

        let spans: Vec<_> = of(idle).map(|raw| (raw.time(), raw.duration())).collect();
        assert!(spans.windows(2).all(|pair| pair[0].0 + pair[0].1 == pair[1].0), "{spans:?}");
        // Some 200 ms each, though a busy machine holds the sampler up.
        assert!((12..100).contains(&spans.len()), "{spans:?}");
        let covered: Duration = spans.iter().map(|span| span.1).sum();
        assert_elapsed("spans", covered.as_secs_f64(), ms(2900), &profile);

        let running = |kind: &str, burst: &Range<Duration>| {
            let around = burst.start - ms(50)..burst.end + ms(150);
            let instants = of(id).filter(|raw| raw.kind() == kind && raw.duration().is_zero());
            let near = instants.filter(|raw| around.contains(&raw.time()));
            near.map(|raw| raw.values()[0] as f64 / 1e9).sum::<f64>()
        };
        let cpu = bursts.iter().map(|(it, used)| (running("cpu", it), used.as_secs_f64()));
        assert_typically_near("cpu", cpu, 0.015);
        let wall =
            bursts.iter().map(|(it, _)| (running("wall", it), (it.end - it.start).as_secs_f64()));
        assert_typically_near("wall", wall, 0.07);
    });
}

#[test]
fn a_thread_that_wakes_among_hundreds_asleep_is_followed() {
    isolated(|| {
        (0..200).for_each(|_| _ = spawn("idle", rest_for_ever));
        let recorder = recorder_of(Wall::default()).start().unwrap();
        let sleepers = [1200, 1500, 1800, 2100, 2400].map(|millis| {
            let name = format!("sleeper-{millis}");
            let (sleeper, _) = spawn(&name, move || {
                sleep(ms(millis));
                let began = Instant::now();
                burn(ms(150));
                began.elapsed().as_secs_f64()
            });
            (name, sleeper)
        });
        let truths = sleepers.map(|(name, sleeper)| (name, sleeper.join().unwrap()));
        let burning = inside(&recorder.stop().unwrap(), "burn");
        let bursts = truths.map(|(name, truth)| (wall_of(&burning, &name), truth));
        assert_typically_near("burn", bursts, 0.08);
    });
}

#[test]
fn bad_settings_are_refused_and_leave_running_recorders_alone() {
    isolated(|| {
        let running = recorder_of(Wall::default()).start().unwrap();
        assert!(start_error(InvalidInput, Wall::itimer()).contains("cannot run at once"));
        assert!(
            start_error(InvalidInput, Wall::default().interval(ms(0)))
                .contains("give from 100µs to 10s")
        );
        assert!(
            start_error(InvalidInput, Cpu::default().interval(Duration::MAX))
                .contains("interval of Cpu")
        );
        burn(ms(100));
        assert!(seconds(&inside(&running.stop().unwrap(), "burn"), "wall") > 0.05);
    });
}

#[test]
fn the_example_finds_its_socket_and_its_sleep() {
    let folder = tempfile::tempdir().unwrap();
    let output = run(std::process::Command::new(example("where_time_goes")).current_dir(&folder));
    for (step, least) in [("fetch_row", 850), ("back_off", 350), ("checksum", 100)] {
        let line = output.lines().find(|line| line.starts_with(step)).unwrap();
        let wall: u64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!(wall >= least, "{output}");
    }
}
