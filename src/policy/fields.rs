//! The values in a policy file, each with its place for an error.

use std::ops::Range;

use toml::{Spanned, Value};

use super::catalog::ReaderSpec;
use super::spelling;
use crate::text::escaped;

pub type Field = Option<Spanned<Value>>;

/// What is wrong, and at which bytes of the file.
pub type Parsed<T> = Result<T, (Range<usize>, String)>;

pub fn program(name: &str) -> Result<String, String> {
    match name.rsplit_once('/') {
        Some((_, base)) => {
            Err(format!("a program is a base name; did you mean `{}`?", escaped(base)))
        }
        None => Ok(name.to_owned()),
    }
}

pub fn reader(name: &Spanned<String>, readers: &[ReaderSpec]) -> Parsed<ReaderSpec> {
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

pub fn one<T>(field: &Field, parse: impl Fn(&str) -> Result<T, String>) -> Parsed<Option<T>> {
    let parse =
        |field: &Spanned<Value>| scalar(field.get_ref(), parse).map_err(|why| (field.span(), why));
    field.as_ref().map(parse).transpose()
}

/// A list, or one string that stands for a list of one.
pub fn list<T>(
    field: &Spanned<Value>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Parsed<Vec<T>> {
    let value = field.get_ref();
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(|item| scalar(item, &parse).map_err(|why| (field.span(), why))).collect()
}
