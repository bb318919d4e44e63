//! A send request that we have copied, and how it reaches the provider.

use std::ptr;

use softverbs_observe::faults::{InjectedFault, Obstacle};
use softverbs_proto::ids::Key;
use softverbs_proto::qp::{AttrMask, QpState};
use softverbs_proto::work::{Opcode, SendFlags, Sge};
use softverbs_sys::*;

use crate::objects::{Injected, Qp};
use crate::original::{call, originals};
use crate::request::Request;

/// No key is of a region that has these bytes.
const NOWHERE: Sge = Sge { addr: u64::MAX - 4095, length: 1, lkey: Key(0xffff_fe00) };

/// Repeats one of the program's `ibv_wr_*` calls on the provider.
pub type Step = Box<dyn Fn(&Qp) + Send>;

#[derive(Default)]
pub struct Outgoing {
    pub request: Request,
    /// Its inline data, if the program may reuse the buffers before the provider has seen them.
    pub inline: Option<Vec<u8>>,
    /// Empty unless the program built it with `ibv_wr_*`.
    pub steps: Vec<Step>,
    /// `ibv_post_send` cannot express it.
    pub needs_steps: bool,
    /// What `ibv_wr_set_ud_addr` has given it.
    pub address: Option<ibv_send_wr_ud>,
    pub fault: Option<Box<InjectedFault>>,
}

// SAFETY: only the provider follows its pointers, and that takes requests from any thread.
unsafe impl Send for Outgoing {}

impl Outgoing {
    /// Whether our thread can post it later. That must not touch the fields of an `ibv_qp_ex`, which
    /// the program may be setting, nor follow pointers that were only lent for the call.
    pub fn can_wait(&self) -> bool {
        !self.needs_steps && self.request.opcode().is_some_and(|it| it != Opcode::BindWindow)
    }

    /// # Safety
    /// The program still lends the buffers.
    pub unsafe fn keep_inline_data(&mut self) {
        if self.request.is_inline() && self.inline.is_none() {
            // SAFETY: the caller's promise.
            let bytes = |sge: &Sge| unsafe {
                std::slice::from_raw_parts(sge.addr as *const u8, sge.length as usize)
            };
            self.inline = Some(
                self.request
                    .sges
                    .iter()
                    .filter(|it| it.length > 0)
                    .flat_map(bytes)
                    .copied()
                    .collect(),
            );
        }
    }

    /// Gives it to the provider, and returns what that does. If a rule has chosen it, it fails.
    pub fn issue(&mut self, qp: &Qp) -> i32 {
        let rules = || qp.device().process.rules.current();
        let wr_id = self.request.wr.wr_id;
        let obstacle = self.fault.as_mut().and_then(|fault| fault.apply(&rules(), qp.qpn, wr_id));
        if let Some(Obstacle::Failure(status)) = obstacle {
            let opcode = self.request.opcode().unwrap_or(Opcode::Send).completion() as u32;
            let next = ibv_wc { wr_id, status: status as u32, opcode, ..Default::default() };
            qp.notes.lock().injected = Some(Injected { wr_id, next });
            // The adapter itself then fails it, moves no data, and flushes the rest.
            let (opcode, send_flags) = (Opcode::Send as u32, SendFlags::SIGNALED.bits().into());
            let wr = self.address.map_or(self.request.wr.wr, |ud| ibv_send_wr_wr { ud });
            if post(qp, ibv_send_wr { opcode, send_flags, wr, ..self.request.wr }, &[NOWHERE]) == 0
            {
                return 0;
            }
            // Some providers check keys when a request is posted.
            move_to_error(qp);
        }
        match &self.inline {
            _ if self.needs_steps => build(qp, std::slice::from_ref(self)),
            Some(data) => {
                let sge =
                    Sge { addr: data.as_ptr() as u64, length: data.len() as u32, lkey: Key(0) };
                post(qp, self.request.wr, &[sge][..usize::from(!data.is_empty())])
            }
            // It has too many SGEs for us to have copied, and is only posted during the program's call.
            None if self.request.sges.len() != self.request.wr.num_sge as usize => {
                post_as_it_is(qp, self.request.wr)
            }
            None => post(qp, self.request.wr, &self.request.sges),
        }
    }
}

fn post(qp: &Qp, wr: ibv_send_wr, sges: &[Sge]) -> i32 {
    post_as_it_is(
        qp,
        ibv_send_wr { sg_list: sges.as_ptr().cast_mut().cast(), num_sge: sges.len() as i32, ..wr },
    )
}

fn post_as_it_is(qp: &Qp, wr: ibv_send_wr) -> i32 {
    let (mut wr, mut bad) =
        (ibv_send_wr { next: ptr::null_mut(), ..wr }, ptr::null_mut::<ibv_send_wr>());
    // SAFETY: whatever destroys a QP first has the held requests issued.
    unsafe {
        call(qp.post_send, &[qp.handle.address, &raw mut wr as usize, &raw mut bad as usize]) as i32
    }
}

/// Has the provider build the requests as one batch. Only the program's own call may do that.
pub fn build(qp: &Qp, batch: &[Outgoing]) -> i32 {
    let extended = qp.handle.address as *mut ibv_qp_ex;
    // SAFETY: the program is in `ibv_wr_complete` on this QP, which is an `ibv_qp_ex`.
    unsafe {
        call(qp.extended.wr_start, &[qp.handle.address]);
        let programs = ((*extended).wr_id, (*extended).wr_flags);
        for Outgoing { request, steps, .. } in batch {
            // Only the call that sets the data may make a request inline.
            ((*extended).wr_id, (*extended).wr_flags) =
                (request.wr.wr_id, request.wr.send_flags & !IBV_SEND_INLINE);
            steps.iter().for_each(|step| step(qp));
        }
        ((*extended).wr_id, (*extended).wr_flags) = programs;
        call(qp.extended.wr_complete, &[qp.handle.address]) as i32
    }
}

pub fn move_to_error(qp: &Qp) {
    let attr = ibv_qp_attr { qp_state: QpState::Error as u32, ..Default::default() };
    let rest = [&raw const attr as usize, AttrMask::STATE.bits() as usize];
    // SAFETY: the handle keeps the QP alive.
    qp.handle.with(|qp| unsafe { originals::ibv_modify_qp.call(&[qp, rest[0], rest[1]]) });
}
