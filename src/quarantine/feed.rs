//! Lines that one host appends and the others read, in files named `NAME-1.jsonl`, `NAME-2.jsonl`
//! and so on. An empty line ends a file. The newest two are kept.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use rustix::fs::OFlags;

use super::{LineFile, QuarantineDir};
use crate::sys::{self, ErrorExt, Stat};

/// More than any one line has, short of a path that is thousands of directories deep.
const LONGEST_LINE: u64 = 256 << 10;

fn file_name(feed: &str, number: u64) -> String {
    format!("{feed}-{number}.jsonl")
}

fn newest(home: &QuarantineDir, feed: &str) -> io::Result<Option<u64>> {
    let number = |name: &String| {
        name.strip_prefix(feed)?.strip_prefix('-')?.strip_suffix(".jsonl")?.parse().ok()
    };
    Ok(home.dir.names_afresh()?.iter().filter_map(number).max())
}

/// The writing end.
pub struct Feed {
    home: QuarantineDir,
    name: &'static str,
    number: u64,
    pub lines: LineFile,
}

impl Feed {
    pub fn open(home: &QuarantineDir, name: &'static str) -> io::Result<Self> {
        let number = newest(home, name)?.unwrap_or(1);
        let open = |number| LineFile::open(home.open_log(&home.dir, &file_name(name, number))?);
        // The last writer may have died between starting a file and ending the one before.
        if home.dir.find(file_name(name, number - 1))?.is_some() {
            open(number - 1)?.append(String::new(), |_| Ok(()))?;
        }
        Ok(Self { home: home.clone(), name, number, lines: open(number)? })
    }

    /// Goes on in a new file, which begins with these whole lines.
    pub fn rotate(&mut self, start: &str) -> io::Result<()> {
        self.home.write(&file_name(self.name, self.number + 1), start.as_bytes(), 0o600)?;
        *self = Self::open(&self.home, self.name)?;
        let oldest = file_name(self.name, self.number.saturating_sub(2));
        sys::optional(self.home.dir.unlink(oldest)).map(drop)
    }

    /// Lets other hosts see the lines. Any close does that on NFS, and costs nothing elsewhere.
    pub fn flush(&self) {
        drop(self.lines.file().try_clone());
    }
}

/// The reading end.
pub struct Tail {
    home: QuarantineDir,
    name: &'static str,
    number: u64,
    offset: u64,
}

#[derive(Default)]
pub struct News {
    pub lines: Vec<Vec<u8>>,
    /// Lines before these were removed unread.
    pub has_gap: bool,
}

impl Tail {
    pub fn from_start(home: QuarantineDir, name: &'static str) -> Self {
        Self { home, name, number: 1, offset: 0 }
    }

    /// Passes over all but the last line that is there.
    pub fn skip(&mut self) -> io::Result<()> {
        self.number = newest(&self.home, self.name)?.unwrap_or(1);
        let Some(mut file) = self.open()? else { return Ok(()) };
        let start =
            file.seek(SeekFrom::Start(Stat::of(&file)?.size.saturating_sub(LONGEST_LINE)))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let end_before_last = (0..bytes.len()).rev().filter(|&at| bytes[at] == b'\n').nth(1);
        self.offset = start + end_before_last.map_or(0, |at| at as u64 + 1);
        Ok(())
    }

    pub fn read(&mut self) -> io::Result<News> {
        let mut news = News::default();
        loop {
            let Some(mut file) = self.open()? else {
                match newest(&self.home, self.name)?.filter(|newest| *newest > self.number) {
                    Some(newest) => (self.number, self.offset, news.has_gap) = (newest, 0, true),
                    None => return Ok(news),
                }
                continue;
            };
            let (mut bytes, mut has_ended) = (Vec::new(), false);
            file.seek(SeekFrom::Start(self.offset)).and_then(|_| file.read_to_end(&mut bytes))?;
            // NFS shows zeros for a part that is yet to arrive.
            let is_whole = |line: &&[u8]| line.ends_with(b"\n") && !line.contains(&0);
            for line in bytes.split_inclusive(|&byte| byte == b'\n').take_while(is_whole) {
                has_ended |= line == b"\n";
                news.lines.extend((line != b"\n").then(|| line.to_vec()));
                self.offset += line.len() as u64;
            }
            if !has_ended {
                return Ok(news);
            }
            (self.number, self.offset) = (self.number + 1, 0);
        }
    }

    /// Each time anew, since that is when NFS looks for more.
    fn open(&self) -> io::Result<Option<File>> {
        let name = file_name(self.name, self.number);
        match self.home.dir.open_name(name.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK, 0) {
            Err(error) if error.has_vanished() => Ok(None),
            opened => Ok(Some(opened?.into())),
        }
    }
}
