//! The forms that a field's value takes.

use std::net::Ipv6Addr;

use softverbs_proto::gids::{GidAddress, GidType};
use softverbs_proto::profile::is_fit_word;

use crate::scan::is_decoration;

#[derive(Clone, Copy)]
pub enum Form {
    /// Decimal, or hexadecimal after `0x`.
    Number,
    /// One of these names, with or without its code in parentheses. The text describes them.
    Coded(&'static str, &'static [(&'static str, u64)]),
    /// A word that is fit to be a file's name or contents in sysfs.
    Word,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u64),
    Word(String),
}

pub enum Misfit {
    Expected(&'static str),
    CodeDiffers,
}

impl Form {
    pub fn read(self, text: &str) -> Result<Value, Misfit> {
        match self {
            Self::Number => {
                number(text).map(Value::Number).ok_or(Misfit::Expected("a whole number"))
            }
            Self::Coded(expected, names) => coded(text, expected, names).map(Value::Number),
            Self::Word => word(text).map(|word| Value::Word(word.into())).ok_or(Misfit::Expected(
                "a word of at most 63 letters, digits, dots, dashes and underscores",
            )),
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_decoration).filter(|word| !word.is_empty())
}

fn word(text: &str) -> Option<&str> {
    words(text).next().filter(|word| is_fit_word(word))
}

fn number(text: &str) -> Option<u64> {
    let mut words = words(text);
    let word = words.next()?.to_ascii_lowercase();
    // Digits in groups, as in `262 144`, must not be taken for their first group.
    if words.next().is_some_and(|next| next.bytes().all(|byte| byte.is_ascii_digit())) {
        return None;
    }
    let word =
        ["bytes", "khz", "kbps"].iter().find_map(|unit| word.strip_suffix(unit)).unwrap_or(&word);
    match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        // The tool prints some unsigned counts as signed, so that "no limit" is -1.
        None if word == "-1" => Some(u32::MAX.into()),
        None => word.parse().ok(),
    }
}

fn coded(text: &str, expected: &'static str, names: &[(&str, u64)]) -> Result<u64, Misfit> {
    let name = words(text).next().and_then(|word| word.split('(').next()).unwrap_or_default();
    // No code is further on than in `invalid widthX (16)`; a later one is another field's.
    let near = &text[..text.find(':').unwrap_or(text.len())];
    let code = near.split_once('(').and_then(|(_, rest)| number(rest.split_once(')')?.0));
    let named = || names.iter().filter(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1);
    match (named().next(), code) {
        (Some(first), None) => Ok(first),
        (Some(_), Some(code)) => named().find(|&it| it == code).ok_or(Misfit::CodeDiffers),
        // A release of the tool that is older than the hardware has no name for the code.
        (None, Some(code)) if name.eq_ignore_ascii_case("invalid") => Ok(code),
        (None, _) => Err(Misfit::Expected(expected)),
    }
}

/// What an entry of a GID table tells, of which parts may be hidden or, in old releases, absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub address: Option<GidAddress>,
    pub kind: Option<GidType>,
}

impl Gid {
    pub fn read(text: &str) -> Self {
        let text = text.to_ascii_lowercase();
        let address = words(&text).next().unwrap_or_default().trim_end_matches(',');
        let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|it| address.starts_with(it));
        // People hide the end of an address, so its start decides.
        let family = if has_prefix(&["fe80:"]) {
            Some(GidAddress::LinkLocal)
        } else if has_prefix(&["::ffff:", "0000:0000:0000:0000:0000:ffff:"]) {
            Some(GidAddress::Ipv4)
        } else {
            let is_group = |group: &str| u16::from_str_radix(group, 16).is_ok_and(|it| it != 0);
            let starts_well = address.split_once(':').is_some_and(|(first, _)| is_group(first));
            (starts_well || address.parse::<Ipv6Addr>().is_ok()).then_some(GidAddress::Ipv6)
        };
        let version = words(&text).skip(1).take(3).find(|word| ["v1", "v2"].contains(word));
        let kind = version.map(|it| if it == "v2" { GidType::RoceV2 } else { GidType::RoceV1 });
        Self { address: family, kind }
    }
}
