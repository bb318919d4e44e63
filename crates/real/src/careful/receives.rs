//! Shows receives to the fault rules and `--strict`, and then posts them.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use softverbs_chaos::Freedom;
use softverbs_observe::faults::{self, ActiveRules, ReceiveRules};
use softverbs_observe::{Error, strict};
use softverbs_os::Errno;
use softverbs_proto::work::{Sge, Status};
use softverbs_sys::*;

use crate::explain::posts;
use crate::history::ONE;
use crate::objects::{Device, Qp, ReceiveQueue};
use crate::original::call;
use crate::process::rules_epoch;
use crate::request::sges_of;

/// A queue that receives are posted to.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub device: &'static Device,
    /// That of the QP or the SRQ.
    pub address: usize,
    pub queue: &'a ReceiveQueue,
    /// `None` for an SRQ.
    pub qp: Option<&'a Qp>,
}

impl Destination<'_> {
    /// `None` if no rule can match a receive. Unless something else needs to see receives, they then
    /// go straight to the provider from now on.
    pub fn rules(&self) -> Option<ActiveRules> {
        let (epoch, process) = (rules_epoch(), self.device.process);
        let rules = ReceiveRules::default().in_epoch(0, &process.rules);
        if rules.is_none() && !process.is_careful() {
            self.queue.posts_freely_in.store(epoch, Relaxed);
        }
        rules
    }

    /// The provider has returned `code` for a receive of `count` SGEs, and with it refused the latest
    /// `refused` that were recorded.
    pub fn withdraw(&self, refused: u64, count: i32, code: i32) {
        self.queue.history.withdraw(refused * ONE);
        posts::receive_refused(self.device.process, self.qp, self.queue, count, code);
    }

    /// Posts one receive, and returns what the program's call must.
    ///
    /// # Safety
    /// The program has passed `wr` to that call.
    pub unsafe fn submit(&self, rules: Option<&ActiveRules>, wr: ibv_recv_wr) -> i32 {
        let Self { device, queue, qp, .. } = *self;
        if device.process.settings().chaos.has(Freedom::Grants)
            && posts::check_receive_size(queue, wr.num_sge).is_err()
        {
            self.withdraw(0, wr.num_sge, libc::EINVAL);
            return libc::EINVAL;
        }
        // SAFETY: the caller's promise.
        let (sges, code) =
            (unsafe { sges_of(wr.sg_list, wr.num_sge, queue.history.max_sge) }, Cell::new(0));
        let post = |chosen: &[Sge]| {
            // SAFETY: the caller's promise.
            code.set(unsafe { self.post(wr, sges, chosen) });
            if code.get() == 0 { Ok(()) } else { Err(Error::System(Errno::INVAL)) }
        };
        let subject = qp.map_or(device.subject(), Qp::subject);
        let outcome = match rules {
            Some(rules) => {
                faults::post_receive(rules, qp.map(Qp::transport), subject, (wr.wr_id, sges), post)
            }
            None => post(sges),
        };
        match outcome {
            Err(Error::Injected(errno)) => errno.raw_os_error(),
            _ => code.get(),
        }
    }

    /// Posts `wr`, whose buffers are `sges`, with the `chosen` ones. Those differ if a rule has spoiled it.
    ///
    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn post(&self, wr: ibv_recv_wr, sges: &[Sge], chosen: &[Sge]) -> i32 {
        let (Self { device, queue, qp, .. }, wr_id) = (*self, wr.wr_id);
        let (mut wr, mut bad) =
            (ibv_recv_wr { next: ptr::null_mut(), ..wr }, ptr::null_mut::<ibv_recv_wr>());
        if chosen != sges {
            let is_short = chosen.iter().all(|sge| sge.length == 0);
            let status =
                if is_short { Status::LocalLengthError } else { Status::LocalProtectionError };
            queue.injected.lock().push((wr_id, status));
            (wr.sg_list, wr.num_sge) = (chosen.as_ptr().cast_mut().cast(), chosen.len() as i32);
        }
        queue.history.add_receive(wr_id, chosen);
        device
            .requests
            .iter()
            .for_each(|it| it.receive_posted(queue.id, qp.map(|qp| qp.qpn), wr_id, sges));
        // SAFETY: the caller's promise.
        let code = unsafe {
            call(queue.post, &[self.address, &raw mut wr as usize, &raw mut bad as usize])
        } as i32;
        if code != 0 {
            device.requests.iter().for_each(|requests| requests.receive_withdrawn(queue.id, wr_id));
            self.withdraw(1, wr.num_sge, code);
        } else if device.requests.is_some() {
            let log = &device.process.log;
            strict::posted_receive(log, qp.map(|qp| (qp.qpn, qp.setup.requested)), wr_id, sges);
            if let Some((qp, cq)) = qp.and_then(|qp| Some((qp, qp.setup.receive_cq.as_ref()?))) {
                cq.audit(|audit| audit.receive_posted(log, qp.qpn));
            }
        }
        code
    }
}
