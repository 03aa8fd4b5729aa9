//! Telling from its command line that a program is a backup which stays on one filesystem.
//!
//! Its calls cannot tell: all that `rsync -x` does to a mount point, `ls -l` does too.

use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum BackupTool {
    Tar,
    Rsync,
    Cp,
    /// restic and Borg, which take only sources as operands.
    Archiver,
}

/// Options whose next word is a path and no source.
const TAKE_PATHS: &str = "-f -r -t --exclude --file --link-dest --repo --target-directory";

impl BackupTool {
    pub fn of(program: &str) -> Option<Self> {
        match program {
            "tar" | "gtar" | "bsdtar" => Some(Self::Tar),
            "rsync" => Some(Self::Rsync),
            "cp" => Some(Self::Cp),
            "restic" | "borg" => Some(Self::Archiver),
            _ => None,
        }
    }

    /// The sources above `dir` that this command copies without it, if `dir` is a mount point.
    /// There are none if it names `dir` too, whether to take it or to exclude it.
    pub fn sources_without(self, words: &[&str], cwd: &Path, dir: &Path) -> Vec<PathBuf> {
        if !words.iter().any(|word| self.stays_on_one_filesystem(word)) {
            return Vec::new();
        }
        let mut sources = self.sources(words, cwd);
        let names_it = |word: &&str| {
            let path = word.rsplit('=').next().unwrap_or(word).trim_matches(['/', '*']);
            !path.is_empty() && dir.ends_with(path.trim_start_matches("./"))
        };
        if words.iter().any(names_it) || sources.iter().any(|it| it.starts_with(dir)) {
            return Vec::new();
        }
        sources.retain(|source| dir.starts_with(source));
        sources
    }

    fn stays_on_one_filesystem(self, word: &str) -> bool {
        let Some(letters) = word.strip_prefix('-').filter(|it| !it.starts_with('-')) else {
            return word.starts_with("--one-f") && !word.ends_with("=false");
        };
        // After `e`, rsync has a shell's name, or what it tells its other end.
        self != Self::Tar && letters.split('e').next().is_some_and(|it| it.contains('x'))
    }

    fn sources(self, words: &[&str], cwd: &Path) -> Vec<PathBuf> {
        let is_operand = |word: &str| !word.starts_with('-');
        // The last operand of these is where the copy goes.
        let has_destination = match self {
            Self::Rsync => !words.contains(&"--sender"),
            Self::Cp => !words.iter().any(|it| *it == "-t" || it.starts_with("--target")),
            Self::Tar | Self::Archiver => false,
        };
        if self == Self::Rsync && has_destination && words.contains(&"--server") {
            return Vec::new();
        }
        let (mut base, mut sources, mut words) =
            (cwd.to_owned(), Vec::new(), words.iter().peekable());
        while let Some(&word) = words.next() {
            let is_short = word.starts_with('-') && !word.starts_with("--");
            if self == Self::Tar && (word == "--directory" || (is_short && word.ends_with('C'))) {
                base.extend(words.next());
            } else if let Some(dir) = word.strip_prefix("--directory=") {
                base.push(dir);
            } else if let Some(dir) = word.strip_prefix("-C").filter(|_| self == Self::Tar) {
                base.push(dir);
            } else if word == "--sender" {
                // Its first operand is always `.`.
                while words.next().is_some_and(|it| !is_operand(it)) {}
            } else if self.takes_path(word) {
                words.next();
            } else if is_operand(word)
                && (!has_destination || words.peek().is_some_and(|it| is_operand(it)))
            {
                sources.push(self.locate(&base, word));
            }
        }
        sources
    }

    fn takes_path(self, option: &str) -> bool {
        let is_flag =
            matches!((self, option), (Self::Rsync, "-r" | "-t") | (Self::Cp, "-r" | "-f"));
        !is_flag && TAKE_PATHS.split(' ').any(|it| it == option)
    }

    fn locate(self, base: &Path, operand: &str) -> PathBuf {
        // rsync moves into the directory of the source that it is at.
        let path = match operand.rsplit_once('/') {
            Some((dir, name))
                if self == Self::Rsync
                    && !dir.is_empty()
                    && base.ends_with(dir.trim_start_matches("./")) =>
            {
                base.join(name)
            }
            _ => base.join(operand),
        };
        path.components().fold(PathBuf::new(), |mut plain, part| {
            match part {
                Component::ParentDir => drop(plain.pop()),
                part => plain.push(part),
            }
            plain
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skips(cwd: &str, command: &str) -> bool {
        let words: Vec<_> = command.split(' ').collect();
        let sources = |tool: BackupTool| {
            tool.sources_without(&words[1..], Path::new(cwd), Path::new("/srv/db/wal"))
        };
        BackupTool::of(words[0]).is_some_and(|tool| !sources(tool).is_empty())
    }

    #[test]
    fn a_backup_of_a_directory_above_skips_the_mount() {
        for (cwd, command) in [
            ("/root", "tar --one-file-system -czf all.tgz /"),
            ("/root", "tar -c --one-file-system -C /srv db"),
            ("/srv/db/base", "tar -c --one-file-system .."),
            ("/srv", "rsync -ax --delete /srv/ /backup/wal"),
            ("/srv/db", "rsync -ax db/ host:copy"),
            ("/srv", "rsync --server --sender -logDtprxe.iLsfxCIvu . /srv/"),
            ("/", "cp -ax srv /backup"),
            ("/", "cp -ax -t /backup /srv"),
            ("/root", "restic -r /backup backup -x /srv"),
            ("/root", "borg create --one-file-system ::today /"),
        ] {
            assert!(skips(cwd, command), "{command}");
        }
    }

    #[test]
    fn no_other_command_does() {
        for (cwd, command) in [
            ("/", "du -x /srv"),
            ("/", "tar -cf all.tar /srv"),
            ("/", "tar -xf all.tar -C /srv ."),
            ("/", "tar --one-file-system -cC / etc"),
            ("/", "tar --one-file-system -c /srv /srv/db/wal"),
            ("/", "tar --one-file-system -c --exclude=db/wal /srv"),
            ("/", "rsync -ax --exclude /db/wal/ /srv/ /backup"),
            ("/", "rsync -ax /home /backup"),
            ("/", "rsync -ax /backup/ /srv/ --exclude core"),
            ("/", "rsync -ax /srv/db/wal/ /backup"),
            ("/", "rsync --server --sender -logDtpre.iLsfxCIvu . /srv/"),
            ("/", "rsync --server --sender -logDtprxe.iLsfxCIvu . /home/"),
            ("/", "rsync --server -logDtprxe.iLsfxCIvu . /srv/"),
            ("/", "cp -ax -t /srv /backup/db /backup/other"),
        ] {
            assert!(!skips(cwd, command), "{command}");
        }
    }
}
