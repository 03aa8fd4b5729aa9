//! The programs that any operator has at hand. None of them ever comes to be a daemon.

const COPIERS: &str = "cp cpio install mv rsync scp sftp-server tar unzip";

const FILE_TOOLS: &str = "[ busybox bzip2 chmod chown dd du ed emacs fallocate find gzip ln logrotate \
    ls lz4 mkdir nano nvim pigz readlink realpath rm rmdir sed shred stat sync systemd-tmpfiles tee \
    test touch tree truncate unlink vi vim vim.basic vim.gtk3 vim.nox vim.tiny walguard xz zstd";

const READERS: &str = "cat cksum cmp diff file grep head less md5sum od sha256sum tail wc";

const SHELLS: &str = "bash dash fish ksh sh zsh";

#[derive(Clone, Copy, PartialEq)]
pub enum Utility {
    Copier,
    /// It looks at names, or changes files for whoever runs it.
    FileTool,
    Reader,
    Shell,
}

impl Utility {
    pub fn of(program: &str) -> Option<Self> {
        let kinds = [
            (Self::Copier, COPIERS),
            (Self::FileTool, FILE_TOOLS),
            (Self::Reader, READERS),
            (Self::Shell, SHELLS),
        ];
        let has_it = |(_, names): &(_, &str)| names.split(' ').any(|name| name == program);
        kinds.into_iter().find(has_it).map(|(kind, _)| kind)
    }
}

/// An upgrade may change the version in a name, as from `python3.11` to `python3.12`.
pub fn is_same_program(one: &str, other: &str) -> bool {
    fn unversioned(name: &str) -> &str {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        if !stem.is_empty() && name[stem.len()..].contains('.') { stem } else { name }
    }
    unversioned(one) == unversioned(other)
}
