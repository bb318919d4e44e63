//! Makes a cargo test of each story of a script that builds on `scripts/lab.sh`.

use std::io;

use super::{Conditions, Sandbox, Stage};

/// Runs the story as an ordinary user, in a network of its own. It must leave no file of a fabric.
pub fn tell(stage: &Stage, script: &str, story: &str) -> io::Result<()> {
    stage.add_script("lab.sh")?;
    let (script, softverbs) = (stage.add_script(script)?, stage.path("softverbs"));
    let sandbox = Sandbox::new(stage)?;
    let conditions = Conditions { private_network: true, ..Conditions::default() };
    let outcome = sandbox.run(&conditions, script, &[&softverbs.to_string_lossy(), story])?;
    assert!(outcome.status.success(), "{outcome}");
    let leftovers = sandbox.leftovers()?;
    assert!(leftovers.is_empty(), "left in the runtime directory: {leftovers:?}");
    Ok(())
}

/// Each story is a test that calls `check` with its name.
#[macro_export]
macro_rules! stories {
    ($($(#[$attribute:meta])* $story:ident)+) => {$(
        #[test]
        $(#[$attribute])*
        fn $story() -> std::io::Result<()> {
            check(stringify!($story))
        }
    )+};
}
