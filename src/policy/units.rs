//! Durations and sizes, as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::text::escaped;

/// Short enough to add to any present time.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let bad = |why: &str| {
        let text = escaped(text);
        format!("bad duration `{text}`: {why}; write it like \"90s\", \"1h30m\" or \"7d\"")
    };
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if text.parse::<f64>().is_ok() {
        return Err(bad("it needs a unit"));
    }
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    if unit.trim() == "M" {
        return Err(bad("M could be minutes or months"));
    }
    // jiff takes no fraction of a day or a week, so those are a multiple of one.
    let times = text[..text.len() - unit.len()].parse::<f64>().ok();
    let times =
        times.filter(|_| text.contains('.') && unit.trim().chars().all(char::is_alphabetic));
    let whole = if times.is_some() { format!("1{unit}") } else { text.into() };
    let span: Span =
        whole.to_lowercase().parse().map_err(|_| bad("the units are ms, s, m, h, d and w"))?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours());
    let signed = signed.map_err(|_| bad("months and years vary in length"))?;
    let one = Duration::try_from(signed).map_err(|_| bad("it is negative"))?;
    let total =
        times.map_or(Some(one), |it| Duration::try_from_secs_f64(one.as_secs_f64() * it).ok());
    total.filter(|total| *total <= LONGEST).ok_or_else(|| bad("the limit is 100 years"))
}

/// `G` and `GB` are powers of 1000, and `GiB` of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bad = |why: &str| {
        format!("bad size `{}`: {why}; write it like \"500MB\" or \"20GiB\"", escaped(text))
    };
    match text.trim() {
        "0" => Ok(0),
        number if number.parse::<f64>().is_ok() => Err(bad("it needs a unit")),
        size => match size.parse::<bytesize::ByteSize>() {
            Ok(size) => Ok(size.as_u64()),
            Err(_) => Err(bad("the units are B, KB, MB, GB and TB, or KiB to TiB")),
        },
    }
}

/// A size, or a share of the filesystem.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Bytes(u64),
    Percent(f64),
}

impl Amount {
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some(number) = text.trim().strip_suffix('%') else {
            return parse_size(text).map(Self::Bytes).map_err(|why| why + ", or as \"10%\"");
        };
        match number.trim().parse() {
            Ok(percent @ 0.0..=100.0) => Ok(Self::Percent(percent)),
            _ => Err(format!("bad share `{}`: write it from \"0%\" to \"100%\"", escaped(text))),
        }
    }

    pub fn of(self, total: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (total as f64 * percent / 100.0) as u64,
        }
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bytes(bytes) => f.write_str(&crate::text::size(*bytes)),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// How long ago `then` was. If the clock has been set back past it, no time at all.
pub fn age(now: Timestamp, then: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(then)).unwrap_or_default()
}
