//! The ways of a multicast through the multicast forwarding tables (IBA 18.2.4.3.4).

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use softverbs_proto::ids::Lid;

use crate::bits::{Bits, bits};
use crate::forward::{Cause, Heading, Stop};
use crate::state::{MULTICAST_LIDS, Node, Port};

pub(crate) const FIRST_MLID: u16 = 0xc000;

/// The port by which a packet leaves each switch, by the switch's index.
type Branch<'a> = BTreeMap<u32, Port<'a>>;

impl<'a> Node<'a> {
    /// Where its table has the mask that covers a port, for the group at this place.
    pub(crate) fn group_mask(self, group: usize, port: u8) -> Option<Bits> {
        let at = 2 * (usize::from(port / 16) * MULTICAST_LIDS + group);
        (group < MULTICAST_LIDS && at / 8 < self.multicast_table().len()).then(|| bits(at, 0, 16))
    }

    fn group_ports(self, Lid(mlid): Lid) -> impl Iterator<Item = Port<'a>> {
        let group = usize::from(mlid.wrapping_sub(FIRST_MLID));
        self.ports().filter(move |port| {
            let mask = self.group_mask(group, port.number());
            mask.is_some_and(|it| it.load(self.multicast_table()) >> (port.number() % 16) & 1 != 0)
        })
    }
}

impl<'a> Port<'a> {
    /// Like [`Self::follow`], for the copy of a multicast that `member` is to get.
    ///
    /// If the first switch has no entry for the LID, no manager knows of the group. The copy then
    /// goes as a unicast would, so that programs need not join.
    pub fn follow_copy(
        self,
        heading: Heading,
        member: Self,
        visit: impl FnMut(Self),
    ) -> Result<Self, Stop<'a>> {
        let (mlid, to_member) = (heading.dlid, Heading { dlid: member.lid(), ..heading });
        let entry = self.peer().unwrap_or(self);
        if member == self || entry.node().group_ports(mlid).next().is_none() {
            return self.follow(to_member, visit);
        }
        match entry.branch_to(member, mlid) {
            Some(branch) => self.travel(to_member, |node| branch.get(&node.index).copied(), visit),
            None => member.stop(Cause::OutsideGroup(mlid)),
        }
    }

    /// The shortest way from this port's switch that the tables allow, whether or not its links work.
    fn branch_to(self, member: Self, mlid: Lid) -> Option<Branch<'a>> {
        let mut reached_by = BTreeMap::from([(self.node().index, None)]);
        let mut switches = VecDeque::from([self.node()]);
        while let Some(switch) = switches.pop_front() {
            for output in switch.group_ports(mlid) {
                let next = output.peer().unwrap_or(output);
                if next == member {
                    let earlier = |port: &Self| *reached_by.get(&port.node().index)?;
                    let outputs = std::iter::successors(Some(output), earlier);
                    return Some(outputs.map(|port| (port.node().index, port)).collect());
                } else if let Entry::Vacant(unreached) = reached_by.entry(next.node().index) {
                    unreached.insert(Some(output));
                    switches.push_back(next.node());
                }
            }
        }
        None
    }
}
