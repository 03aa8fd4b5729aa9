//! Globs over paths relative to DIR, with `<name>` captures.
//!
//! These are matched directly rather than compiled to regular expressions: a new worker reloads
//! thousands of them while callers wait, and leases need to take them apart.

mod parse;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::text::escaped;

#[derive(Clone, Debug)]
pub struct Pattern {
    text: Arc<OsStr>,
    /// One for each way through the `{a,b}` choices.
    branches: Vec<Vec<Part>>,
}

/// What stands between two slashes.
#[derive(Clone, Debug)]
pub enum Part {
    /// `**`: any number of components.
    AnyDepth,
    Name(NamePattern),
}

#[derive(Clone, Debug, Default)]
pub struct NamePattern(Vec<Token>);

#[derive(Clone, Debug)]
enum Token {
    Literal(Vec<u8>),
    /// `[a-z]`, and `?` as the negation of nothing.
    OneOf {
        negated: bool,
        ranges: Vec<RangeInclusive<u8>>,
    },
    Star,
    Capture(Box<str>),
}

/// What each `<name>` stood for.
#[derive(Clone, Debug, Default)]
pub struct Captures<'a>(Vec<(&'a str, &'a [u8])>);

impl Captures<'_> {
    fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }
}

/// Matching runs from right to left with each wildcard as short as it can be, so earlier captures
/// are greedy. Once a wildcard has tried every length, no later one can help: hence `Hopeless`,
/// which keeps the work to the length of the path times that of the pattern.
#[derive(PartialEq)]
enum Attempt {
    Match,
    Miss,
    Hopeless,
}

impl Pattern {
    pub fn text(&self) -> &OsStr {
        &self.text
    }

    pub fn branches(&self) -> &[Vec<Part>] {
        &self.branches
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.captures(path).is_some()
    }

    pub fn captures<'a>(&'a self, path: &'a Path) -> Option<Captures<'a>> {
        self.branches.iter().find_map(|parts| captures(parts, path))
    }

    /// Matches `path` as a directory on the way to the pattern, if that settles every capture.
    pub fn captures_on_the_way<'a>(&'a self, path: &'a Path) -> Option<Captures<'a>> {
        let depth = path.components().count();
        let found = |parts: &'a Vec<Part>| captures(parts.get(..depth)?, path);
        let wanted = self.capture_names().len();
        self.branches.iter().filter_map(found).find(|captures| captures.0.len() == wanted)
    }

    pub fn capture_names(&self) -> BTreeSet<&str> {
        self.branches.iter().flat_map(|parts| capture_names(parts)).collect()
    }

    /// This pattern with its captures replaced by what they stood for.
    pub fn bind(&self, captures: &Captures<'_>) -> Self {
        let bind = |part: &Part| match part {
            Part::AnyDepth => Part::AnyDepth,
            Part::Name(name) => Part::Name(name.bind(captures)),
        };
        let branches = self.branches.iter().map(|parts| parts.iter().map(bind).collect()).collect();
        Self { text: self.text.clone(), branches }
    }

    /// The text with the captures filled in, for people.
    pub fn show(&self, captures: &Captures<'_>) -> String {
        captures.0.iter().fold(self.to_string(), |text, (name, value)| {
            text.replace(&format!("<{name}>"), &escaped(OsStr::from_bytes(value)).to_string())
        })
    }

    /// A number that stands for this pattern with its captures filled in.
    pub fn key(&self, purpose: &str, captures: &Captures<'_>) -> u64 {
        let values = self.capture_names().into_iter().filter_map(|name| captures.get(name));
        crate::hash::key([purpose.as_bytes(), self.text.as_bytes()].into_iter().chain(values))
    }

    /// This pattern, and everything below what it matches.
    pub fn with_contents(&self) -> Self {
        let below = |parts: &Vec<Part>| {
            [&parts[..], &[Part::AnyDepth, Part::Name(NamePattern(vec![Token::Star]))]].concat()
        };
        let open = self.branches.iter().filter(|parts| !is_everything(last_two(parts)));
        let branches = self.branches.iter().cloned().chain(open.map(below)).collect();
        Self { text: self.text.clone(), branches }
    }

    pub fn matches_all_below(&self, dir: &Path) -> bool {
        let mut positions = self.positions_below(dir).into_iter();
        positions.any(|(branch, next)| is_everything(&self.branches[branch][next..]))
    }

    pub fn may_match_below(&self, dir: &Path) -> bool {
        !self.positions_below(dir).is_empty()
    }

    /// Where matching could go on below `dir`, as pairs of branch and part. Empty if nothing there
    /// can match. Two directories with the same answer have the same things matched in them.
    pub fn positions_below(&self, dir: &Path) -> BTreeSet<(usize, usize)> {
        let mut positions = BTreeSet::new();
        for (branch, parts) in self.branches.iter().enumerate() {
            for (next, part) in parts.iter().enumerate() {
                let consumed = next + usize::from(matches!(part, Part::AnyDepth));
                if captures(&parts[..consumed], dir).is_some() {
                    positions.insert((branch, next));
                }
            }
        }
        positions
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escaped(self.text()).fmt(f)
    }
}

fn last_two(parts: &[Part]) -> &[Part] {
    &parts[parts.len().saturating_sub(2)..]
}

/// Whether this is `**` and no more.
fn is_everything(parts: &[Part]) -> bool {
    matches!(parts, [Part::AnyDepth, Part::Name(name)] if matches!(name.0[..], [Token::Star]))
}

impl Part {
    pub fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(pattern) => pattern.matches(name),
            Self::AnyDepth => true,
        }
    }

    /// The one name that matches, if there are no wildcards.
    pub fn literal(&self) -> Option<&OsStr> {
        match self {
            Self::Name(name) => name.literal(),
            Self::AnyDepth => None,
        }
    }
}

fn capture_names(parts: &[Part]) -> impl Iterator<Item = &str> {
    let tokens = parts.iter().flat_map(|part| match part {
        Part::AnyDepth => &[],
        Part::Name(name) => name.0.as_slice(),
    });
    tokens.filter_map(|token| match token {
        Token::Capture(name) => Some(&**name),
        _ => None,
    })
}

fn captures<'a>(parts: &'a [Part], path: &'a Path) -> Option<Captures<'a>> {
    let mut captures = Captures::default();
    let outcome = match_path(parts, path.as_os_str().as_bytes(), &mut captures);
    (outcome == Attempt::Match).then_some(captures)
}

fn split_last_name(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}

fn match_path<'a>(parts: &'a [Part], mut path: &'a [u8], captures: &mut Captures<'a>) -> Attempt {
    match parts.split_last() {
        None if path.is_empty() => Attempt::Match,
        None => Attempt::Miss,
        Some((Part::AnyDepth, [])) => Attempt::Match,
        Some((Part::AnyDepth, before)) => loop {
            match match_path(before, path, captures) {
                Attempt::Miss if path.is_empty() => break Attempt::Hopeless,
                Attempt::Miss => path = split_last_name(path).0,
                outcome => break outcome,
            }
        },
        Some((Part::Name(pattern), before)) => {
            let (parent, name) = split_last_name(path);
            let mark = captures.0.len();
            if name.is_empty() || match_name(&pattern.0, name, captures) != Attempt::Match {
                return Attempt::Miss;
            }
            let outcome = match_path(before, parent, captures);
            if outcome != Attempt::Match {
                captures.0.truncate(mark);
            }
            outcome
        }
    }
}

fn match_name<'a>(tokens: &'a [Token], name: &'a [u8], captures: &mut Captures<'a>) -> Attempt {
    let Some((last, before)) = tokens.split_last() else {
        return if name.is_empty() { Attempt::Match } else { Attempt::Miss };
    };
    let rest = match last {
        Token::Literal(text) => name.strip_suffix(text.as_slice()),
        Token::OneOf { negated, ranges } => last_character(name)
            .filter(|&start| ranges.iter().any(|range| range.contains(&name[start])) != *negated)
            .map(|start| &name[..start]),
        Token::Star | Token::Capture(_) => {
            let shortest = usize::from(matches!(last, Token::Capture(_)));
            let starts =
                (name.len() + 1 - shortest).min(if before.is_empty() { 1 } else { usize::MAX });
            for start in (0..starts).rev() {
                match (match_name(before, &name[..start], captures), last) {
                    (Attempt::Miss, _) => continue,
                    (Attempt::Match, Token::Capture(capture)) => {
                        captures.0.push((capture, &name[start..]));
                        return Attempt::Match;
                    }
                    (outcome, _) => return outcome,
                }
            }
            return Attempt::Hopeless;
        }
    };
    rest.map_or(Attempt::Miss, |rest| match_name(before, rest, captures))
}

/// Where the last character starts. A byte that is not UTF-8 counts as one.
fn last_character(name: &[u8]) -> Option<usize> {
    let last = name.len().checked_sub(1)?;
    let whole =
        (last.saturating_sub(3)..=last).rfind(|&start| str::from_utf8(&name[start..]).is_ok());
    Some(whole.unwrap_or(last))
}

impl NamePattern {
    pub fn matches(&self, name: &OsStr) -> bool {
        match_name(&self.0, name.as_bytes(), &mut Captures::default()) == Attempt::Match
    }

    /// The one name that matches, if there are no wildcards.
    pub fn literal(&self) -> Option<&OsStr> {
        match self.0.as_slice() {
            [Token::Literal(name)] => Some(OsStr::from_bytes(name)),
            _ => None,
        }
    }

    /// What every matching name starts with, and what it ends with.
    pub fn affixes(&self) -> (&[u8], &[u8]) {
        fn literal(token: Option<&Token>) -> &[u8] {
            match token {
                Some(Token::Literal(text)) => text,
                _ => &[],
            }
        }
        (literal(self.0.first()), literal(self.0.last()))
    }

    fn push(&mut self, token: Token) {
        match (self.0.last_mut(), token) {
            (Some(Token::Literal(text)), Token::Literal(more)) => text.extend(more),
            (Some(Token::Star), Token::Star) => {}
            (_, token) => self.0.push(token),
        }
    }

    fn bind(&self, captures: &Captures<'_>) -> Self {
        let mut bound = Self::default();
        for token in &self.0 {
            bound.push(match token {
                Token::Capture(name) => {
                    captures.get(name).map_or(Token::Star, |value| Token::Literal(value.to_vec()))
                }
                token => token.clone(),
            });
        }
        bound
    }
}

#[cfg(test)]
mod tests;
