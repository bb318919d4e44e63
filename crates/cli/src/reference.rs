//! Tests that `docs/commands.md` says what the parser does, and writes that page when asked to.

use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

use crate::options::Invocation;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");
const BEGIN: &str = "<!-- From here, the page is generated from the parser in crates/cli. -->\n";
const END: &str = "\n<!-- The generated part ends here. -->\n";
const REGENERATE: &str =
    "SOFTVERBS_REGENERATE=1 cargo test -p softverbs-cli --bin softverbs reference";
/// The paragraphs of `--help` that the page has sections of its own for.
const ELSEWHERE: [&str; 2] = ["Exit status:", "Environment:"];
const NOT_RUN: &str =
    "<!-- not run: these need programs or terminals of your own, so a test only parses them -->";

/// Every command that a user may give, each before its subcommands.
fn commands() -> Vec<Command> {
    fn below(parent: &Command) -> Vec<Command> {
        let public = parent.get_subcommands().filter(|command| !command.is_hide_set());
        public.flat_map(|command| [vec![command.clone()], below(command)].concat()).collect()
    }
    let mut root = Invocation::command().disable_help_subcommand(true);
    root.build();
    below(&root)
}

fn name_of(command: &Command) -> &str {
    command.get_bin_name().expect("the parser is built")
}

fn link_to(command: &Command) -> String {
    let name = name_of(command);
    format!("[`{name}`](#{})", name.replace(' ', "-"))
}

/// Text that Markdown shows as it is, on one line of a table. Its code stays code.
fn markdown(text: Option<impl ToString>) -> String {
    let text = text.map(|text| text.to_string()).unwrap_or_default().replace("\n\n", ". ");
    let escaped = |(index, part): (usize, &str)| match index % 2 {
        0 => part.replace('<', "&lt;").replace('*', "\\*").replace('$', "\\$"),
        _ => part.to_owned(),
    };
    let parts = Vec::from_iter(text.split('`').enumerate().map(escaped));
    parts.join("`").replace('|', "\\|").replace('\n', " ")
}

fn row_of(arg: &Arg) -> String {
    let help = markdown(arg.get_long_help().or(arg.get_help()));
    let (help, in_help) = match help.strip_suffix(']').and_then(|it| it.split_once(" [default: ")) {
        Some((help, default)) => (help, Some(default.to_owned())),
        None => (help.as_str(), None),
    };
    let takes_value = arg.get_action().takes_values();
    let in_parser = arg.get_default_values().first().filter(|_| takes_value);
    let default = in_help.or(in_parser.map(|it| it.display().to_string())).unwrap_or_default();
    let values = arg.get_possible_values().into_iter().map(|it| format!("`{}`", it.get_name()));
    let values = Vec::from_iter(values).join(" or ");
    let colon = if values.is_empty() { "" } else { ": " };
    let short = arg.get_short().map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
    let name = markdown(Some(format!("`{arg}`")));
    format!("| {short}{name} | {help}{colon}{values} | {default} |\n")
}

/// The options that `command` shares with `run` are only named.
fn arguments_of(command: &Command, run: &Command) -> String {
    let is_described =
        |arg: &&Arg| !arg.is_hide_set() && arg.get_help().is_some() && arg.get_id() != "help";
    let is_shared = |arg: &&Arg| {
        let is_same = |other: &Arg| other.get_long().is_some() && row_of(other) == row_of(arg);
        name_of(command) != name_of(run) && run.get_arguments().any(is_same)
    };
    let (shared, own): (Vec<_>, Vec<_>) =
        command.get_arguments().filter(is_described).partition(is_shared);
    let mut text = String::new();
    if !own.is_empty() {
        text += "\n| Argument | Meaning | Default |\n|---|---|---|\n";
        text.extend(own.into_iter().map(row_of));
    }
    if !shared.is_empty() {
        let names = Vec::from_iter(shared.iter().filter_map(|arg| arg.get_long()));
        text += &format!("\nAs for {}: `--{}`.\n", link_to(run), names.join("`, `--"));
    }
    text
}

fn notes_of(command: &Command) -> String {
    command.get_after_help().map(ToString::to_string).unwrap_or_default()
}

fn section_of(command: &Command, run: &Command) -> String {
    let name = name_of(command);
    let (level, about) = ("#".repeat(name.split(' ').count()), markdown(command.get_about()));
    let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
    let mut text = format!("\n{level} {name}\n\n{about}.\n\n```text\n{usage}\n```\n");
    text += &arguments_of(command, run);
    let notes = notes_of(command);
    let is_here =
        |it: &&str| !it.is_empty() && !ELSEWHERE.iter().any(|title| it.starts_with(title));
    for paragraph in notes.split("\n\n").filter(is_here) {
        let mark = if paragraph.starts_with("Examples:") { [NOT_RUN, "\n"] } else { ["", ""] };
        text += &match paragraph.contains("  ") {
            true => format!("\n{}```text\n{paragraph}\n```\n", mark.concat()),
            false => format!("\n{}\n", markdown(Some(paragraph))),
        };
    }
    text
}

fn generated() -> String {
    let commands = commands();
    let run = commands.iter().find(|it| it.get_name() == "run").expect("there is a run");
    let mut text = String::from("\n| Command | Purpose |\n|---|---|\n");
    for command in &commands {
        text += &format!("| {} | {} |\n", link_to(command), markdown(command.get_about()));
    }
    text.extend(commands.iter().map(|command| section_of(command, run)));
    text
}

#[test]
fn the_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(BEGIN).expect("the page has its first mark");
    let (_, after) = rest.split_once(END).expect("the page has its second mark");
    let current = [before, BEGIN, &generated(), END, after].concat();
    if env::var_os("SOFTVERBS_REGENERATE").is_some() {
        fs::write(PAGE, &current).unwrap();
    } else {
        assert!(page == current, "docs/commands.md is stale: run {REGENERATE}");
    }
}

#[test]
fn the_page_has_every_status_and_variable_of_the_help() {
    let page = fs::read_to_string(PAGE).unwrap();
    let notes = Vec::from_iter(commands().iter().map(notes_of)).join("\n\n");
    let paragraphs =
        notes.split("\n\n").filter(|text| ELSEWHERE.iter().any(|it| text.starts_with(it)));
    let words = paragraphs.flat_map(|text| text.split([' ', '\n']));
    let is_key = |word: &&str| word.starts_with("SOFTVERBS_") || word.parse::<u8>().is_ok();
    let keys = Vec::from_iter(words.filter(is_key));
    assert!(keys.contains(&"125") && keys.contains(&"SOFTVERBS_DIR"), "{keys:?}");
    for key in keys {
        assert!(page.contains(&format!("\n| `{key}` |")), "docs/commands.md has no row for {key}");
    }
}

#[test]
fn the_parser_takes_every_example_of_the_help() {
    let notes = Vec::from_iter(commands().iter().map(notes_of)).join("\n");
    let lines = notes.lines().map(|line| line.trim().trim_start_matches("eval \"$("));
    let examples = Vec::from_iter(lines.filter(|line| line.starts_with("softverbs ")));
    assert!(!examples.is_empty());
    for example in examples {
        // The shell would put a process id in place of these.
        let example = example.replace("$$", "1").replace("$!", "1");
        let command = example.split(['&', '#', '>', '|', ')']).next().unwrap_or_default();
        if let Err(error) = Invocation::command().try_get_matches_from(command.split_whitespace()) {
            panic!("{example}: {error}");
        }
    }
}
