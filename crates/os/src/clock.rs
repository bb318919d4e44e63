//! The adapter's clock, which stamps completions.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// It ticks once a nanosecond.
pub const KILOHERTZ: u64 = 1_000_000;

fn read(clock: ClockId) -> u64 {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default().as_nanos() as u64
}

/// The same in every process of the machine.
#[inline]
pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// [`now`], as the time since the machine started.
pub fn uptime() -> Duration {
    Duration::from_nanos(now())
}

/// Whether [`now`] has reached `time`. While that is far off, a cheaper clock tells.
#[inline(always)]
pub fn has_reached(time: u64) -> bool {
    /// The coarse clock is a timer tick behind, or several if the processor that keeps it is held up.
    const LAG: u64 = 200_000_000;
    time != u64::MAX && read(ClockId::MonotonicCoarse) + LAG >= time && now() >= time
}

/// The nanoseconds since 1970 at which [`now`] gave `time`.
pub fn to_wall_clock(time: u64) -> u64 {
    let age = now().saturating_sub(time);
    read(ClockId::Realtime).saturating_sub(age)
}
