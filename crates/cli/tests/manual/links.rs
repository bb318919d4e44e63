//! Every link leads somewhere, and the README leads to every page.

use std::path::Path;

use libtest_mimic::Failed;

use crate::page::{Page, REPOSITORY};

pub fn check(page: &Page) -> Result<(), Failed> {
    let broken = page.links.iter().filter(|link| !leads_somewhere(page, &link.target));
    let describe =
        |line, target| format!("{}:{line}: {target} does not exist", page.path.display());
    verdict(broken.map(|link| describe(link.line, &link.target)))
}

pub fn readme_lists_every_page() -> Result<(), Failed> {
    let readme = Page::read("README.md")?;
    let is_listed = |page: &Page| readme.links.iter().any(|link| page.path == link.target);
    let missing = Page::all()?.into_iter().filter(|it| it.path != readme.path && !is_listed(it));
    verdict(missing.map(|page| format!("README.md does not list {}", page.path.display())))
}

/// Addresses on the internet are taken on trust, since the tests have no network.
fn leads_somewhere(from: &Page, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let has_anchor = |page: &Page| page.anchors.iter().any(|it| it == anchor);
    let path = from.path.with_file_name(file);
    match (file, anchor) {
        _ if target.starts_with("https://") => true,
        ("", _) => has_anchor(from),
        (_, "") => Path::new(REPOSITORY).join(path).exists(),
        _ => Page::read(path).is_ok_and(|page| has_anchor(&page)),
    }
}

fn verdict(faults: impl Iterator<Item = String>) -> Result<(), Failed> {
    let faults = Vec::from_iter(faults);
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n").into()) }
}
