//! The lists in `docs/symbols.md` are those of the exports.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::{env, fs};

use softverbs_exports::{Body, LIBRARIES, Library, Refusal, VENDORS};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/symbols.md");
const MARK: &str = "<!-- The rest is generated from crates/exports. -->\n";
const REGENERATE: &str = "SOFTVERBS_REGENERATE=1 cargo test -p softverbs-exports --test coverage";

fn section(library: &Library) -> String {
    let mut rows = BTreeMap::<_, BTreeSet<_>>::new();
    for export in library.exports().filter(|export| export.node.is_some()) {
        let row = match export.body {
            Body::Works(_) | Body::Indirect(_) | Body::Variable(_) => (0, "Works"),
            Body::Refused(_) if export.superseded => (3, "Old version refused"),
            Body::Refused(Refusal::Silent) => (2, "Does nothing"),
            Body::Refused(_) => (1, "Refused"),
        };
        rows.entry(row).or_default().insert(export.name);
    }
    let mut text = format!("\n## {}\n", library.soname);
    for ((_, status), names) in rows {
        let list = Vec::from_iter(names.iter().copied()).join("`, `");
        writeln!(text, "\n**{status} ({}):** `{list}`", names.len()).unwrap();
    }
    text
}

#[test]
fn the_manual_lists_every_export() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARK).expect("the page has its mark");
    let current =
        [prose, MARK, &LIBRARIES.iter().chain(VENDORS).map(section).collect::<String>()].concat();
    if env::var_os("SOFTVERBS_REGENERATE").is_some() {
        fs::write(PAGE, &current).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == current,
        "docs/symbols.md is stale: run {REGENERATE}"
    );
}
