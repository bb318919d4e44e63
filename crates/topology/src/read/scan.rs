//! The words, numbers and names that a line is made of.

use super::problem::{Cause, excerpt};
use crate::{Speed, Width};

/// What is left of a line. White space between tokens means nothing.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a>(pub &'a str);

impl<'a> Scanner<'a> {
    pub fn rest(&self) -> &'a str {
        self.0.trim()
    }

    pub fn expected(&self, what: &'static str) -> Cause {
        match self.rest() {
            "" => Cause::Expected(what, "the end of the line".into()),
            rest => Cause::Expected(what, excerpt(rest)),
        }
    }

    /// Steps over `token` if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    pub fn expect(&mut self, token: &str, what: &'static str) -> Result<(), Cause> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(what)) }
    }

    /// The letters and digits that come next.
    pub fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text.bytes().position(|byte| !byte.is_ascii_alphanumeric());
        let word;
        (word, self.0) = text.split_at(end.unwrap_or(text.len()));
        word
    }

    /// Decimal, or hexadecimal after `0x`.
    pub fn number<T: TryFrom<u64>>(&mut self, what: &'static str) -> Result<T, Cause> {
        self.number_in(10, what)
    }

    /// Hexadecimal, with or without `0x`.
    pub fn hex<T: TryFrom<u64>>(&mut self, what: &'static str) -> Result<T, Cause> {
        self.number_in(16, what)
    }

    fn number_in<T: TryFrom<u64>>(&mut self, radix: u32, what: &'static str) -> Result<T, Cause> {
        let start = *self;
        let word = self.word();
        let value = match word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => u64::from_str_radix(word, radix),
        };
        value.ok().and_then(|value| value.try_into().ok()).ok_or_else(|| start.expected(what))
    }

    pub fn quoted(&mut self, what: &'static str) -> Result<&'a str, Cause> {
        let inside = self.0.trim_start().strip_prefix('"').and_then(|text| text.split_once('"'));
        let name;
        (name, self.0) = inside.ok_or_else(|| self.expected(what))?;
        Ok(name)
    }

    /// `[number]`, if it comes next.
    pub fn port(&mut self) -> Result<Option<u8>, Cause> {
        if !self.eat("[") {
            return Ok(None);
        }
        let number = self.number("a port number")?;
        self.expect("]", "`]`")?;
        Ok(Some(number))
    }

    /// `(guid)`, if it comes next. Zero is no GUID.
    pub fn guid_in_parentheses(&mut self) -> Result<Option<u64>, Cause> {
        if !self.eat("(") {
            return Ok(None);
        }
        let guid = self.hex("a port GUID")?;
        self.expect(")", "`)`")?;
        Ok(Some(guid).filter(|&guid| guid != 0))
    }
}

/// What one end of a cable says of its rate.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rate {
    pub width: Option<Width>,
    pub speed: Option<Speed>,
}

impl Rate {
    /// Reads `4xEDR` or `4x EDR` among other words. A half that is `???` stays unknown.
    pub fn find(text: &str) -> Self {
        let mut words = text.split_whitespace();
        while let Some(word) = words.next() {
            let Some((lanes, speed)) = word.split_once(['x', 'X']) else { continue };
            let Ok(lanes) = lanes.parse::<u8>() else { continue };
            let speed = if speed.is_empty() { words.next().unwrap_or_default() } else { speed };
            return Self {
                width: Width::ALL.into_iter().find(|width| width.lanes() == lanes),
                speed: Speed::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(speed)),
            };
        }
        Self::default()
    }

    pub fn or(self, other: Self) -> Self {
        Self { width: self.width.or(other.width), speed: self.speed.or(other.speed) }
    }
}

/// The rate as ibsim's options give it: PortInfo's masks of what is enabled.
#[derive(Clone, Copy, Default)]
pub(super) struct Masks {
    pub width: u8,
    pub speed: u8,
    pub extended_speed: u8,
}

impl Masks {
    /// The best that the masks allow.
    pub fn rate(self) -> Rate {
        use Speed::{Ddr, Edr, Fdr, Hdr, Ndr, Qdr, Sdr, Xdr};
        let best = |mask: u8, speeds: &[Speed]| speeds.get(mask.checked_ilog2()? as usize).copied();
        let width = match self.width {
            // As a mask this would be 8x, but ibsim's examples offer `w=4` for four lanes.
            4 => Some(Width::X4),
            mask => Width::ALL.into_iter().rfind(|width| mask & width.bit() != 0),
        };
        let extended = best(self.extended_speed, &[Fdr, Edr, Hdr, Ndr, Xdr]);
        Rate { width, speed: extended.or(best(self.speed, &[Sdr, Ddr, Qdr])) }
    }

    /// Reads the value of the option `key`. Says whether that is one of the rate's.
    pub fn set(&mut self, key: &str, value: &mut Scanner) -> Result<bool, Cause> {
        let (mask, allowed, what) = match key {
            "w" | "width" => (&mut self.width, 1..=31, "a width from 1 to 31"),
            "s" | "speed" => (&mut self.speed, 1..=7, "a speed from 1 to 7"),
            "e" | "extspeed" => (&mut self.extended_speed, 0..=31, "a speed from 0 to 31"),
            _ => return Ok(false),
        };
        let start = *value;
        *mask = value.number(what)?;
        if allowed.contains(mask) { Ok(true) } else { Err(start.expected(what)) }
    }
}

/// Splits `text` around its outermost quotes, between which a description may hold anything.
pub(super) fn around_quotes(text: &str, quote: char) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once(quote)?;
    let (inside, after) = rest.rsplit_once(quote)?;
    Some((before, inside, after))
}

/// The number that follows the word `key` in `text`.
pub(super) fn number_after<T: TryFrom<u64>>(text: &str, key: &str) -> Option<T> {
    let value = text.split_whitespace().skip_while(|&word| word != key).nth(1)?;
    Scanner(value).number("").ok()
}
