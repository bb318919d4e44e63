//! The table in the forms that the compiler, the assembler and the linker read.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use crate::library::{Body, Export, Library, Refusal};

/// Starts the name of every label that `.symver` renames.
const LABEL: &str = "softverbs_export_";

/// What the core must not export. `*` would also hide the unversioned private names.
const HIDDEN: &[&str] = &["softverbs_export_*", "_R*", "_ZN*", "rust_*", "__rust*", "DW.ref.*"];

/// Without this note, the loader would make the program's stack executable.
const PLAIN_STACK: &str = ".section .note.GNU-stack,\"\",%progbits\n";

/// The build script of an ABI crate: writes `stubs.rs` for it to include.
pub fn write_stubs(libraries: &[Library], vendors: &[Library]) -> Result<(), Box<dyn Error>> {
    let stubs = stubs(libraries, vendors, jump()?);
    fs::write(Path::new(&env::var("OUT_DIR")?).join("stubs.rs"), stubs)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

/// The target's instruction for a jump.
fn jump() -> Result<&'static str, Box<dyn Error>> {
    match env::var("CARGO_CFG_TARGET_ARCH")?.as_str() {
        "x86_64" => Ok("jmp"),
        "aarch64" => Ok("b"),
        arch => Err(format!("softverbs supports x86_64 and aarch64, not {arch}").into()),
    }
}

/// Rust source that defines every row of `libraries`, and what the libraries of `vendors` jump to.
///
/// rustc cannot give a function a symbol version, so each is a jump to the Rust function. The
/// jump leaves the arguments alone, which lets one refusal serve functions of any signature.
fn stubs(libraries: &[Library], vendors: &[Library], jump: &str) -> String {
    let code = |body| match (body, jump) {
        (Body::Indirect(_), "jmp") => ".hidden {0}\njmp qword ptr [rip + {0}]".to_owned(),
        (Body::Indirect(_), _) => {
            ".hidden {0}\nadrp x16, {0}\nadd x16, x16, :lo12:{0}\nldar x16, [x16]\nbr x16"
                .to_owned()
        }
        _ => format!("{jump} {{}}"),
    };
    let own = (libraries.iter().flat_map(Library::exports))
        .map(|row| (row, definition(&row, &code(row.body))));
    let renamed = (vendors.iter().flat_map(Library::exports))
        .map(|row| (row, labelled(&row.name_in_core(), &row, &code(row.body))));
    let stubs = own.chain(renamed).map(|(export, assembly)| {
        let target = match export.body {
            Body::Works(module) => format!("sym crate::{module}::{}", export.name),
            Body::Indirect(pointer) => format!("sym crate::{pointer}"),
            Body::Refused(Refusal::Null) => "sym crate::refuse::null".to_owned(),
            Body::Refused(Refusal::Errno) => "sym crate::refuse::errno".to_owned(),
            Body::Refused(Refusal::MinusOne) => "sym crate::refuse::minus_one".to_owned(),
            Body::Refused(Refusal::Silent) => "sym crate::refuse::silent".to_owned(),
            Body::Variable(_) => String::new(),
        };
        format!("std::arch::global_asm!({assembly:?}, {target});\n")
    });
    stubs.collect()
}

/// Assembly for a filter library. glibc's loader takes every definition from the core instead.
///
/// musl's knows no filters. A program that calls one of these there has no C library in common with
/// the core, so it is told why it cannot go on.
pub fn filter_source(library: &Library) -> Result<String, Box<dyn Error>> {
    const MESSAGE: &str = "softverbs: this program is built for musl, so it cannot use the adapter; use a \
        build for glibc, or start it with SOFTVERBS_OFF=1\n";
    let (jump, len) = (jump()?, MESSAGE.len());
    // Both are `write(2, message, len)` and then `exit_group(125)`.
    let tell = match jump {
        "jmp" => format!(
            "mov $1, %eax; mov $2, %edi; lea .Lmessage(%rip), %rsi; mov ${len}, %edx; syscall
             mov $231, %eax; mov $125, %edi; syscall"
        ),
        _ => format!(
            "mov x8, 64; mov x0, 2; adr x1, .Lmessage; mov x2, {len}; svc 0
             mov x8, 94; mov x0, 125; svc 0"
        ),
    };
    let define = |row: Export| match row.body {
        // Vendor libraries call these when they are loaded, whether or not they are used.
        Body::Refused(Refusal::Silent) => definition(&row, "ret"),
        _ => definition(&row, &format!("{jump} .Ltell")),
    };
    let definitions: String = library.exports().map(define).collect();
    Ok(format!(".text\n.Ltell:\n{tell}\n.Lmessage: .ascii {MESSAGE:?}\n{definitions}{PLAIN_STACK}"))
}

/// Assembly for a vendor library, whose functions jump into the core. The references are weak, so that
/// a program for musl, which does not load the core, still starts.
pub fn vendor_source(library: &Library) -> Result<String, Box<dyn Error>> {
    let jump = jump()?;
    let table = if jump == "jmp" { "@PLT" } else { "" };
    let define = |row: Export| {
        let target = row.name_in_core();
        definition(&row, &format!(".weak {target}\n{jump} {target}{table}"))
    };
    Ok(library.exports().map(define).collect::<String>() + PLAIN_STACK)
}

/// The linker's version script for a file that serves `libraries`.
///
/// A program that links a sanitizer refers to `munmap` without a version, and such a reference binds
/// to a superseded definition only in a file's first node. So the C library's first version leads.
pub fn version_map(libraries: &[Library]) -> String {
    let is_arm = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "aarch64");
    let first = if is_arm { "GLIBC_2.17" } else { "GLIBC_2.2.5" };
    let mut nodes = Vec::new();
    for library in libraries {
        let mut parent = "";
        for node in library.nodes {
            let names: String = node.exports().map(|row| format!("    {};\n", row.name)).collect();
            nodes.push((
                node.name,
                format!("  global:\n{names}"),
                if node.name == first { "" } else { parent },
            ));
            parent = node.name;
        }
        nodes.extend(library.private_nodes.iter().map(|&node| (node, String::new(), "")));
    }
    nodes.sort_by_key(|&(name, ..)| name != first);
    if let Some((_, body, _)) = nodes.first_mut() {
        *body += &format!("  local: {};\n", HIDDEN.join("; "));
    }
    nodes.iter().map(|(name, body, parent)| format!("{name} {{\n{body}}} {parent};\n")).collect()
}

/// Assembly that defines `export`, with `code` as its body if it is a function.
fn definition(export: &Export, code: &str) -> String {
    let (label, version) = match export.node {
        Some(node) => {
            let label = format!("{LABEL}{}_{}", export.name, node.replace('.', "_"));
            let version = format!(".symver {label}, {}\n", export.versioned_name());
            (label, version)
        }
        None => (export.name.to_owned(), String::new()),
    };
    labelled(&label, export, code) + &version
}

fn labelled(label: &str, export: &Export, code: &str) -> String {
    let (section, kind, contents) = match export.body {
        Body::Variable(size) => (".data", "object", format!(".zero {size}")),
        Body::Works(_) | Body::Indirect(_) | Body::Refused(_) => {
            (".text", "function", code.to_owned())
        }
    };
    let binding = if export.weak { "weak" } else { "globl" };
    format!(
        ".pushsection {section}\n.balign 8\n.{binding} {label}\n.type {label}, %{kind}\n\
         {label}:\n{contents}\n.size {label}, . - {label}\n.popsection\n"
    )
}
