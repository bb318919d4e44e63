//! Every link leads somewhere, and the README leads to every page.

use std::path::Path;

use libtest_mimic::Failed;

use crate::page::{Page, REPOSITORY};

pub fn check(page: &Page) -> Result<(), Failed> {
    page.refuse(page.links.iter().filter(|link| !leads_somewhere(page, &link.text)))
}

pub fn readme_lists_every_page() -> Result<(), Failed> {
    let readme = Page::read("README.md")?;
    let is_listed = |page: &Page| readme.links.iter().any(|link| page.path == link.text);
    match Page::all()?.iter().find(|page| page.path != readme.path && !is_listed(page)) {
        Some(page) => Err(format!("README.md does not list {}", page.path.display()).into()),
        None => Ok(()),
    }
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
