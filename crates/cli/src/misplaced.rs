//! Names the subcommand that is missing, when a command line has a program or a rule in its place.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser};
use softverbs_fault::Rule;

use crate::options::Invocation;
use crate::{program, shell};

/// What to say in place of the parser's `error`, if the command line only lacks a subcommand.
pub fn explain(error: &clap::Error) -> Option<String> {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let (first, parser) = (words.first()?, Invocation::command());
    let is_subcommand = |word: &OsString| word == "help" || parser.find_subcommand(word).is_some();
    let is_unknown =
        matches!(error.kind(), ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument);
    let is_rule = |word: &OsString| word.to_string_lossy().parse::<Rule>().is_ok();
    if is_unknown && first == "fault" && words.get(1).is_some_and(is_rule) {
        let rest = shell::line(&words[1..]);
        return Some(format!("the subcommand is missing; try: softverbs fault add {rest}"));
    } else if !is_unknown || is_subcommand(first) {
        return None;
    } else if first.as_encoded_bytes().starts_with(b"-") {
        let with_run = ["softverbs".into(), "run".into()].into_iter().chain(words.clone());
        let has_subcommand = words.iter().take_while(|word| *word != "--").any(is_subcommand);
        return (!has_subcommand && Invocation::try_parse_from(with_run).is_ok()).then(|| {
            format!("the subcommand is missing; try: softverbs run {}", shell::line(&words))
        });
    }
    let is_shown =
        |name: &&String| parser.find_subcommand(name).is_some_and(|it| !it.is_hide_set());
    let similar = match error.get(ContextKind::SuggestedSubcommand) {
        Some(ContextValue::Strings(names)) => names.iter().rfind(is_shown),
        _ => None,
    };
    let similar = similar.filter(|_| !first.as_encoded_bytes().contains(&b'/'));
    // A word that is like a subcommand, and no program, is mistyped. The parser has the words for that.
    if similar.is_some() && program::is_script(first).is_none() {
        return None;
    }
    // In `softverbs exec -- ./job`, the first word only stands for `run`.
    let command = if words.get(1).is_some_and(|it| it == "--") { &words[2..] } else { &words };
    Some(format!(
        "{first:?} is not a subcommand; to run it on softverbs: softverbs run -- {}{}",
        shell::line(command),
        similar.map(|name| format!("\n  or did you mean `softverbs {name}`?")).unwrap_or_default()
    ))
}
