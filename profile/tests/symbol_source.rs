//! Names from sources other than ELF files: a kernel's symbol table, and a JIT compiler's map.

use stack_recorder_profile::{
    Error, ErrorKind, Line, Mapping, Profile, SymbolDetail, SymbolSource, Symbols,
};

const KERNEL: &str = "[kernel.kallsyms]";
const KERNEL_TEXT: u64 = 0xffff_ffff_8100_0000;
const GENERATED: u64 = 0x7f00_0000_1000;

/// Functions of 0x100 bytes each, in the mapping with this path or outside any mapping.
struct Table {
    path: Option<&'static str>,
    detail: SymbolDetail,
    functions: Vec<(u64, Vec<Line<'static>>)>,
    /// The addresses of each question that was about `path`.
    asked: Vec<Vec<u64>>,
}

impl SymbolSource for Table {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        if mapping.map(|mapping| mapping.path.as_str()) != self.path {
            return Ok(None);
        }
        self.asked.push(addresses.to_vec());
        let mut symbols = Symbols::new(self.detail);
        for &address in addresses {
            match self.functions.iter().find(|(start, _)| address & !0xff == *start) {
                Some((_, lines)) => symbols.insert(address, lines),
                None => symbols.set_warning(format!("{address:#x} is not in the table")),
            }
        }
        Ok(Some(symbols))
    }
}

fn kernel() -> Table {
    let mut mangled = Line::default();
    mangled.system_name = "_RNvCs1234_6binder5ioctl";
    let functions =
        vec![(KERNEL_TEXT, vec![Line::new("do_syscall_64")]), (KERNEL_TEXT + 0x100, vec![mangled])];
    Table { path: Some(KERNEL), detail: SymbolDetail::Functions, functions, asked: Vec::new() }
}

fn jit(start: u64, lines: &[Line<'static>]) -> Table {
    let functions = vec![(start, lines.to_vec())];
    Table { path: None, detail: SymbolDetail::Partial, functions, asked: Vec::new() }
}

/// One stack, which goes from `main` through generated code into the kernel.
fn unnamed() -> Profile {
    let mut builder = Profile::builder();
    let kernel = Some(builder.add_mapping(Mapping::new(KERNEL, KERNEL_TEXT..u64::MAX, 0, "")));
    let stack = [
        builder.add_location(kernel, KERNEL_TEXT + 0x123, &[]),
        builder.add_location(kernel, KERNEL_TEXT + 0x45, &[]),
        builder.add_location(None, GENERATED + 0x110, &[]),
        builder.add_location(None, GENERATED + 0x10, &[]),
        builder.add_named_location("main"),
    ];
    let kind = builder.add_kind("cpu", [("samples", "count")]).unwrap();
    builder.add_sample(kind, &[1], &stack, &[]).unwrap();
    builder.build()
}

fn names(profile: &Profile) -> Vec<String> {
    profile.samples().flat_map(|sample| sample.frames()).map(|frame| frame.name().into()).collect()
}

#[test]
fn each_source_names_its_own_addresses_and_a_file_keeps_the_names() {
    let (mut profile, mut kernel) = (unnamed(), kernel());
    profile.symbolize();
    profile.symbolize_with(&mut kernel);
    profile.symbolize_with(&mut kernel);
    assert_eq!(kernel.asked, [[KERNEL_TEXT + 0x45, KERNEL_TEXT + 0x123]]);

    let mut first = jit(GENERATED, &[Line::new("add").at("app.js", 3), Line::new("sum")]);
    profile.symbolize_with(&mut first);
    let warning = "code outside any mapping lacks some names: 0x7f0000001110 is not in the table";
    assert_eq!(profile.warnings(), [warning]);
    let mut second = jit(GENERATED + 0x100, &[Line::new("write")]);
    profile.symbolize_with(&mut second);
    assert_eq!(second.asked, [[GENERATED + 0x110]]);

    let mut file = Vec::new();
    profile.write_pprof_to(&mut file).unwrap();
    let profile =
        stack_recorder_profile::format::Reader::new().read_from("file", &file[..]).unwrap();
    assert_eq!(names(&profile), ["binder::ioctl", "do_syscall_64", "write", "add", "sum", "main"]);
    let frames = Vec::from_iter(profile.samples().flat_map(|sample| sample.frames()));
    assert_eq!(frames[0].location().address(), KERNEL_TEXT + 0x123);
    assert_eq!((frames[3].source().file, frames[3].is_inlined()), ("app.js", true));
    assert!(profile.mappings()[0].has_functions && !profile.mappings()[0].has_line_numbers);
    assert_eq!(profile.warnings(), [""; 0]);
}

#[test]
fn a_source_that_fails_leaves_a_warning_until_another_answers() {
    struct Restricted;

    impl SymbolSource for Restricted {
        fn look_up(&mut self, of: Option<&Mapping>, _: &[u64]) -> Result<Option<Symbols>, Error> {
            of.map_or(Ok(None), |_| Err(Error::new("its addresses are hidden")))
        }
    }

    let mut profile = unnamed();
    profile.symbolize_with(&mut Restricted);
    let warning =
        format!("{KERNEL:?} (no build ID) lacks function names: its addresses are hidden");
    assert_eq!(profile.warnings(), [warning]);
    assert_eq!(names(&profile), names(&unnamed()));

    profile.symbolize_with(&mut kernel());
    assert_eq!((names(&profile)[1].as_str(), profile.warnings().len()), ("do_syscall_64", 0));
}

#[test]
fn errors_have_kinds() {
    let folder = tempfile::tempdir().unwrap();
    let text = folder.path().join("text");
    std::fs::write(&text, "not a program ".repeat(10)).unwrap();
    for (path, kind) in [
        (folder.path().join("absent"), ErrorKind::Io),
        (text, ErrorKind::InvalidData),
        (folder.path().to_owned(), ErrorKind::InvalidInput),
    ] {
        assert_eq!(unnamed().symbolize_from(&path).unwrap_err().kind(), kind, "{path:?}");
    }
    assert_eq!(unnamed().keep_kind("heap").unwrap_err().kind(), ErrorKind::InvalidInput);
    let empty_name = Profile::builder().add_kind("cpu", [("", "count")]);
    assert_eq!(empty_name.unwrap_err().kind(), ErrorKind::InvalidInput);
}
