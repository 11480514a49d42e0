//! Which slots are rebound, when, and to what.

use super::*;

#[test]
fn five_waiters_in_a_library_that_is_loaded_later_cost_their_holder_what_they_measured() {
    isolated(|| {
        let (folder, recorder) = (Folder::new(), start());
        let library = Library::open(&folder.library("libtest.so", &[]), RTLD_LAZY);
        let measured = library.function(c"contend_for_mutex")();
        assert_five_waiters(recorder.take().unwrap(), "hold_mutex", measured);
        let measured = library.function(c"contend_for_rwlock")();
        assert_five_waiters(recorder.stop().unwrap(), "hold_rwlock", measured);
    });
}

/// The lines of the memory map that name a file in this folder.
fn protections(folder: &Folder) -> Vec<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let name = folder.path().file_name().unwrap().to_str().unwrap();
    maps.lines().filter(|line| line.contains(name)).map(Into::into).collect()
}

#[test]
fn every_kind_of_slot_is_rebound_until_the_last_stop_and_keeps_its_protection() {
    isolated(|| {
        let folder = Folder::new();
        let builds: [&[&str]; 4] = [
            &[FULL_RELRO],
            &["-Wl,-z,lazy,-z,norelro"],
            &[FULL_RELRO, "-fno-plt"],
            &["-Wl,-z,lazy,--hash-style=sysv"],
        ];
        for (number, flags) in builds.iter().enumerate() {
            let path = folder.library(&format!("libtest{number}.so"), flags);
            let library = Library::open(&path, RTLD_LAZY);
            let table = library.address(c"table").cast::<[usize; 2]>();
            // The program has put a function of its own in one entry.
            let entries = unsafe { [(*table)[0], start as *const () as usize] };
            unsafe { table.write(entries) };
            let (slot, protected) = (library.slot(), protections(&folder));

            let (first, second) = (start(), start());
            first.stop().unwrap();
            assert_ne!(library.slot(), slot, "{flags:?}");
            assert_eq!(unsafe { (*table)[1] }, entries[1]);
            assert_eq!(protections(&folder), protected);
            assert_eq!(library.probe(), ETIMEDOUT);
            assert_eq!(library.function::<c_int>(c"probe_through_table")(), ETIMEDOUT);
            let profile = second.stop().unwrap();

            assert_eq!((probes(&profile), profile.warnings()), (2, &[][..]), "{flags:?}");
            assert_eq!((library.slot(), unsafe { *table }), (slot, entries));
            assert_eq!(protections(&folder), protected);
            assert_eq!(library.probe(), ETIMEDOUT);
        }
    });
}

#[test]
fn the_setting_leaves_every_slot_alone() {
    isolated(|| {
        let folder = Folder::new();
        let library = Library::open(&folder.library("libtest.so", &[]), RTLD_NOW);
        let slot = library.slot();
        let builder = StackRecorder::builder().register(Contention::exact().rebind(false));
        let recorder = builder.start().unwrap();
        assert_eq!((library.slot(), library.probe()), (slot, ETIMEDOUT));
        assert_eq!(probes(&recorder.stop().unwrap()), 0);
    });
}

#[test]
fn a_plugin_that_is_opened_used_and_closed_at_once_is_seen_each_time() {
    isolated(|| {
        let folder = Folder::new();
        let (path, recorder) = (folder.library("libtest.so", &[]), start());
        for _ in 0..20 {
            assert_eq!(Library::open(&path, RTLD_LAZY).probe(), ETIMEDOUT);
        }
        assert_eq!(probes(&recorder.stop().unwrap()), 20);
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn a_plugins_constructor_is_seen() {
    isolated(|| {
        let folder = Folder::new();
        let (path, recorder) = (folder.library("libtest.so", &["-DPROBE_IN_CONSTRUCTOR"]), start());
        for _ in 0..5 {
            Library::open(&path, RTLD_LAZY);
        }
        assert_eq!(probes(&recorder.stop().unwrap()), 5);
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn an_unresolved_slot_leads_where_the_loader_would_have_bound_it() {
    isolated(|| {
        let folder = Folder::new();
        let path = folder.library("libtest.so", &["-DOWN_TIMEDLOCK", "-Wl,-z,lazy"]);
        let recorder = start();
        assert_eq!(Library::open(&path, RTLD_LAZY).probe(), ETIMEDOUT);
        assert_eq!(Library::open(&path, RTLD_LAZY | libc::RTLD_DEEPBIND).probe(), 77);
        assert_eq!(probes(&recorder.stop().unwrap()), 2);
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn dlopen_and_dlsym_still_answer_for_their_caller() {
    isolated(|| {
        let (folder, _recorder) = (Folder::new(), start());
        folder.library("libbeside.so", &[]);
        let opener = folder.library("libtest0.so", &["-Wl,-rpath,$ORIGIN,--enable-new-dtags"]);
        let opener = Library::open(&opener, RTLD_NOW);
        assert_ne!(opener.function::<usize>(c"open_beside")(), 0);

        let flags = ["-Wl,--no-as-needed,-rpath,$ORIGIN", "-L.", "-lbeside"];
        let user = Library::open(&folder.library("libtest1.so", &flags), RTLD_NOW);
        let beside = Library::open(&folder.path().join("libbeside.so"), RTLD_NOW);
        assert_eq!(user.function::<*mut c_void>(c"next_probe")(), beside.address(c"probe"));
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn a_library_in_another_namespace_is_named_in_a_warning() {
    isolated(|| {
        let folder = Folder::new();
        let path = CString::new(folder.library("libtest.so", &[]).to_str().unwrap()).unwrap();
        let library = Library(unsafe { libc::dlmopen(libc::LM_ID_NEWLM, path.as_ptr(), RTLD_NOW) });
        let recorder = start();
        assert_eq!(library.probe(), ETIMEDOUT);
        let warnings = recorder.stop().unwrap().warnings().concat();
        assert!(warnings.contains("libtest.so") && warnings.contains("dlmopen"), "{warnings}");
    });
}
