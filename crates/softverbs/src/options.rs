//! How a queue pair is made.

use std::time::Duration;

/// The depth, timeout, retry counts and rate limit of a queue pair. Start from [`Options::default`].
///
/// A value that is out of range is refused when the queue pair is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) depth: u32,
    ack_timeout: Duration,
    pub(crate) retries: u8,
    pub(crate) rnr_retries: Option<u8>,
    rate_limit: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        let ack_timeout = Duration::from_millis(67);
        Self { depth: 128, ack_timeout, retries: 7, rnr_retries: None, rate_limit: None }
    }
}

impl Options {
    /// How many receives can be in flight, and how many other requests: 1 to 32,768. Default 128.
    pub fn depth(self, depth: u32) -> Self {
        Self { depth, ..self }
    }

    /// How long to wait for an answer before sending again. It is rounded up to 4.096 µs times a
    /// power of two, and is at most 2.4 hours. Default 67 ms.
    pub fn ack_timeout(self, ack_timeout: Duration) -> Self {
        Self { ack_timeout, ..self }
    }

    /// How often to send again for want of an answer: 0 to 7. Default 7.
    pub fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// How often to send again while the peer has no receive posted: 0 to 6, or `None`, the
    /// default, for ever.
    pub fn rnr_retries(self, rnr_retries: Option<u8>) -> Self {
        Self { rnr_retries, ..self }
    }

    /// The most bits per second that it sends, with their headers: 1 kb/s to 4 Tb/s, or `None`, the
    /// default, for no limit.
    pub fn rate_limit(self, rate_limit: Option<u64>) -> Self {
        Self { rate_limit, ..self }
    }

    /// The rate limit in kb/s.
    pub(crate) fn kilobits(self) -> Option<u32> {
        self.rate_limit.map(|bits| (bits / 1000) as u32)
    }

    /// The timeout as the specification encodes it.
    pub(crate) fn timeout_code(self) -> u8 {
        (1..31).find(|code| Duration::from_nanos(4096 << code) >= self.ack_timeout).unwrap_or(31)
    }

    pub(crate) fn check(self) -> crate::Result<()> {
        let mistake = match self {
            Self { depth: 0, .. } => "a depth of at least 1",
            Self { retries: 8.., .. } => "at most 7 retries",
            Self { rnr_retries: Some(7..), .. } => "at most 6 rnr_retries, or None for no limit",
            Self { rate_limit: Some(..1000 | 4_000_000_000_001..), .. } => {
                "a rate limit from 1 kb/s to 4 Tb/s"
            }
            _ => return Ok(()),
        };
        Err(crate::Error::invalid(format_args!("a queue pair takes {mistake}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_rounded_up_and_never_means_for_ever() {
        let code = |timeout| Options::default().ack_timeout(timeout).timeout_code();
        let timeouts = [Duration::ZERO, Duration::from_millis(68), Duration::MAX];
        assert_eq!(timeouts.map(code), [1, 15, 31]);
        assert_eq!(Options::default().timeout_code(), 14);
    }
}
