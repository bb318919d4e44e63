//! The files that a package has beside the binary. `scripts/dist` asks for them.

use std::path::Path;
use std::{fs, io};

use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use crate::libraries;
use crate::options::Invocation;

/// Writes them under `prefix`, laid out as under `/usr`.
pub fn write(prefix: &Path) -> io::Result<()> {
    let private = prefix.join("lib/softverbs");
    fs::create_dir_all(&private)?;
    libraries::unpack(&private)?;

    let put = |folder: &str, name: &str, contents: &[u8]| {
        let folder = prefix.join("share").join(folder);
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(name), contents))
    };
    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "softverbs"),
        (Shell::Fish, "fish/vendor_completions.d", "softverbs.fish"),
        (Shell::Zsh, "zsh/vendor-completions", "_softverbs"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public_commands(), "softverbs", &mut script);
        put(folder, name, &script)?;
    }
    put("man/man1", "softverbs.1", manual_page().as_bytes())
}

/// Completion scripts would offer the hidden ones too.
fn public_commands() -> Command {
    let all = Invocation::command();
    Command::new("softverbs")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

/// One page with what every `--help` says.
fn manual_page() -> String {
    let mut root = Invocation::command().disable_help_subcommand(true);
    root.build();
    let (version, about) = (env!("CARGO_PKG_VERSION"), roff(root.get_about()));
    let mut page = format!(
        ".TH SOFTVERBS 1 \"\" \"softverbs {version}\"\n.nh\n.SH NAME\nsoftverbs \\- {about}\n\
         .SH SYNOPSIS\n.B softverbs <COMMAND>\n.PP\n.nf\n{}\n.fi\n.SH COMMANDS\n",
        roff(root.get_after_help())
    );
    describe_subcommands(&root, &mut page);
    page + ".SH SEE ALSO\nThe manual in \\fIshare/doc/softverbs\\fR.\n"
}

fn describe_subcommands(parent: &Command, page: &mut String) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let usage = command.clone().render_usage().to_string();
        let (usage, about) = (roff(usage.strip_prefix("Usage: ")), roff(command.get_about()));
        *page += &format!(".SS {usage}\n{about}.\n");
        let is_described =
            |arg: &&Arg| !arg.is_hide_set() && arg.get_help().is_some() && arg.get_id() != "help";
        for arg in command.get_arguments().filter(is_described) {
            *page += &format!(".TP\n.B {}\n{}\n", roff(Some(arg)), roff(arg.get_help()));
        }
        *page += &format!(".PP\n.nf\n{}\n.fi\n", roff(command.get_after_help()));
        describe_subcommands(command, page);
    }
}

/// Text that roff prints as it is, so that examples can be pasted into a shell.
fn roff(text: Option<impl ToString>) -> String {
    let text = text.map(|text| text.to_string()).unwrap_or_default();
    let text = text.replace('\\', "\\e").replace('-', "\\-").replace('"', "\\(dq");
    let text = text.replace('\'', "\\(aq").replace('`', "\\(ga").replace('~', "\\(ti");
    let line = |line: &str| if line.starts_with('.') { format!("\\&{line}") } else { line.into() };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_the_manual_page_has_them_all() {
        let page = manual_page();
        for command in public_commands().get_subcommands() {
            let name = format!("softverbs {}", command.get_name());
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("Examples:") && help.contains(&name), "{name} has none");
            assert!(page.contains(&roff(Some(help))), "the page lacks those of {name}");
        }
    }
}
