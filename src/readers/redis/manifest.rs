//! The manifest's format: a line such as `file appendonly.aof.2.incr.aof seq 2 type i` for each part.
//!
//! It has no checksum, and one that is cut off after a line still parses. So being left out of it
//! proves nothing: a part is obsolete only if a later one of its kind is listed.

use std::str::from_utf8;

/// What is wrong with a manifest, worded to follow its path.
type Flaw = &'static str;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Base,
    Increment,
}

/// What the name of a part says: `STEM.SEQ.base.rdb`, `STEM.SEQ.base.aof` or `STEM.SEQ.incr.aof`.
#[derive(Clone, Copy, PartialEq)]
pub struct AofPart<'a> {
    pub stem: &'a [u8],
    seq: u64,
    kind: Kind,
}

impl<'a> AofPart<'a> {
    pub fn named(name: &'a [u8]) -> Option<Self> {
        let mut fields = name.rsplitn(4, |&byte| byte == b'.');
        let kind = match (fields.next()?, fields.next()?) {
            (b"rdb" | b"aof", b"base") => Kind::Base,
            (b"aof", b"incr") => Kind::Increment,
            _ => return None,
        };
        Some(Self { seq: number(fields.next()?)?, stem: fields.next()?, kind })
    }
}

struct Line {
    name: Vec<u8>,
    seq: u64,
    /// `None` for history, which Redis is about to delete.
    kind: Option<Kind>,
}

pub struct Manifest<'a> {
    stem: &'a [u8],
    lines: Vec<Line>,
    /// Redis allows comments and writes none, so one may be a damaged line.
    has_comments: bool,
}

impl<'a> Manifest<'a> {
    pub fn parse(stem: &'a [u8], text: &[u8]) -> Result<Self, Flaw> {
        let text = text.strip_suffix(b"\n").ok_or("is cut short")?;
        let (comments, lines): (Vec<_>, Vec<_>) =
            text.split(|&byte| byte == b'\n').partition(|line| line.starts_with(b"#"));
        let lines = lines.into_iter().map(Line::parse).collect::<Option<_>>();
        Ok(Self { stem, lines: lines.ok_or("is garbled")?, has_comments: !comments.is_empty() })
    }

    pub fn loads(&self, name: &[u8]) -> bool {
        self.lines.iter().any(|line| line.kind.is_some() && line.name == name)
    }

    pub fn has_as_history(&self, name: &[u8]) -> bool {
        self.lines.iter().any(|line| line.kind.is_none() && line.name == name)
    }

    /// For a file that it does not load: true if that is an obsolete part, false if a stranger.
    pub fn has_left_behind(&self, name: &[u8]) -> Result<bool, Flaw> {
        if self.has_comments || !self.lines.iter().all(|line| self.is_as_redis_writes(line)) {
            return Err("has been edited or damaged");
        }
        let Some(part) = self.part(name) else { return Ok(false) };
        let of_its_kind = self.lines.iter().filter(|line| line.kind == Some(part.kind));
        match of_its_kind.map(|line| line.seq).min() {
            Some(oldest) if part.seq < oldest => Ok(true),
            _ => Err("lists nothing that replaces it"),
        }
    }

    /// An upgrade from Redis 6 makes the old single file the first base, under its old name.
    fn part<'n>(&self, name: &'n [u8]) -> Option<AofPart<'n>> {
        if name == self.stem {
            return Some(AofPart { stem: name, seq: 1, kind: Kind::Base });
        }
        AofPart::named(name).filter(|part| part.stem == self.stem)
    }

    fn is_as_redis_writes(&self, line: &Line) -> bool {
        self.part(&line.name).is_some_and(|part| {
            part.seq == line.seq && line.kind.is_none_or(|kind| kind == part.kind)
        })
    }
}

impl Line {
    /// Pairs of a key and a value. Later versions add keys, such as `startoffset`.
    fn parse(line: &[u8]) -> Option<Self> {
        let words = words(line).filter(|words| words.len() % 2 == 0)?;
        let value = |key: &str| {
            let mut pairs = words.chunks_exact(2).filter(|pair| pair[0] == key.as_bytes());
            pairs.next().filter(|_| pairs.next().is_none()).map(|pair| &pair[1][..])
        };
        let kind = match value("type")? {
            b"b" => Some(Kind::Base),
            b"i" => Some(Kind::Increment),
            b"h" => None,
            _ => return None,
        };
        Some(Self { name: value("file")?.to_vec(), seq: number(value("seq")?)?, kind })
    }
}

/// Splits at white space. A name with anything unusual in it is quoted, with C's escapes.
fn words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut words, mut bytes) = (Vec::new(), line.iter().copied());
    while let Some(first) = bytes.find(|byte| !byte.is_ascii_whitespace()) {
        words.push(if first == b'"' {
            quoted(&mut bytes)?
        } else {
            let rest = bytes.by_ref().take_while(|byte| !byte.is_ascii_whitespace());
            [first].into_iter().chain(rest).collect()
        });
    }
    Some(words)
}

fn quoted(bytes: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let mut word = Vec::new();
    loop {
        word.push(match bytes.next()? {
            b'"' => break,
            b'\\' => match bytes.next()? {
                b'x' => {
                    u8::from_str_radix(from_utf8(&[bytes.next()?, bytes.next()?]).ok()?, 16).ok()?
                }
                b'a' => 0x07,
                b'b' => 0x08,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                other => other,
            },
            plain => plain,
        });
    }
    Some(word)
}

fn number(digits: &[u8]) -> Option<u64> {
    from_utf8(digits).ok()?.parse().ok()
}
