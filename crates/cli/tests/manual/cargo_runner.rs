//! The recipe for `cargo test`, which the user of the other commands has no toolchain for.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs, iter};

use libtest_mimic::Failed;

use crate::common::{Stage, ordinary_user};
use crate::page::{Block, Page};

/// Cargo runs as whoever runs these tests, since the toolchain is theirs.
pub fn gives_tests_the_adapter() -> Result<(), Failed> {
    const MANIFEST: &str = "package = { name = 'user', edition = '2024' }\n[workspace]";
    const TEST: &str = r#"
        #[link(name = "ibverbs")]
        unsafe extern "C" { safe fn ibv_get_device_list(count: &mut i32) -> usize; }
        #[test]
        fn has_the_adapter() {
            let mut count = 0;
            ibv_get_device_list(&mut count);
            assert!(count == 1 && std::path::Path::new("/sys/class/infiniband/soft0").exists());
        }"#;
    let is_recipe = |block: &Block| block.language == "toml" && block.code.contains("runner = ");
    let mut blocks = Page::read("docs/recipes.md")?.blocks.into_iter();
    let recipe = blocks.find(is_recipe).ok_or("the recipe has gone")?;
    let stage = Stage::new()?;
    let package = stage.path("package");
    let as_user =
        ordinary_user().map(|id| format!("setpriv --clear-groups --reuid={id} --regid={id}"));
    let runner = format!(
        "#!/bin/sh\nexec {} env -i HOME={root}/home SOFTVERBS_DIR={root}/home/run {root}/softverbs \"$@\"",
        as_user.unwrap_or_default(),
        root = stage.root().display(),
    );
    for (name, text) in [
        ("Cargo.toml", MANIFEST),
        ("src/lib.rs", TEST),
        (".cargo/config.toml", &recipe.code),
        ("softverbs", &runner),
    ] {
        let path = package.join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(&path, text)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = iter::once(package.clone()).chain(env::split_paths(&inherited));
    let output = Command::new(env!("CARGO"))
        .args(["test", "--lib", "--offline", "--target-dir=target"])
        .current_dir(&package)
        .env("PATH", env::join_paths(path).unwrap())
        .output()?;
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    Ok(())
}
