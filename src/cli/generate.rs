use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::error::{Cannot, Result};
use crate::text::escaped;

/// Write the man pages to DIR/man, and the shell completions to DIR/completions
#[derive(clap::Args)]
pub struct Args {
    dir: PathBuf,
}

impl Args {
    /// `all` is the whole command line.
    pub fn run(self, all: &Command) -> Result<ExitCode> {
        let public = public_command(all);
        let written = write_man_pages(&public, &self.dir.join("man"))
            .and_then(|()| write_completions(&public, &self.dir.join("completions")));
        written.cannot(format_args!("write to {}", escaped(&self.dir)))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The command line without its hidden commands, which completions would otherwise offer.
fn public_command(all: &Command) -> Command {
    let mut public = Command::new("walguard")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .subcommand_required(true)
        .args(all.get_arguments().cloned())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
    public.build();
    public
}

fn write_completions(public: &Command, dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    [Shell::Bash, Shell::Zsh, Shell::Fish].into_iter().try_for_each(|shell| {
        clap_complete::generate_to(shell, &mut public.clone(), "walguard", dir).map(drop)
    })
}

fn write_man_pages(public: &Command, dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut waiting = vec![public.clone()];
    while let Some(command) = waiting.pop() {
        waiting.extend(command.get_subcommands().cloned());
        let examples = command.get_after_help().map(|text| examples_section(&text.to_string()));
        let source = concat!("walguard ", env!("CARGO_PKG_VERSION"));
        let (man, mut page) =
            (Man::new(command.after_help(None)).section("8").source(source), Vec::new());
        man.render(&mut page)?;
        page.extend(examples.unwrap_or_default().bytes());
        fs::write(dir.join(man.get_filename()), page)?;
    }
    Ok(())
}

/// Unfilled, since roff would otherwise run the commands together as a paragraph.
fn examples_section(help: &str) -> String {
    let escape = |line: &str| line.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
    let lines = help.lines().skip(1).map(|line| format!("\\&{}\n", escape(line.trim_start())));
    format!(".SH EXAMPLES\n.nf\n{}.fi\n", lines.collect::<String>())
}
