//! Builds the libraries that the `softverbs` binary carries.
//!
//! Cargo cannot link a `cdylib` with versioned symbols, nor hand one to a dependent crate. So a
//! second cargo builds the ABI crates as archives, always with the release profile, and the C
//! compiler links the core libraries and their filters from those.

use std::error::Error;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, slice};

use softverbs_exports::{
    CORE, IN_CORE, IN_MAD_CORE, LIBRARIES, Library, MAD_CORE, VENDORS, link, real,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Looks for libraries in the file's own directory. This is DT_RPATH, which unlike DT_RUNPATH comes
/// before anything that the program says.
const BESIDE: &str = "-Wl,--disable-new-dtags,-rpath,$ORIGIN";

fn main() -> Result {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let workspace = package.ancestors().nth(2).ok_or("the package is outside its workspace")?;
    watch_sources(workspace, &package)?;

    let target_dir = nested_target_dir(&out);
    fs::create_dir_all(&target_dir)?;
    // Held until the archives have been read, lest another profile's build replace them meanwhile.
    let lock = File::create(target_dir.join("link.lock"))?;
    lock.lock()?;
    let archives = build_archives(workspace, &target_dir)?;
    link_core(&out, CORE, IN_CORE, &archives.join("libsoftverbs_abi.a"), &[])?;
    LIBRARIES.iter().try_for_each(|library| link_filter(&out, CORE, library))?;
    VENDORS.iter().try_for_each(|library| link_vendor(&out, library))?;
    let archive = archives.join("libsoftverbs_abi_mad.a");
    link_core(&out, MAD_CORE, IN_MAD_CORE, &archive, &["-L.", "-l:libibumad.so.3", BESIDE])?;
    IN_MAD_CORE.iter().try_for_each(|library| link_filter(&out, MAD_CORE, library))?;
    link_core(&out, real::SONAME, &real::libraries(), &archives.join("libsoftverbs_real.a"), &[])?;
    link_real_filter(&out)?;
    drop(lock);

    write_index(&out)
}

fn watch_sources(workspace: &Path, package: &Path) -> Result {
    let watch = |path: &Path| println!("cargo::rerun-if-changed={}", path.display());
    watch(&workspace.join("Cargo.toml"));
    watch(&workspace.join("Cargo.lock"));
    for entry in fs::read_dir(workspace.join("crates"))? {
        let path = entry?.path();
        if path != package {
            watch(&path);
        }
    }
    Ok(())
}

/// A directory beside `debug` and `release`, so that every outer profile shares one build.
fn nested_target_dir(out: &Path) -> PathBuf {
    let build = out.ancestors().take(4).find(|dir| dir.ends_with("build"));
    build.and_then(|dir| dir.ancestors().nth(2)).unwrap_or(out).join("softverbs-libraries")
}

/// Returns the directory that holds them.
fn build_archives(workspace: &Path, target_dir: &Path) -> Result<PathBuf> {
    let target = env::var("TARGET")?;
    // These replace the outer flags, which differ between the builds that share the directory.
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let flags: Vec<_> = [(cargo_home.as_deref(), "cargo"), (Some(workspace), "softverbs")]
        .into_iter()
        .filter_map(|(from, to)| Some(format!("--remap-path-prefix={}={to}", from?.display())))
        .collect();
    run(Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--locked", "--target", &target])
        .args([
            "--package=softverbs-abi",
            "--package=softverbs-abi-mad",
            "--package=softverbs-real",
        ])
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
    Ok(target_dir.join(target).join("release"))
}

fn link_core(
    out: &Path,
    soname: &str,
    libraries: &[Library],
    archive: &Path,
    needs: &[&str],
) -> Result {
    run(linker(out, soname, libraries)?
        .arg("-Wl,--whole-archive")
        .arg(archive)
        .arg("-Wl,--no-whole-archive,--gc-sections,--strip-debug,--as-needed")
        // Our threads outlive a dlclose, so the code must too.
        .arg("-Wl,-z,defs,-z,now,-z,nodelete")
        // A preloaded library that needed libgcc_s would shadow the newer one a program ships.
        .arg("-static-libgcc")
        .args(needs)
        .args(["-lpthread", "-ldl", "-lm", "-lrt"]))
}

fn link_filter(out: &Path, core: &str, library: &Library) -> Result {
    let filter = format!("-Wl,--filter={core}");
    link_assembly(out, library, &link::filter_source(library)?, &[&filter, BESIDE])
}

fn link_real_filter(out: &Path) -> Result {
    let options = format!("-Wl,--filter={},-z,noexecstack", real::SONAME);
    run(compiler(out, real::FILTER).args([
        "-nostdlib",
        "-xassembler",
        "/dev/null",
        &options,
        BESIDE,
    ]))
}

/// It needs libibverbs as rdma-core's does, so that its handle serves the verbs too. That also brings
/// in the core, which musl would fail on if it were needed outright.
fn link_vendor(out: &Path, library: &Library) -> Result {
    let folders = &format!("{BESIDE}:$ORIGIN/..");
    let needs = ["-Wl,--no-as-needed,-z,now", "libibverbs.so.1", folders];
    link_assembly(out, library, &link::vendor_source(library)?, &needs)
}

fn link_assembly(out: &Path, library: &Library, assembly: &str, options: &[&str]) -> Result {
    let source = format!("{}.s", library.soname);
    fs::write(out.join(&source), assembly)?;
    let command = |soname| {
        let mut cc = linker(out, soname, slice::from_ref(library))?;
        cc.args(["-nostdlib", &source, "-Wl,-rpath-link,."]).args(options);
        Result::<Command>::Ok(cc)
    };
    // The library needs itself by its link name. The loader then knows it by that name too, and
    // answers dlopen("libibverbs.so") without a search, which a program's RPATH would win.
    run(&mut command(library.link_name())?)?;
    run(command(library.soname)?.args(["-Wl,--no-as-needed", library.link_name()]))
}

/// A command that links `soname` in `out`, with the symbol versions of `libraries`.
fn linker(out: &Path, soname: &str, libraries: &[Library]) -> Result<Command> {
    let map = format!("{soname}.map");
    fs::write(out.join(&map), link::version_map(libraries))?;
    let mut cc = compiler(out, soname);
    cc.arg(format!("-Wl,--version-script={map}"));
    Ok(cc)
}

fn compiler(out: &Path, soname: &str) -> Command {
    let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    cc.current_dir(out).args(["-shared", "-o", soname, &format!("-Wl,-soname,{soname}")]);
    cc
}

/// Writes the Rust source that embeds the libraries.
fn write_index(out: &Path) -> Result {
    let mut digest = DefaultHasher::new();
    let mut embed = |soname: &str| -> Result<String> {
        fs::read(out.join(soname))?.hash(&mut digest);
        let image = format!("include_bytes!(concat!(env!(\"OUT_DIR\"), \"/{soname}\"))");
        Ok(format!("Library {{ soname: {soname:?}, image: {image} }}"))
    };
    let mut index = String::new();
    for (prefix, core, filters) in [("", CORE, LIBRARIES), ("MAD_", MAD_CORE, IN_MAD_CORE)] {
        index += &format!("static {prefix}CORE: Library = {};\n", embed(core)?);
        index += &format!("static {prefix}FILTERS: &[(&str, Library)] = &[");
        for library in filters {
            index += &format!("({:?}, {}),", library.link_name(), embed(library.soname)?);
        }
        index += "];\n";
    }
    index += &format!("static REAL: Library = {};\n", embed(real::SONAME)?);
    index += &format!("static REAL_FILTER: Library = {};\n", embed(real::FILTER)?);
    index += "static VENDORS: &[(&str, &str, Library)] = &[";
    for library in VENDORS {
        let (folder, link_name) = (library.short_name(), library.link_name());
        index += &format!("({folder:?}, {link_name:?}, {}),", embed(library.soname)?);
    }
    index += "];\n";
    index += &format!("const DIGEST: &str = \"{:016x}\";\n", digest.finish());
    Ok(fs::write(out.join("libraries.rs"), index)?)
}

fn run(command: &mut Command) -> Result {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} ended with {status}").into()),
        Err(error) => Err(format!("cannot run {:?}: {error}", command.get_program()).into()),
    }
}
