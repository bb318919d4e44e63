//! Counting what ports send, receive and drop, and finding the lane that it counts for.

use softverbs_proto::ids::{Lid, Pkey};

use crate::counters::Counter::{self, *};
use crate::counters::{Direction, Traffic};
use crate::forward::Cause;
use crate::layout::level_data;
use crate::layout::opa::MANAGEMENT;
use crate::state::{Changes, Port};
use crate::travel::{Stop, channel_to, lane_from};

/// A packet on its way. Each link has it on the lane that the tables before that link choose.
#[derive(Clone, Copy)]
pub struct LaneWalk<'a> {
    /// The port by which it has entered its present node, unless it starts there.
    input: Option<Port<'a>>,
    channel: Option<u8>,
}

impl<'a> LaneWalk<'a> {
    /// An SMP has no service level.
    pub fn new(sl: Option<u8>) -> Self {
        Self { input: None, channel: sl }
    }

    /// The lane on which the packet leaves its present node by this port, for the next node.
    pub fn leave_by(&mut self, output: Port<'a>) -> u8 {
        let input = self.input.replace(output.peer().unwrap_or(output)).unwrap_or(output.end());
        self.channel = self.channel.map(|channel| channel_to(input, output, channel));
        self.channel.map_or(MANAGEMENT, |channel| lane_from(input, output, channel).unwrap_or(0))
    }
}

/// Counts traffic that leaves by this port, at both ends of the link.
#[inline]
pub fn carry(output: Port<'_>, lane: u8, traffic: Traffic) {
    count([output, output.peer().unwrap_or(output)], lane, traffic);
}

/// Counts traffic that goes from an end port to itself.
pub fn loop_back(end: Port<'_>, traffic: Traffic) {
    count([end; 2], LaneWalk::new(traffic.sl).leave_by(end), traffic);
}

#[inline]
fn count([sender, receiver]: [Port<'_>; 2], lane: u8, traffic: Traffic) {
    let (sent, received) = match traffic.is_multicast {
        true => (MulticastXmitPackets, MulticastRcvPackets),
        false => (UnicastXmitPackets, UnicastRcvPackets),
    };
    let words = traffic.bytes.div_ceil(4);
    if let Some(sl) = traffic.sl {
        level_data(Direction::Xmit, sl).add(sender.words, words);
        level_data(Direction::Rcv, sl).add(receiver.words, words);
    }
    for (port, [data, all, kind]) in
        [(sender, [XmitData, XmitPackets, sent]), (receiver, [RcvData, RcvPackets, received])]
    {
        add(port, lane, data, words);
        add(port, lane, all, traffic.packets);
        port.add(kind, traffic.packets);
    }
}

/// Only Omni-Path's ports also count for each lane.
#[inline]
pub(crate) fn add(port: Port<'_>, lane: u8, counter: Counter, amount: u64) {
    port.add(counter, amount);
    port.opa_counters().add(lane, counter, amount);
}

/// Counts a packet from `source` that was dropped. `lane` is the one that it was to leave on.
pub fn count_drop(Stop { at, cause }: Stop<'_>, source: Lid, lane: u8, changes: &mut Changes) {
    let (counter, subject) = match cause {
        Cause::Link => return add(at, lane, XmitDiscards, 1),
        Cause::NoLane(_) => return at.add(XmitDiscards, 1),
        Cause::NoRoute(Lid(lid)) | Cause::Loop(Lid(lid)) => (SwitchRelayErrors, lid),
        Cause::PartitionOut(Pkey(pkey)) => (XmitConstraintErrors, pkey),
        Cause::PartitionIn(pkey) => {
            if at.id().is_some() {
                at.violate_partition(source, pkey, changes);
                // hfi1 counts it in both ways.
                if !at.subnet.is_omni_path() {
                    return;
                }
            }
            (RcvConstraintErrors, pkey.0)
        }
        Cause::Misdelivered(_) | Cause::OutsideGroup(_) => return,
        Cause::ManagementKey | Cause::ManagementPartition(_) | Cause::Malformed => return,
    };
    at.add(counter, 1);
    at.opa_counters().note_error(counter, source.0, subject);
}
