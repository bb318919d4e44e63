//! When a reliable requester tries again, and when it gives up (IBA 9.7.5.2.8 and 9.7.6.1).

use std::time::Duration;

use crate::qp::QpAttr;
use crate::work::Status;

pub(crate) const ENDLESS_RNR_RETRY: u8 = 7;

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryReason {
    /// An RNR NAK, with the responder's timer code.
    RnrNak { timer: u8 },
    /// No answer.
    Timeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    RetryAfter(Duration),
    FailAfter(Duration, Status),
    /// The QP has no timeout, so only a NAK makes it try again.
    Wait,
}

/// The tries that the oldest unacknowledged request has used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries {
    timeouts: u8,
    rnr_naks: u8,
}

impl Retries {
    pub fn after(&mut self, reason: RetryReason, attr: &QpAttr) -> Next {
        if let RetryReason::RnrNak { timer } = reason {
            return self.after_rnr_nak(timer, attr.rnr_retry);
        }
        let Some(timeout) = ack_timeout(attr.timeout) else { return Next::Wait };
        if self.timeouts >= attr.retry_cnt {
            return Next::FailAfter(timeout, Status::RetryExceeded);
        }
        self.timeouts += 1;
        Next::RetryAfter(timeout)
    }

    /// The same for one SRD request: the wait before its next try, or the status that ends it. The
    /// QP has no timers to set, so the waits double: from 0.1 ms after an RNR NAK, and from 1 ms to
    /// four seconds in all after a loss.
    pub fn after_on_srd(&mut self, reason: RetryReason, rnr_retry: u8) -> Result<Duration, Status> {
        const TRIES: u8 = 12;
        let Self { timeouts, rnr_naks } = *self;
        if reason == RetryReason::Timeout {
            self.timeouts += 1;
            let delay = Duration::from_millis(1 << timeouts);
            return if timeouts < TRIES { Ok(delay) } else { Err(Status::ResponseTimeout) };
        }
        match self.after_rnr_nak(1, rnr_retry) {
            Next::FailAfter(_, status) => Err(status),
            _ => Ok(Duration::from_micros(100 << rnr_naks.min(7))),
        }
    }

    /// How many RNR NAKs the request has had, up to 255.
    #[inline]
    pub fn rnr_naks(&self) -> u8 {
        self.rnr_naks
    }

    fn after_rnr_nak(&mut self, timer: u8, rnr_retry: u8) -> Next {
        let used = self.rnr_naks;
        *self = Self { timeouts: 0, rnr_naks: used.saturating_add(1) };
        if rnr_retry != ENDLESS_RNR_RETRY && used >= rnr_retry {
            Next::FailAfter(Duration::ZERO, Status::RnrRetryExceeded)
        } else {
            Next::RetryAfter(rnr_delay(timer))
        }
    }
}

/// How long a QP waits in all for a responder that never answers; `None` is for ever.
pub fn total_timeout(attr: &QpAttr) -> Option<Duration> {
    Some(ack_timeout(attr.timeout)? * (u32::from(attr.retry_cnt) + 1))
}

/// 4.096 µs × 2^code; code 0 is endless.
pub fn ack_timeout(code: u8) -> Option<Duration> {
    (code != 0).then(|| Duration::from_nanos(4096 << code.min(31)))
}

/// IBA table 45: 10 µs, 20 µs, then doubling every second code; code 0 is the longest.
pub fn rnr_delay(code: u8) -> Duration {
    let code = if code == 0 { 32 } else { code.min(31) };
    Duration::from_micros(match code {
        1 => 10,
        even if even % 2 == 0 => 10 << (even / 2),
        odd => 15 << (odd / 2),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcomes(reason: RetryReason, attr: QpAttr, count: usize) -> Vec<Next> {
        let mut retries = Retries::default();
        (0..count).map(|_| retries.after(reason, &attr)).collect()
    }

    #[test]
    fn rnr_timer_codes_follow_the_specification() {
        let micros = [1, 2, 3, 4, 5, 12, 13, 31, 0].map(|code| rnr_delay(code).as_micros());
        assert_eq!(micros, [10, 20, 30, 40, 60, 640, 960, 491_520, 655_360]);
    }

    #[test]
    fn a_retry_count_of_n_gives_n_plus_one_tries() {
        let attr = QpAttr { timeout: 14, retry_cnt: 2, ..Default::default() };
        let wait = Duration::from_nanos(67_108_864);
        let (retry, fail) = (Next::RetryAfter(wait), Next::FailAfter(wait, Status::RetryExceeded));
        assert_eq!(outcomes(RetryReason::Timeout, attr, 3), [retry, retry, fail]);
        assert_eq!(total_timeout(&attr), Some(wait * 3));
    }

    #[test]
    fn timeout_zero_never_tries_again_and_timeout_one_is_eight_microseconds() {
        assert_eq!(outcomes(RetryReason::Timeout, QpAttr::default(), 2), [Next::Wait; 2]);
        assert_eq!(ack_timeout(1), Some(Duration::from_nanos(8192)));
    }

    #[test]
    fn seven_rnr_retries_never_run_out() {
        let after = |rnr_retry, count| {
            let attr = QpAttr { rnr_retry, ..Default::default() };
            outcomes(RetryReason::RnrNak { timer: 1 }, attr, count).pop().unwrap()
        };
        assert_eq!(after(6, 6), Next::RetryAfter(Duration::from_micros(10)));
        assert_eq!(after(6, 7), Next::FailAfter(Duration::ZERO, Status::RnrRetryExceeded));
        assert_eq!(after(7, 1000), Next::RetryAfter(Duration::from_micros(10)));
    }
}
