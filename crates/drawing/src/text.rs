//! Users' text, and numbers, as they appear in the picture.

use std::fmt::{self, Write};

/// Of a longer name, the middle is left to the tooltip.
const LABEL_CHARACTERS: usize = 40;

/// Stays character data in XML, whatever it holds.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            // XML has no way to write these.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(character),
        })
    }
}

pub fn label(name: &str) -> String {
    let characters: Vec<_> = name.chars().collect();
    if characters.len() <= LABEL_CHARACTERS {
        return name.into();
    }
    let half = LABEL_CHARACTERS / 2;
    characters[..half]
        .iter()
        .chain(&['…'])
        .chain(&characters[characters.len() - half + 1..])
        .collect()
}

/// Its width in a fixed-width font, where East Asian characters and pictures take two cells.
pub fn cells(text: &str) -> usize {
    text.chars().map(|character| if character >= '\u{2e80}' { 2 } else { 1 }).sum()
}

/// Sorts `leaf9` before `leaf10`.
pub fn natural_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}

pub fn size(bytes: u64) -> String {
    let units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
    let power = bytes.checked_ilog(1000).unwrap_or(0);
    let value = bytes as f64 / 1000f64.powi(power as i32);
    let decimals = usize::from(power > 0 && value < 100.0);
    format!("{value:.decimals$} {}", units[power as usize])
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
