//! Which flows of a fabric take a frame.
//!
//! The switch floods each frame to every port, the sender's too, and each port applies its own rules.

use super::flow::{Pattern, Rule, RuleKind};
use super::frame::Fields;
use super::rss::{HashFields, KEY_LEN, MAX_TABLE_LEN, Rss};
use crate::ids::Qpn;

/// On the whole fabric.
pub const MAX_FLOWS: u32 = 1 << 12;

/// An open device, as the whole fabric knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub member: u32,
    pub context: u64,
}

/// A rule that is in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flow {
    pub rule: Rule,
    /// By [`EndPort::id`](crate::adapter::EndPort::id).
    pub port: u16,
    pub owner: Owner,
    /// When it was made, by a clock that all processes share. With the owner, this names it.
    pub serial: u64,
    pub qpn: Qpn,
    /// Present if the QP is an RSS QP.
    pub rss: Option<Rss>,
}

/// Takes the next `N` bytes.
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

impl Flow {
    /// No result of [`Self::encode`] is longer.
    pub const MAX_ENCODED_LEN: usize = 256 + 4 * MAX_TABLE_LEN as usize;

    /// The QP or the work queue that gets the frame, unless the rule drops it.
    pub fn destination(&self, frame: &Fields) -> Option<Qpn> {
        (!self.rule.drops).then(|| self.rss.as_ref().map_or(self.qpn, |rss| rss.queue_for(frame)))
    }

    /// For the fabric's other processes.
    pub fn encode(&self) -> Vec<u8> {
        let Rule { kind, priority, dont_trap, pattern, tag, drops } = self.rule;
        let mut bytes = [
            &[kind as u8, dont_trap.into(), drops.into()][..],
            &priority.to_le_bytes(),
            &tag.to_le_bytes(),
            &pattern.value.0,
            &pattern.mask.0,
            &self.port.to_le_bytes(),
            &self.owner.member.to_le_bytes(),
            &self.owner.context.to_le_bytes(),
            &self.serial.to_le_bytes(),
            &self.qpn.get().to_le_bytes(),
        ]
        .concat();
        if let Some(Rss { key, fields, table }) = &self.rss {
            bytes.push(fields.bits());
            bytes.extend(key);
            bytes.extend(table.iter().flat_map(|queue| queue.get().to_le_bytes()));
        }
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let [kind, dont_trap, drops] = take(bytes)?;
        let rule = Rule {
            kind: RuleKind::from_raw(kind.into())?,
            dont_trap: dont_trap != 0,
            drops: drops != 0,
            priority: u16::from_le_bytes(take(bytes)?),
            tag: u32::from_le_bytes(take(bytes)?),
            pattern: Pattern { value: Fields(take(bytes)?), mask: Fields(take(bytes)?) },
        };
        let port = u16::from_le_bytes(take(bytes)?);
        let member = u32::from_le_bytes(take(bytes)?);
        let owner = Owner { member, context: u64::from_le_bytes(take(bytes)?) };
        let serial = u64::from_le_bytes(take(bytes)?);
        let number = |word| Qpn::new(u32::from_le_bytes(word));
        let qpn = number(take(bytes)?);
        let rss = match take(bytes) {
            Some([fields]) => {
                let key: [u8; KEY_LEN] = take(bytes)?;
                let table = bytes.as_chunks().0.iter().copied().map(number).collect();
                Some(Rss::new(&key, HashFields::from_bits_retain(fields), table).ok()?)
            }
            None => None,
        };
        Some(Self { rule, port, owner, serial, qpn, rss })
    }
}

/// The flows of a fabric, in the order in which they are tried.
#[derive(Debug, Default)]
pub struct FlowTable(Vec<Flow>);

impl FlowTable {
    pub fn new(mut flows: Vec<Flow>) -> Self {
        flows.sort_by_key(|flow| (flow.port, flow.rule.rank(), flow.serial));
        Self(flows)
    }

    pub fn flows(&self) -> &[Flow] {
        &self.0
    }

    /// The flows that take a frame from `sender`, by port.
    ///
    /// Of the rules that trap at one priority, the oldest that matches wins, and shares the frame with
    /// those that have the very same pattern. As on mlx5, a context does not receive its own frames,
    /// unless by a sniffer.
    pub fn steer<'a>(&'a self, frame: &'a Fields, sender: Owner) -> impl Iterator<Item = &'a Flow> {
        self.0.chunk_by(|one, other| one.port == other.port).flat_map(move |flows| {
            let takes = move |flow: &&Flow| {
                (flow.owner != sender || flow.rule.kind == RuleKind::Sniffer)
                    && flow.rule.matches(frame)
            };
            let mut winner: Option<&Rule> = None;
            let reached = flows.iter().map_while(move |flow| match winner {
                Some(winner) if winner.rank() != flow.rule.rank() => None,
                Some(winner) if winner.pattern != flow.rule.pattern => Some(None),
                _ => Some(Some(flow).filter(takes).inspect(|flow| {
                    winner = winner.or(flow.rule.traps().then_some(&flow.rule));
                })),
            });
            reached.flatten()
        })
    }
}
