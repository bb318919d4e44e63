//! Runs the manual's commands and checks its links. CONTRIBUTING.md says how a page is written.

mod cargo_runner;
#[path = "../common/mod.rs"]
mod common;
mod links;
mod mentions;
mod page;
mod session;
mod steps;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::{Arc, LazyLock};

use libtest_mimic::{Arguments, Failed, Trial};

use crate::common::{Stage, create_private};
use crate::page::{Page, REPOSITORY};
use crate::session::Session;

/// Pages that must not pass, each with a part of its failure.
const WRONG_PAGES: &[(&str, &str)] = &[
    ("    true", "neither run nor marked"),
    ("```bash\ntrue\n```", "neither run nor marked"),
    ("```text\n$ true\n```", "neither run nor marked"),
    ("<!-- not run: -->\n```yaml\nrun: true\n```", "neither run nor marked"),
    ("<!-- not run: why -->\nText\n```sh\nfalse\n```", "the command fails"),
    ("```sh\ncat <<END\n\nEND\nfalse\ntrue\n```", "the command fails"),
    ("<!-- check: false -->\n```sh\ntrue\n```", "the command fails"),
    ("```sh\ntrue # fails\n```", "should fail"),
    ("```console\n$ echo fired 10 times\nfired 1 times\n```", "does not print"),
    ("```console\n$ echo one\n$ echo two\none\n```", "does not print"),
    ("```console\n$ true & # listens on port 1\n```", "without listening"),
    ("# One\n[link](#two)", "#two does not exist"),
    ("[link](absent.md)", "absent.md does not exist"),
    ("[link](README.md#absent)", "#absent does not exist"),
    ("`softverbs fault absent`", "fault absent does not exist"),
    ("`softverbs status --strict`", "--strict does not exist"),
    ("`scripts/absent --full`", "--full does not exist"),
];

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    if !session::has_private_network() {
        arguments.test_threads = Some(1);
    }
    let stage = Arc::new(LazyLock::new(furnished_stage));
    let mut trials = vec![
        Trial::test("links::readme_lists_every_page", links::readme_lists_every_page),
        Trial::test("recipes::cargo_runner", cargo_runner::gives_tests_the_adapter),
        Trial::test("wrong_pages_fail", wrong_pages_fail),
    ];
    for page in Page::all().expect("the manual can be read") {
        let (page, stage) = (Arc::new(page), stage.clone());
        let name = page.path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let same = page.clone();
        trials.push(Trial::test(format!("links::{name}"), move || check_references(&same)));
        if !page.blocks.is_empty() {
            let test = move || follow(&page, stage.as_ref().as_ref().map_err(Failed::clone)?);
            trials.push(Trial::test(format!("commands::{name}"), test));
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn check_references(page: &Page) -> Result<(), Failed> {
    links::check(page).and_then(|()| mentions::check(page))
}

/// A stage whose folder `files` holds what every page may use.
fn furnished_stage() -> Result<Stage, Failed> {
    let stage = Stage::new()?;
    let files = stage.path("files");
    create_private(&files)?;
    let mut copy = Command::new("sh");
    copy.args(["-c", r#"cp -r examples python scripts "$0" && chmod -R a+rX "$0""#]);
    copy.arg(&files).current_dir(REPOSITORY);
    if !copy.status()?.success() {
        return Err("cannot copy files from the repository".into());
    }
    // `job` is the walk-through's program with all its fixes.
    let walkthrough = Page::read("docs/walkthrough.md")?;
    let fixes = walkthrough.blocks.iter().filter(|block| block.language == "diff");
    let mut session = Session::start(&stage)?;
    session.require(&format!("files={}; cp $files/examples/upload.c job.c", files.display()))?;
    for fix in fixes {
        session.save("fix.diff", &fix.code)?;
        session.require("patch job.c fix.diff")?;
    }
    session.require(
        "cc -g -Wall -Wextra -Werror -o $files/job job.c -lrdmacm -libverbs && cd $files &&
         mpicc -o mpi-job scripts/mpi-check.c &&
         scripts/fat-tree.py 8 2 >cluster.topo &&
         softverbs run --adapter mlx5 -- ibv_devinfo -v >node7.txt",
    )?;
    drop(session);
    Ok(stage)
}

fn follow(page: &Page, stage: &Stage) -> Result<(), Failed> {
    let mut session = Session::start(stage)?;
    session.require(&format!("cp -r {}/. .", stage.path("files").display()))?;
    // pytest loads the plugin as if the wheel were installed.
    session.require(
        "mv python .. && export PYTHONPATH=$TMPDIR/python PYTEST_PLUGINS=softverbs.plugin",
    )?;
    session.follow(page)
}

fn wrong_pages_fail() -> Result<(), Failed> {
    let stage = Stage::new()?;
    for (text, expected) in WRONG_PAGES {
        let page = Page::parse(Path::new("wrong.md"), text);
        let outcome = check_references(&page).and(Session::start(&stage)?.follow(&page));
        let message = outcome.as_ref().err().and_then(Failed::message).unwrap_or_default();
        assert!(message.contains(expected), "{text}\ngives {outcome:?}");
    }
    Ok(())
}
