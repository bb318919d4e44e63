//! What the fault rules have decided for one QP's requests.

use std::collections::VecDeque;

use softverbs_observe::faults::{InjectedFault, SendRules};
use softverbs_proto::work::Opcode;

#[derive(Default)]
pub struct QpFaults {
    /// The epoch of the fabric's rules in which none can refuse a post or fail the adapter, plus one.
    pub posts_freely_in: u64,
    /// A bit for each opcode whose requests a rule must see.
    pub judged_opcodes: u32,
    /// The rules that can match its requests, with their epoch.
    pub rules: Option<Box<(u32, SendRules)>>,
    /// The requests that a rule has selected, by their numbers and in order.
    pub selected: VecDeque<(u32, Box<InjectedFault>)>,
    /// The oldest request was lost, and no later one has shown the responder that.
    pub has_unseen_gap: bool,
    /// For how many ticks a request has waited for its peer to introduce itself.
    pub ticks_waited: u32,
}

impl QpFaults {
    #[inline(always)]
    pub fn posts_freely(&self, epoch: u32) -> bool {
        self.posts_freely_in == u64::from(epoch) + 1
    }

    /// Shows a new request to the rules, and returns what they have decided for it.
    #[inline(always)]
    pub fn judge(&self, opcode: Opcode) -> Option<Box<InjectedFault>> {
        if self.judged_opcodes >> opcode as u32 & 1 == 0 {
            return None;
        }
        self.rules.as_deref()?.1.judge(opcode)
    }

    /// Has the next post look at the rules again.
    pub fn forget_rules(&mut self) {
        (self.posts_freely_in, self.rules) = (0, None);
    }

    /// Keeps only the faults of the `len` requests from the one numbered `oldest` on.
    pub fn retain(&mut self, oldest: u32, len: usize) {
        let is_gone = |(number, _): &mut (u32, _)| number.wrapping_sub(oldest) as usize >= len;
        while self.selected.pop_front_if(is_gone).is_some() {}
        while self.selected.pop_back_if(is_gone).is_some() {}
    }

    /// The fault of the request with this number. No older one may be gone from the send queue.
    pub fn of_request(&mut self, number: u32) -> Option<&mut InjectedFault> {
        let order = |(other, _): &(u32, _)| other.wrapping_sub(number).cast_signed().cmp(&0);
        let at = self.selected.binary_search_by(order).ok()?;
        Some(&mut self.selected[at].1)
    }
}
