//! Cuts a block of code into commands, each with the output that the page shows for it.

use std::process::Command;

use libtest_mimic::Failed;
use regex_lite::{Captures, Regex};

use crate::page::Block;

/// The languages whose blocks hold no commands.
const PASSIVE: &[&str] = &["text", "c", "diff", "json", "python", "rust", "toml", "ini"];

#[derive(Default)]
pub struct Step {
    pub command: String,
    shown: Vec<String>,
    numbers_vary: bool,
}

impl Step {
    pub fn must_fail(&self) -> bool {
        self.command.ends_with("# fails")
    }

    /// Where the command is a server, the port that the next one must wait for.
    pub fn port(&self) -> Option<&str> {
        self.command.rsplit_once("# listens on port ").map(|(_, port)| port)
    }

    /// A line that the page shows, and that is not in `output`.
    pub fn missing_from(&self, output: &str) -> Option<&str> {
        let printed = Vec::from_iter(output.lines().map(with_single_spaces));
        let is_printed = |shown: &str| {
            let pattern = pattern_of(shown, self.numbers_vary);
            printed.iter().any(|line| pattern.is_match(line))
        };
        let mut shown = self.shown.iter().map(|line| line.trim());
        shown.find(|line| !matches!(*line, "" | "...") && !is_printed(line))
    }
}

/// The steps of a block with the commands of its marks around them, or none if it is not run.
pub fn steps_of(block: &Block) -> Result<Vec<Step>, Failed> {
    let Block { code, marks, .. } = block;
    let has_prompt = code.lines().any(|line| line.starts_with("$ "));
    let mut own = match block.language.as_str() {
        _ if marks.not_run => return Ok(Vec::new()),
        _ if marks.file.is_some() => Vec::new(),
        "sh" => cut(code, "")?,
        "console" => cut(code, "$ ")?,
        language if PASSIVE.contains(&language) && !has_prompt => Vec::new(),
        _ => return Err("this block is neither run nor marked; see CONTRIBUTING.md".into()),
    };
    own.iter_mut().for_each(|step| step.numbers_vary = marks.numbers_vary);
    let (setup, check) = (cut(&marks.setup.join("\n"), "")?, cut(&marks.check.join("\n"), "")?);
    Ok([setup, own, check].into_iter().flatten().collect())
}

/// Commands start with `prompt`, and go on for as many lines as the shell needs.
fn cut(code: &str, prompt: &str) -> Result<Vec<Step>, Failed> {
    let (mut steps, mut lines) = (Vec::<Step>::new(), code.lines());
    while let Some(line) = lines.next() {
        let Some(start) = line.strip_prefix(prompt) else {
            steps.last_mut().ok_or("there is output before any command")?.shown.push(line.into());
            continue;
        };
        let mut command = start.to_owned();
        while !is_complete(&command)? {
            let more = lines.next().ok_or_else(|| format!("this does not end: {command}"))?;
            command = format!("{command}\n{more}");
        }
        if !command.trim().is_empty() && !command.trim().starts_with('#') {
            steps.push(Step { command, ..Step::default() });
        }
    }
    Ok(steps)
}

fn is_complete(command: &str) -> Result<bool, Failed> {
    // A here-document that has not ended gets only a warning.
    let complaints = Command::new("bash").args(["-n", "-c", command]).output()?.stderr;
    Ok(complaints.is_empty() && !command.ends_with('\\'))
}

fn with_single_spaces(line: &str) -> String {
    Vec::from_iter(line.split_whitespace()).join(" ")
}

/// What a line that is shown stands for. Addresses, times and process ids differ from run to run.
fn pattern_of(shown: &str, numbers_vary: bool) -> Regex {
    let whole = if numbers_vary { r"\d+" } else { r"\d{5,}" };
    let parts = format!(
        r"(?<any> ?\.\.\. ?)|(?<hex>0x[[:xdigit:]]+)|(?<pid>\[\d+\])|(?<number>\d+\.\d+|{whole})|."
    );
    let translate = |part: &Captures| {
        let kinds =
            [("any", ".*"), ("hex", r"0x\w+"), ("pid", r"\[\d+\]"), ("number", r"\d+(\.\d+)?")];
        let kind = kinds.into_iter().find(|(name, _)| part.name(name).is_some());
        kind.map_or_else(|| regex_lite::escape(&part[0]), |(_, pattern)| pattern.into())
    };
    let line = with_single_spaces(shown);
    let pattern = Regex::new(&parts).expect("it is valid").replace_all(&line, translate);
    Regex::new(&format!("^{pattern}$")).expect("the line's own text is escaped")
}
