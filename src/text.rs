//! Other people's bytes, file names above all, made into text that cannot act on its reader.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::{self, Display, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

/// Characters that move a cursor, end a line, or reorder or hide the text around them.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Displays as one harmless line, with `\n`, `\t`, `\\` and `\xNN` for all that is not plain.
pub fn escaped(text: &(impl AsRef<OsStr> + ?Sized)) -> impl Display {
    Escaped(text.as_ref().as_bytes())
}

/// A path that is too long for any system call, with `…` for all but its first and last names.
/// Each line about a deep tree would otherwise repeat nearly all of it.
pub fn abridged(path: &Path) -> Cow<'_, Path> {
    const PATH_MAX: usize = 4096;
    const KEPT: usize = 512;
    let bytes = path.as_os_str().as_bytes();
    if bytes.len() <= PATH_MAX {
        return path.into();
    }
    let (first, last) = (&bytes[..KEPT], &bytes[bytes.len() - KEPT..]);
    let first = &first[..first.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
    let last = &last[last.iter().position(|&byte| byte == b'/').unwrap_or(0)..];
    Path::new(OsStr::from_bytes(&[first, "/…".as_bytes(), last].concat())).to_owned().into()
}

struct Escaped<'a>(&'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = |f: &mut fmt::Formatter<'_>, bytes: &[u8]| {
            bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
        };
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    '\n' | '\t' | '\\' => write!(f, "{}", c.escape_default())?,
                    _ if is_active(c) => hex(f, c.encode_utf8(&mut [0; 4]).as_bytes())?,
                    _ => f.write_char(c)?,
                }
            }
            hex(f, chunk.invalid())?;
        }
        Ok(())
    }
}

/// The text itself if it is UTF-8, and otherwise its [`escaped`] form.
pub fn readable(text: &(impl AsRef<OsStr> + ?Sized)) -> String {
    let text = text.as_ref();
    text.to_str().map_or_else(|| escaped(text).to_string(), str::to_owned)
}

/// One word of a shell command that stands for exactly these bytes.
pub fn shell_word(text: &(impl AsRef<OsStr> + ?Sized)) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-+,:@%".contains(c);
    match text.as_ref().to_str() {
        Some(word) if !word.is_empty() && word.chars().all(plain) => word.to_owned(),
        Some(word) if !word.contains(is_active) => format!("'{}'", word.replace('\'', r"'\''")),
        _ => format!("$'{}'", escaped(text).to_string().replace('\'', r"\'")),
    }
}

/// One line of JSON that is also safe to show on a terminal.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let line = serde_json::to_string(value)?;
    if !line.contains(is_active) {
        return Ok(line);
    }
    // These can stand only inside strings, where an escape means the same.
    let escape = |c| if is_active(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    Ok(line.chars().map(escape).collect())
}

/// A size such as `16.0 MiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// A duration in its two largest units, such as `3h 20m`.
pub fn duration(duration: Duration) -> String {
    let s = duration.as_secs();
    match (s / 86_400, s / 3600 % 24, s / 60 % 60, s % 60) {
        (0, 0, 0, seconds) => format!("{seconds}s"),
        (0, 0, minutes, 0) => format!("{minutes}m"),
        (0, 0, minutes, seconds) => format!("{minutes}m {seconds}s"),
        (0, hours, 0, _) => format!("{hours}h"),
        (0, hours, minutes, _) => format!("{hours}h {minutes}m"),
        (days, 0, ..) => format!("{days}d"),
        (days, hours, ..) => format!("{days}d {hours}h"),
    }
}

/// `1 entry`, `2 entries`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// For `#[serde(with)]`: any path in JSON, as a string if it is UTF-8 and else as an array of bytes.
pub mod exact {
    use std::ffi::{OsStr, OsString};
    use std::os::unix::ffi::{OsStrExt, OsStringExt};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(text: &impl AsRef<OsStr>, out: S) -> Result<S::Ok, S::Error> {
        match text.as_ref().to_str().filter(|_| out.is_human_readable()) {
            Some(text) => text.serialize(out),
            None => text.as_ref().as_bytes().serialize(out),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: From<OsString>>(
        input: D,
    ) -> Result<T, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Either {
            Text(String),
            Bytes(Vec<u8>),
        }
        if !input.is_human_readable() {
            return Ok(OsString::from_vec(Vec::deserialize(input)?).into());
        }
        Ok(T::from(match Either::deserialize(input)? {
            Either::Text(text) => text.into(),
            Either::Bytes(bytes) => OsString::from_vec(bytes),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NASTY: &[u8] = b"a b\n\x1b[31m'\"\\$(id)\xff\xc2\x9b\xe2\x80\xae";

    #[test]
    fn inert_text_has_nothing_that_acts() {
        let shown = escaped(OsStr::from_bytes(NASTY)).to_string();
        assert_eq!(shown, r#"a b\n\x1b[31m'"\\$(id)\xff\xc2\x9b\xe2\x80\xae"#);
    }

    #[test]
    fn a_shell_reads_a_word_back_exactly() {
        for word in [NASTY, b"", b"it's $HOME", b"plain/path-1.log", b"~", b"*"] {
            let script = format!("printf %s {}", shell_word(OsStr::from_bytes(word)));
            let output = std::process::Command::new("bash").args(["-c", &script]).output();
            assert_eq!(output.unwrap().stdout, word);
        }
    }

    #[test]
    fn json_escapes_what_a_terminal_would_obey() {
        let name = "\u{9b}\u{7f}\u{202e}é\n";
        let line = json(&name).unwrap();
        assert_eq!(line, "\"\\u009b\\u007f\\u202eé\\n\"");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), name);
    }
}
