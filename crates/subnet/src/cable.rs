//! The rates and delays that links have been given, and what packets meet on a path of them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use softverbs_timing::{Arbitration, Cable, Hop, Leg, Wait};
use softverbs_topology::{Speed, Width};

use crate::accounting;
use crate::accounting::LaneWalk;
use crate::bits::bits;
use crate::counters::Counter;
use crate::layout::port_info::{ARBITRATION_ENTRIES, HIGH_LIMIT};
use crate::layout::{header, port};
use crate::state::{Changes, Port, Subnet};

/// The nanoseconds in a tick of PortXmitWait.
pub const WAIT_TICK: u64 = 4;

/// The rate and the time at which that was set, and then the same for the delay. They are kept at the
/// end that has the link's state.
fn words<'a>(port: Port<'a>) -> &'a [AtomicU64] {
    let keeper = port.peer().filter(|peer| peer.index() < port.index()).unwrap_or(port);
    &keeper.words[port::CABLE]
}

/// Whether any link has ever been given a rate or a delay.
pub fn is_any_set(subnet: Subnet<'_>) -> bool {
    header::CABLES.is_set(subnet.words)
}

/// Gives the link what `cable` names.
pub fn set(port: Port<'_>, cable: Cable, changes: &mut Changes) {
    let [rate, delay, since] = cable.to_words();
    for (words, value) in words(port).chunks(2).zip([rate, delay]).filter(|it| it.1 != 0) {
        header::CABLES.store(port.subnet.words, true);
        words[0].store(value, Relaxed);
        words[1].store(since, Relaxed);
        changes.paths = true;
    }
}

/// The link at this port, for a program whose options say `own` of it.
pub fn of(port: Port<'_>, own: Cable) -> Cable {
    let word = |at: usize| words(port)[at].load(Relaxed);
    let [rate, delay] = [[word(0), 0, word(1)], [0, word(2), word(3)]].map(Cable::from_words);
    Cable { rate: rate.and(own).rate, ..delay.and(own) }
}

/// The rate of that link, if it has a limit.
pub fn rate(port: Port<'_>, own: Cable) -> Option<u64> {
    of(port, own).bits(port.megabits())
}

/// The way of a service level from `start`, by the ports that its packets leave by. `ends` is what the
/// sender and the receiver say of their own cables.
///
/// Packets to the sender's own port go to its switch and back, so that two programs on one adapter
/// stand for two hosts.
pub fn leg(start: Port<'_>, outputs: &[u32], sl: u8, ends: [Cable; 2]) -> Leg {
    let mut outputs: Vec<_> = outputs.iter().map(|&index| start.subnet.port(index)).collect();
    if outputs.is_empty() {
        outputs.extend([Some(start), start.peer()].into_iter().flatten());
    }
    let (mut leg, mut walk) = (Leg::default(), LaneWalk::new(Some(sl)));
    for (place, &output) in outputs.iter().enumerate() {
        let near = if place == 0 { ends[0] } else { Cable::default() };
        let far = if place + 1 == outputs.len() { ends[1] } else { Cable::default() };
        let (cable, lane) = (of(output, far.and(near)), walk.leave_by(output));
        let hop = Hop::new(output.index(), cable.bits(output.megabits()));
        leg.push(Hop { lane, arbitration: arbitration(output, lane), ..hop }, cable.delay);
    }
    leg
}

/// An entry of the tables has a lane in its first byte, and a weight in its second (IBA 14.2.5.9).
fn arbitration(port: Port<'_>, lane: u8) -> Arbitration {
    let (tables, len) = (&port.words[port::ARBITRATION], usize::from(ARBITRATION_ENTRIES));
    let weight = |first: usize| {
        let entries =
            (first..first + len).filter(|at| bits(2 * at, 4, 4).load(tables) == lane.into());
        entries.map(|at| bits(2 * at + 1, 0, 8).load(tables) as u16).sum()
    };
    Arbitration {
        low: weight(0),
        high: weight(len),
        high_limit: HIGH_LIMIT.load(port.info()) as u8,
    }
}

pub fn count_wait(subnet: Subnet<'_>, Wait { port, lane, time }: Wait) {
    accounting::add(subnet.port(port), lane, Counter::XmitWait, time / WAIT_TICK);
}

/// The width and speed that PortInfo shows: those that the link has trained to, unless it has a rate.
/// Omni-Path has no codes for slow links.
pub(crate) fn reported_rate(port: Port<'_>) -> (Width, Speed) {
    let rate = rate(port, Cable::default()).filter(|_| !port.subnet.is_omni_path());
    let Some(rate) = rate else { return port.rate() };
    let attr = port.attr().at_rate(Some(rate));
    let width = Width::ALL.into_iter().find(|width| width.bit() == attr.active_width);
    let speed = Speed::ALL.get(attr.active_speed.ilog2() as usize).copied();
    width.zip(speed).unwrap_or(port.rate())
}
