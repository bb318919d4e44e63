//! Devices' names.

use std::fmt;

/// How a profile's devices are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    /// This, followed by the device's number on its host.
    Numbered(&'static str),
    Given(&'static str),
}

impl Name {
    /// That of the device with this number on its host.
    pub const fn of(self, number: u8) -> DeviceName {
        DeviceName(self, number)
    }
}

/// A device's name, which needs no allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceName(Name, u8);

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Name::Numbered(prefix) => write!(f, "{prefix}{}", self.1),
            Name::Given(name) => f.write_str(name),
        }
    }
}

impl DeviceName {
    /// Letter case does not matter.
    pub fn is(self, text: &str) -> bool {
        match self.0 {
            Name::Numbered(prefix) => {
                text.split_at_checked(prefix.len()).is_some_and(|(start, number)| {
                    start.eq_ignore_ascii_case(prefix) && number.parse() == Ok(self.1)
                })
            }
            Name::Given(name) => name.eq_ignore_ascii_case(text),
        }
    }
}
