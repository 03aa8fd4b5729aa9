//! Quantiles, and how figures are printed.

use std::fmt::Display;

/// The value that this share of the values does not exceed. NaN if there are none.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

pub fn p99(values: &[f64]) -> f64 {
    quantile(values, 0.99)
}

/// Each round's figure over the other's from the same round, which cancels the machine's drift.
pub fn ratios(values: &[f64], others: &[f64]) -> Vec<f64> {
    values.iter().zip(others).map(|(value, other)| value / other).collect()
}

/// The median, with the quartiles in brackets.
pub fn spread(values: &[f64]) -> String {
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|share| quantile(values, share));
    format!("{middle:.2} ({low:.2}–{high:.2})")
}

pub fn time(seconds: f64) -> String {
    let (value, unit) = match seconds.abs() {
        ..1e-3 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    format!("{value:.*} {unit}", usize::from(value.abs() < 100.0))
}

/// With commas between the thousands.
pub fn count(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Prints a caption and the head of a Markdown table. Rows follow as they are measured.
pub fn table<T: Display>(caption: &str, columns: &[T]) {
    println!("\n{caption}\n");
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn row<T: Display>(cells: &[T]) {
    println!("| {} |", cells.iter().map(T::to_string).collect::<Vec<_>>().join(" | "));
}

/// The indexes below `length` in an order of the round's own, so that none always follows another.
pub fn shuffled(length: usize, round: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..length).collect();
    fastrand::Rng::with_seed(round as u64).shuffle(&mut order);
    order
}
