//! Turns the table of exports into entry stubs.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let stubs = softverbs_exports::link::stubs(&env::var("CARGO_CFG_TARGET_ARCH")?)?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("stubs.rs"), stubs)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
