//! Rates, as people write them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// The rate of a link that takes no time. It is so high that arithmetic needs no special case.
pub const UNLIMITED: u64 = 1 << 62;

const BITS: RangeInclusive<f64> = 1e3..=1e14;
const MILLION: f64 = 1e6;
/// In a stored rate, this bit marks a share.
const SHARE: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Bits(u64),
    /// Millionths of what the link's width and speed give.
    Share(u32),
}

impl Rate {
    /// `None` outside the range that `--rate` takes.
    pub fn of_bits(bits: f64) -> Option<Self> {
        BITS.contains(&bits).then(|| Self::Bits(bits.round() as u64))
    }

    /// On a link whose width and speed give `megabits`.
    pub fn bits(self, megabits: u32) -> u64 {
        match self {
            Self::Bits(bits) => bits,
            Self::Share(millionths) => u64::from(millionths) * u64::from(megabits),
        }
    }

    /// Never zero.
    pub fn to_word(self) -> u64 {
        match self {
            Self::Bits(bits) => bits,
            Self::Share(millionths) => SHARE | u64::from(millionths),
        }
    }

    pub fn from_word(word: u64) -> Option<Self> {
        match word {
            0 | SHARE => None,
            ..SHARE => Some(Self::Bits(word)),
            _ => Some(Self::Share(word as u32)),
        }
    }

    /// A measured rate, which has three digits that matter.
    pub fn rounded(bits: f64) -> Self {
        let step = 10f64.powi(bits.max(100.0).log10() as i32 - 2);
        Self::Bits(((bits / step).round() * step) as u64)
    }
}

/// The bits in a unit such as `Gb/s`. The letter case tells bits from bytes, and nothing else.
fn unit_bits(unit: &str) -> Option<f64> {
    const PREFIXES: [(&str, f64); 9] = [
        ("ki", 1024.0),
        ("mi", (1u64 << 20) as f64),
        ("gi", (1u64 << 30) as f64),
        ("ti", (1u64 << 40) as f64),
        ("k", 1e3),
        ("m", 1e6),
        ("g", 1e9),
        ("t", 1e12),
        ("", 1.0),
    ];
    let lower = unit.to_ascii_lowercase();
    let per_second = ["/second", "/sec", "/s", "ps"].iter().find_map(|it| lower.strip_suffix(it));
    let amount = per_second.unwrap_or(&lower);
    let &(prefix, factor) = PREFIXES.iter().find(|(prefix, _)| amount.starts_with(prefix))?;
    match (&amount[prefix.len()..], &unit[prefix.len()..]) {
        // Whoever writes in capitals may mean either.
        ("b", "BPS" | "B/S" | "B/SEC") => None,
        ("b", written) if written.starts_with('B') => Some(8.0 * factor),
        ("b" | "bit" | "bits", _) => Some(factor),
        ("byte" | "bytes", _) => Some(8.0 * factor),
        _ => None,
    }
}

impl FromStr for Rate {
    /// What would have been right.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        const WITH_UNIT: &str = "a rate with a unit, where b is bits and B is bytes (25Gb/s, \
                                 25Gbps, 3GB/s), a share of the link's own (1%), or unlimited";
        let text = text.trim();
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Bits(UNLIMITED));
        }
        let unit = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
        let number: f64 = text[..text.len() - unit.len()].parse().or(Err(WITH_UNIT))?;
        let unit = unit.replace(' ', "");
        if unit == "%" {
            let millionths = (number * MILLION / 100.0).round();
            let share = (1.0..=MILLION).contains(&millionths).then_some(millionths as u32);
            return share.map(Self::Share).ok_or("a share from 0.0001% to 100%");
        }
        Self::of_bits(number * unit_bits(&unit).ok_or(WITH_UNIT)?)
            .ok_or("a rate from 1kb/s to 100Tb/s")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(f64, &str); 4] = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
        match *self {
            Self::Bits(UNLIMITED) => f.write_str("unlimited"),
            Self::Bits(bits) => {
                let fitting = UNITS.into_iter().find(|&(size, _)| bits as f64 >= size);
                let (size, prefix) = fitting.unwrap_or((1.0, ""));
                write!(f, "{}{prefix}b/s", bits as f64 / size)
            }
            Self::Share(millionths) => write!(f, "{}%", f64::from(millionths) * 100.0 / MILLION),
        }
    }
}

/// How long `bytes` take at a rate.
pub(crate) fn time_for(bytes: f64, rate: f64) -> u64 {
    (bytes * 8e9 / rate).ceil() as u64
}

/// How many bytes a rate moves in a time.
pub(crate) fn bytes_in(time: u64, rate: f64) -> f64 {
    time as f64 * rate / 8e9
}
