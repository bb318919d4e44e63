//! The values that are numbers. Each function takes text in lower case with no spaces.

use std::ops::RangeInclusive;
use std::time::Duration;

use softverbs_proto::ids::Qpn;
use softverbs_proto::limits::MAX_ADAPTERS;
use softverbs_proto::work::Status;

use crate::words::STATUSES;

/// The error says what would have been right.
type Parsed<T> = Result<T, &'static str>;

/// Leaves room to add two of them to any reading of a clock.
const LONGEST: Duration = Duration::from_secs(1000 * 3600);

fn whole(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn decimal(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && number.is_sign_positive())
}

pub fn count(text: &str) -> Parsed<u64> {
    whole(text).filter(|&count| count > 0).ok_or("a whole number from 1")
}

/// `3`, `3-5`, or `3-` for all from the third on.
pub fn ordinals(text: &str) -> Parsed<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.is_empty() { Ok(u64::MAX) } else { count(last) };
    let range = count(first).and_then(|first| Ok(first..=last?)).ok();
    range.filter(|range| !range.is_empty()).ok_or("a number from 1, or a range such as 3-5 or 3-")
}

/// In units of 2⁻³².
pub fn rate(text: &str) -> Parsed<u64> {
    let (number, one) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let rate = decimal(number).map(|number| number / one).filter(|&rate| rate <= 1.0);
    let units = rate.map(|rate| (rate * (1u64 << 32) as f64).ceil() as u64);
    units.ok_or("a share from 0 to 1, such as 0.01 or 1%")
}

pub fn duration(text: &str) -> Parsed<Duration> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let nanoseconds = match &text[number.len()..] {
        "ns" => Some(1.0),
        "us" | "µs" | "μs" => Some(1e3),
        "ms" => Some(1e6),
        "s" => Some(1e9),
        "m" | "min" => Some(60e9),
        "h" => Some(3600e9),
        "" if number == "0" => Some(0.0),
        _ => None,
    };
    (decimal(number).zip(nanoseconds))
        .map(|(number, unit)| Duration::from_nanos((number * unit).round() as u64))
        .filter(|&duration| duration <= LONGEST)
        .ok_or("a time with a unit (ns, us, ms, s, min or h) such as 500ms, up to 1000h")
}

pub fn qpn(text: &str) -> Parsed<Qpn> {
    let number = whole(text).filter(|&number| number <= Qpn::MULTICAST.get().into());
    number.map(|number| Qpn::new(number as u32)).ok_or("a QP number such as 4096 or 0x001000")
}

/// A value of `enum ibv_wc_status`.
pub fn status(text: &str) -> Parsed<Status> {
    let mut statuses = STATUSES.all.iter().map(|&(_, status)| status);
    let status = whole(text).and_then(|number| statuses.find(|&it| it as u64 == number));
    status.ok_or("a status that a rule can give, such as 12 or RETRY_EXC_ERR")
}

pub fn process(text: &str) -> Parsed<u32> {
    let id = count(text).ok().and_then(|id| id.try_into().ok());
    id.ok_or("a process id; for a name, use program=")
}

/// Which names exist depends on `--adapter`, which a fabric's rules do not know.
pub fn device(text: &str) -> Parsed<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let index = text.strip_prefix("soft").map(str::parse::<u8>);
    let exists = index.is_none_or(|index| index.is_ok_and(|index| index < MAX_ADAPTERS));
    let is_name = text.starts_with(char::is_alphabetic) && text.chars().all(is_plain);
    (is_name && exists).then(|| text.into()).ok_or("a device's name, such as soft0 or mlx5_1")
}

pub fn port(text: &str) -> Parsed<u8> {
    count(text).ok().and_then(|port| port.try_into().ok()).ok_or("a port's number, from 1")
}

/// `None` if it is no number at all.
pub fn errno(text: &str) -> Option<Parsed<i32>> {
    let number: i64 = text.parse().ok()?;
    let known = (1..=libc::EHWPOISON.into()).contains(&number).then_some(number as i32);
    Some(known.ok_or("an error name such as ENOMEM, or its positive number"))
}
