//! Checks the header against the code: the Rust source's declarations are put into C, where the
//! compiler refuses any that differs from the header's.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::*;

fn rust_source() -> String {
    let files = std::fs::read_dir(format!("{CAPI}/src")).unwrap();
    files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

/// The two parts of each `HEAD name OPEN body CLOSE`, and the rest of that line.
fn items<'a>(
    source: &'a str,
    head: &'a str,
    open: char,
    close: char,
) -> impl Iterator<Item = [&'a str; 3]> {
    source.split(head).skip(1).map(move |item| {
        let (name, rest) = item.split_once(open).unwrap();
        let (body, rest) = rest.split_once(close).unwrap();
        [name.trim(), body, rest.lines().next().unwrap_or("")]
    })
}

/// The names and C types of fields or parameters.
fn members(list: &str) -> Vec<(&str, String)> {
    let members = list.split(',').filter_map(|member| member.split_once(": "));
    members
        .map(|(name, of)| (name.rsplit([' ', '#', '\n']).next().unwrap(), c_type(of.trim())))
        .collect()
}

fn snake(name: &str) -> String {
    name.chars()
        .map(|c| if c.is_uppercase() { format!("_{}", c.to_lowercase()) } else { c.into() })
        .collect()
}

fn c_type(rust: &str) -> String {
    for (before, after, pointer) in [
        ("Out<", ">", "*"),
        ("Box<", ">", "*"),
        ("Option<", ">", ""),
        ("&mut ", "", "*"),
        ("*mut ", "", "*"),
        // C does not know that a hook is made of atomics.
        ("&'static LockHook", "", "stackrec_lock_hook *"),
        ("&LockHook", "", "stackrec_lock_hook *"),
        ("&'static ", "", " const *"),
        ("&", "", " const *"),
        ("*const ", "", " const *"),
    ] {
        if let Some(inner) = rust.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)) {
            return if inner.is_empty() { pointer.into() } else { c_type(inner) + pointer };
        }
    }
    if let Some(words) = rust.strip_prefix("[u64; ") {
        return format!("__typeof__(uint64_t[{words})");
    }
    match rust {
        "Text" => "const char *",
        "u64" => "uint64_t",
        "i64" => "int64_t",
        "f64" => "double",
        "usize" => "size_t",
        "bool" => "bool",
        _ => {
            return rust
                .strip_prefix("c_")
                .map_or(format!("stackrec{}", snake(rust)), String::from);
        }
    }
    .into()
}

struct Function {
    name: String,
    parameters: Vec<String>,
    result: String,
}

fn functions() -> Vec<Function> {
    let source = rust_source();
    let functions = items(&source, "extern \"C\" fn ", '(', ')').map(|[name, list, rest]| {
        let result = rest.trim_end_matches(" {").strip_prefix(" -> ").map_or("void".into(), c_type);
        let mut parameters: Vec<_> = members(list).into_iter().map(|(_, of)| of).collect();
        if name == "stackrec_kind_init" {
            parameters[0] = "stackrec_kind *".into();
        }
        Function { name: name.into(), parameters, result }
    });
    functions.collect()
}

fn compile(code: &str) -> Program {
    let code = format!("#include \"{CAPI}/tests/capi/programs/check.h\"\n{code}");
    Program::of_text(&code, &["-std=c11", "-Werror"])
}

#[test]
fn the_header_declares_what_the_code_defines() {
    let (source, mut code) = (rust_source(), String::new());
    for Function { name, parameters, result } in functions() {
        writeln!(code, "{result} {name}({});", parameters.join(", ")).unwrap();
    }
    let mut facts = vec![
        format!("sizeof(stackrec_lock_hook) >= {}", size_of::<stack_recorder::sync::LockHook>()),
        "sizeof(stackrec_kind) == 128 * 8".into(),
    ];
    assert!(source.contains("[MaybeUninit<u64>; 127]>,\n    state: AtomicU64,\n}"));
    for [name, body, _] in items(&source, "#[repr(C)]\npub struct ", '{', '}') {
        if name.starts_with("Slot") {
            continue;
        }
        let (theirs, fields) = (c_type(name), members(body));
        let list: String = fields.iter().map(|(field, of)| format!("{of} {field}; ")).collect();
        writeln!(code, "typedef struct {{ {list} }} {name};").unwrap();
        facts.push(format!("sizeof({name}) == sizeof({theirs})"));
        for (field, of) in fields {
            facts.push(format!("offsetof({name}, {field}) == offsetof({theirs}, {field})"));
            facts.push(format!("_Generic(&(({theirs} *)0)->{field}, {of} *: 1)"));
        }
    }
    for line in source.lines().map(str::trim) {
        let words: Vec<_> =
            line.split([' ', ':', ',', ';', '>']).filter(|word| !word.is_empty()).collect();
        facts.push(match words[..] {
            ["type", name, "=", .., room] if line.contains("= Slot<") => {
                format!("sizeof({}) == 8 + 8 * {room}", c_type(name))
            }
            ["const", name, "c_int" | "usize", "=", value] if !name.starts_with("PTHREAD") => {
                format!("STACKREC_{name} == {value}")
            }
            [name, "=", value] if name == "Ok" || name.starts_with("Error") => {
                format!("STACKREC{} == {value}", snake(name).to_uppercase())
            }
            _ => continue,
        });
    }
    for (kind, count) in [("== 8 + 8 *", 5), ("STACKREC_", 16), ("sizeof(Sample)", 1)] {
        assert_eq!(facts.iter().filter(|fact| fact.contains(kind)).count(), count, "{kind}");
    }
    facts.iter().for_each(|fact| writeln!(code, "_Static_assert({fact}, \"\");").unwrap());
    let main = r#"int main(void) { printf("%s %s", STACKREC_VERSION, stackrec_version()); }"#;
    assert_eq!(compile(&(code + main)).run(), format!("{0} {0}", env!("CARGO_PKG_VERSION")));
}

#[test]
fn what_the_first_release_promised_stands() {
    Program::new("tests/capi/programs/first_release.c", &["-std=c11", "-Werror"]).run();
}

#[test]
fn both_libraries_export_the_headers_names_and_no_others() {
    let declarations = HEADER
        .lines()
        .filter(|line| line.starts_with(char::is_lowercase) && !line.starts_with("typedef"));
    let names =
        declarations.filter_map(|line| line.split(['(', ';']).next()?.rsplit([' ', '*']).next());
    let declared: BTreeSet<_> = names.filter(|name| name.starts_with("stackrec_")).collect();
    assert_eq!(declared.len(), functions().len() + 1);
    for (table, file) in [("-D", "lib/libstack_recorder.so"), ("-g", "lib/libstack_recorder.a")] {
        let symbols =
            run(Command::new("nm").args([table, "--defined-only"]).arg(PREFIX.join(file)));
        let exported: BTreeSet<_> =
            symbols.lines().filter_map(|line| line.split(' ').nth(2)).collect();
        assert_eq!(exported, declared, "{file}");
    }
}

#[test]
fn every_function_takes_null_for_all_its_pointers() {
    let calls = functions().into_iter().map(|Function { name, parameters, result }| {
        let call = format!("{name}({})", vec!["0"; parameters.len()].join(", "));
        if result == "stackrec_status" { format!("FAILS(NULL, {call});\n") } else { call + ";\n" }
    });
    compile(&format!("int main(void) {{\n{}}}", calls.collect::<String>())).run();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn while_off_a_call_is_one_load_and_one_branch() {
    for call in ["stackrec_record(&kind, values, 2)", "stackrec_heap_allocated(8, 8, 0)"] {
        let code = format!(
            "#include <stack_recorder.h>\n\
             stackrec_kind kind; void hot(const int64_t *values) {{ {call}; }}"
        );
        let program = Program::of_text(&code, &["-O2", "-S", "-fno-pic", "-g0"]);
        let assembly = std::fs::read_to_string(program.0.path().join("program")).unwrap();
        let (until_return, _) = assembly.split_once("\tret").unwrap();
        let count = |sign| until_return.matches(sign).count();
        assert_eq!(["(%", "\tj", "\tcall"].map(count), [1, 1, 0], "{until_return}");
    }
}

fn compile_header(compiler: &str, flags: &[&str]) {
    let header = format!("{CAPI}/include/stack_recorder.h");
    let more = ["-Wconversion", "-Wshadow", "-fsyntax-only", &header];
    run(Command::new(compiler).args(flags).args(STRICT).args(more));
}

#[test]
fn the_header_is_strict_c99() {
    compile_header("cc", &["-xc", "-std=c99", "-Wstrict-prototypes"]);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_header_is_strict_cpp() {
    compile_header("c++", &["-xc++", "-std=c++11", "-Wold-style-cast"]);
    compile_header("c++", &["-xc++", "-std=c++20"]);
}
