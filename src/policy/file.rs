//! Reading a policy file. Every error names the file, the line and the cause.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::anchors::Anchors;
use super::pattern::Pattern;
use super::profiles::{self, profile_text};
use super::units::{Amount, parse_duration};
use super::{Condition, Effect, Kind, Mode, Policy, Retention, Rule, spelling};
use crate::error::Error;
use crate::text::inert;

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_RULES: usize = 1000;
const DEFAULT_TTL: Duration = Duration::from_secs(86_400);

/// What a policy is made from.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, Deserialize)]
pub struct Source {
    /// Where `text` came from, as inert text.
    pub origin: String,
    pub text: String,
    /// From `--profile`, which wins over the file's.
    pub profile: Option<String>,
}

/// A name that `needed_by` accepts, and the keys of its `[reader.NAME]`.
#[derive(Clone, Copy)]
pub struct ReaderSpec {
    pub name: &'static str,
    pub settings: &'static [&'static str],
}

type Field = Option<Spanned<Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    profile: Option<Spanned<String>>,
    mode: Option<Mode>,
    on_alarm: Option<Spanned<Value>>,
    #[serde(default)]
    quarantine: QuarantineTable,
    #[serde(default)]
    lease: Vec<LeaseTable>,
    #[serde(default)]
    reader: BTreeMap<Spanned<String>, BTreeMap<Spanned<String>, String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct QuarantineTable {
    keep_routine: Field,
    keep_unsafe: Field,
    max_size: Field,
    min_free: Field,
    max_entries: Option<u64>,
    ignore: Field,
    dir: Field,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LeaseTable {
    name: Spanned<String>,
    #[serde(default)]
    kind: Kind,
    covers: Spanned<Value>,
    except: Field,
    r#type: Option<Type>,
    moves_to: Field,
    on_delete: Option<OnDelete>,
    #[serde(default)]
    restore_on_lookup: bool,
    ttl: Field,
    #[serde(default)]
    while_open: bool,
    #[serde(default)]
    after_crash: bool,
    #[serde(default)]
    while_unread: bool,
    while_exists: Field,
    while_missing: Field,
    while_younger_than: Field,
    after_lookup: Field,
    needed_by: Option<Spanned<String>>,
    except_by: Field,
    except_holder_of: Field,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Type {
    File,
    Dir,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum OnDelete {
    Quarantine,
    Deny,
}

/// What is wrong, and at which bytes of the file.
type Parsed<T> = Result<T, (Range<usize>, String)>;

impl Source {
    pub fn new(origin: &Path, bytes: Vec<u8>, profile: Option<String>) -> Result<Self, Error> {
        let origin = inert(origin).to_string();
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::Invalid(format!("{origin}: a policy file is limited to 1 MiB")));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = line_of(error.as_bytes(), error.utf8_error().valid_up_to());
            Error::Invalid(format!(
                "{origin}:{line}: this is not UTF-8 text; save the file as UTF-8"
            ))
        })?;
        Ok(Self { origin, text, profile })
    }

    pub fn parse(&self, readers: &[ReaderSpec]) -> Result<Policy, Error> {
        let text = self.text.trim_start_matches('\u{feff}');
        let mine = |problem| located(&self.origin, text, problem);
        let file = read(text).map_err(mine)?;
        let (profile, base) = match (&self.profile, &file.profile) {
            (Some(name), _) => (name.as_str(), profile_text(name).map_err(Error::Invalid)),
            (None, Some(name)) => {
                let base = profile_text(name.get_ref()).map_err(|why| mine((name.span(), why)));
                (name.get_ref().as_str(), base)
            }
            (None, None) => {
                (profiles::DEFAULT, profile_text(profiles::DEFAULT).map_err(Error::Invalid))
            }
        };
        let base = base?;
        let mut policy = Policy {
            profile: profile.to_owned(),
            mode: Mode::default(),
            on_alarm: Vec::new(),
            quarantine: Retention::default(),
            rules: Vec::new(),
            by_path: Anchors::default(),
            readers: BTreeMap::new(),
        };
        read(base)
            .and_then(|file| file.apply(&mut policy, readers))
            .map_err(|problem| located(&format!("profile {profile}"), base, problem))?;
        file.apply(&mut policy, readers).map_err(mine)?;
        let mut stretch = 0..0;
        for alike in policy.rules.chunk_by(Rule::covers_like) {
            stretch = stretch.end..stretch.end + alike.len();
            alike[0].covers.iter().for_each(|glob| drop(policy.by_path.add_glob(glob, &stretch)));
        }
        Ok(policy)
    }
}

fn line_of(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1
}

fn located(origin: &str, text: &str, (span, why): (Range<usize>, String)) -> Error {
    let line = line_of(text.as_bytes(), span.start);
    let quoted: String =
        text.lines().nth(line - 1).unwrap_or_default().trim().chars().take(100).collect();
    Error::Invalid(format!("{origin}:{line}: {why}\n  line {line}: {}", inert(&quoted)))
}

fn read(text: &str) -> Parsed<File> {
    toml::from_str(text)
        .map_err(|error| (error.span().unwrap_or_default(), spelling::reword(error.message())))
}

impl File {
    fn apply(&self, policy: &mut Policy, readers: &[ReaderSpec]) -> Parsed<()> {
        policy.mode = self.mode.unwrap_or(policy.mode);
        if let Some(command) = &self.on_alarm {
            if !command.get_ref().is_array() {
                let why = "on_alarm runs with no shell, so write it as a list: [\"command\", \"argument\"]";
                return Err((command.span(), why.into()));
            }
            policy.on_alarm = list(command, |word| Ok(word.to_owned()))?;
        }
        self.quarantine.apply(&mut policy.quarantine)?;
        if let Some(extra) = self.lease.get(MAX_RULES) {
            return Err((extra.name.span(), format!("a policy is limited to {MAX_RULES} rules")));
        }
        for (index, table) in self.lease.iter().enumerate() {
            if self.lease[..index].iter().any(|earlier| earlier.name == table.name) {
                return Err((
                    table.name.span(),
                    "an earlier rule in this file has this name".into(),
                ));
            }
            let rule = table.rule(readers)?;
            match policy.rules.iter_mut().find(|known| known.name == rule.name) {
                Some(known) => *known = rule,
                None => policy.rules.push(rule),
            }
        }
        for (name, settings) in &self.reader {
            let reader = reader(name, readers)?;
            for (key, value) in settings {
                if !reader.settings.contains(&key.get_ref().as_str()) {
                    let valid = reader.settings.iter().copied();
                    return Err((key.span(), spelling::unknown("key", key.get_ref(), valid)));
                }
                let settings = policy.readers.entry(reader.name.to_owned()).or_default();
                settings.insert(key.get_ref().clone(), value.clone());
            }
        }
        Ok(())
    }
}

impl QuarantineTable {
    fn apply(&self, to: &mut Retention) -> Parsed<()> {
        to.keep_routine = one(&self.keep_routine, parse_duration)?.unwrap_or(to.keep_routine);
        to.keep_unsafe = one(&self.keep_unsafe, parse_duration)?.unwrap_or(to.keep_unsafe);
        to.max_size = one(&self.max_size, Amount::parse)?.unwrap_or(to.max_size);
        to.min_free = one(&self.min_free, Amount::parse)?.unwrap_or(to.min_free);
        to.max_entries = self.max_entries.unwrap_or(to.max_entries);
        if let Some(ignore) = &self.ignore {
            to.ignore = list(ignore, Pattern::parse)?;
        }
        to.dir = one(&self.dir, |dir| match PathBuf::from(dir) {
            dir if dir.is_absolute() => Ok(dir),
            _ => Err("`dir` must be an absolute path".to_owned()),
        })?;
        Ok(())
    }
}

impl LeaseTable {
    fn rule(&self, readers: &[ReaderSpec]) -> Parsed<Rule> {
        let name = self.name.get_ref();
        if name.is_empty() || name.len() > 128 || inert(name).to_string() != *name {
            return Err((
                self.name.span(),
                "a rule's name is 1 to 128 bytes of printable text".into(),
            ));
        }
        let covers = list(&self.covers, Pattern::parse)?;
        let bound = |text: &str| bound_pattern(text, &covers);
        let patterns = |field: &Field| field.as_ref().map(|field| list(field, bound)).transpose();
        if let (Some(ttl), false, None) = (&self.ttl, self.after_crash, &self.after_lookup) {
            let why = "`ttl` goes with `after_crash` or `after_lookup`; for an age, use `while_younger_than`";
            return Err((ttl.span(), why.into()));
        }
        let ttl = one(&self.ttl, parse_duration)?.unwrap_or(DEFAULT_TTL);
        let programs = self.except_by.as_ref().map(|field| list(field, program)).transpose()?;
        let reader = self.needed_by.as_ref().map(|name| reader(name, readers)).transpose()?;
        let conditions = [
            programs.map(Condition::ExceptBy),
            one(&self.while_younger_than, parse_duration)?.map(Condition::YoungerThan),
            self.while_unread.then_some(Condition::Unread),
            one(&self.after_lookup, bound)?.map(|pattern| Condition::AfterLookup(pattern, ttl)),
            self.after_crash.then_some(Condition::AfterCrash(ttl)),
            one(&self.while_exists, bound)?.map(Condition::Exists),
            one(&self.while_missing, bound)?.map(Condition::Missing),
            one(&self.except_holder_of, bound)?.map(Condition::ExceptHolderOf),
            reader.map(|reader| Condition::NeededBy(reader.name.to_owned())),
            self.while_open.then_some(Condition::Open),
        ];
        let (except, moves_to) = (patterns(&self.except)?, patterns(&self.moves_to)?);
        Ok(Rule {
            name: name.clone(),
            kind: self.kind,
            except: except.unwrap_or_default(),
            for_dirs: self.r#type == Some(Type::Dir),
            conditions: conditions.into_iter().flatten().collect(),
            moves_to: moves_to.unwrap_or_default(),
            effect: if self.on_delete == Some(OnDelete::Deny) {
                Effect::Deny
            } else {
                Effect::Alarm
            },
            restore_on_lookup: self.restore_on_lookup,
            covers,
        })
    }
}

/// A pattern whose captures all get their values from each pattern in `covers`.
fn bound_pattern(text: &str, covers: &[Pattern]) -> Result<Pattern, String> {
    let pattern = Pattern::parse(text)?;
    for cover in covers {
        let bound = cover.capture_names();
        if let Some(name) = pattern.capture_names().difference(&bound).next() {
            let advice = spelling::unknown("capture", name, bound.iter().copied());
            return Err(format!("<{name}> is not bound by `covers` (`{cover}`): {advice}"));
        }
    }
    Ok(pattern)
}

fn program(name: &str) -> Result<String, String> {
    match name.rsplit_once('/') {
        Some((_, base)) => {
            Err(format!("a program is a base name; did you mean `{}`?", inert(base)))
        }
        None => Ok(name.to_owned()),
    }
}

fn reader(name: &Spanned<String>, readers: &[ReaderSpec]) -> Parsed<ReaderSpec> {
    let unknown =
        || spelling::unknown("reader", name.get_ref(), readers.iter().map(|reader| reader.name));
    let found = readers.iter().find(|reader| reader.name == name.get_ref());
    found.copied().ok_or_else(|| (name.span(), unknown()))
}

fn scalar<T>(value: &Value, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
    match value {
        Value::String(text) => parse(text),
        // So that `keep_routine = 3600` is told that it lacks a unit.
        Value::Integer(number) => parse(&number.to_string()),
        other => Err(format!("expected a string in quotes, found this {}", other.type_str())),
    }
}

fn one<T>(field: &Field, parse: impl Fn(&str) -> Result<T, String>) -> Parsed<Option<T>> {
    let parse =
        |field: &Spanned<Value>| scalar(field.get_ref(), parse).map_err(|why| (field.span(), why));
    field.as_ref().map(parse).transpose()
}

/// A list, or one string that stands for a list of one.
fn list<T>(field: &Spanned<Value>, parse: impl Fn(&str) -> Result<T, String>) -> Parsed<Vec<T>> {
    let value = field.get_ref();
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(|item| scalar(item, &parse).map_err(|why| (field.span(), why))).collect()
}
