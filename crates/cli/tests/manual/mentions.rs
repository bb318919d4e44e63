//! A command in a table or a sentence is not run, but what it names must exist.

use std::path::Path;
use std::process::Command;

use libtest_mimic::Failed;

use crate::page::{Page, REPOSITORY};

pub fn check(page: &Page) -> Result<(), Failed> {
    page.refuse(page.mentions.iter().filter(|mention| !exists(&mention.text)))
}

fn exists(mention: &str) -> bool {
    let words = Vec::from_iter(mention.split_whitespace());
    let is_in_repository = |script: &&str| Path::new(REPOSITORY).join(script).exists();
    words.iter().filter(|word| word.starts_with("scripts/")).all(is_in_repository)
        && words.strip_prefix(&["softverbs"]).is_none_or(is_in_help)
}

/// Whether `softverbs` has the command that `arguments` start with, and that has their options.
fn is_in_help(arguments: &[&str]) -> bool {
    let is_name = |word: &&&str| word.chars().all(|letter| letter.is_ascii_lowercase());
    let depth = if matches!(arguments, ["fabric" | "fault", ..]) { 2 } else { 1 };
    let names = arguments.iter().take(depth).take_while(is_name);
    let help = Command::new(env!("CARGO_BIN_EXE_softverbs")).arg("help").args(names).output();
    let help = help.expect("softverbs can be started");
    let text = String::from_utf8_lossy(&help.stdout);
    let known = Vec::from_iter(options(&text));
    let own = arguments.iter().take_while(|word| **word != "--");
    help.status.success() && own.flat_map(|word| options(word)).all(|it| known.contains(&it))
}

fn options(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    words.filter(|word| word.starts_with("--"))
}
