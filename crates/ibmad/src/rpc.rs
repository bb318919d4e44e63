//! One request and its answer: retries, stale answers and redirection.

use crate::field::Field;
use crate::field::headers::CLASS_PORT_INFO;
use crate::packet::{self, MAD_BYTES, Mad, Rmpp, Rpc};
use crate::{Address, Error, PortId, Result, class};

/// libibumad reports a timeout itself. This covers a machine too busy for it to do so on time.
pub const GRACE_MS: i32 = 5000;
const MAX_REDIRECTIONS: usize = 8;
const REDIRECT: u32 = 2;

/// An open port of libibumad, and the settings that go with it.
pub trait Transport {
    /// Sends through the agent of `class`. With a timeout, an answer or a [`Received::Lost`] follows.
    fn send(&self, class: u8, to: &Address, mad: &Mad, timeout_ms: i32, retries: i32) -> Result;
    /// Of a longer message, gives the first MAD's worth.
    fn receive(&self, mad: &mut Mad, timeout_ms: i32) -> Result<Received>;
    /// The timeout of a call that asks for `wanted`, where zero asks for the default.
    fn timeout_ms(&self, wanted: i32) -> i32;
    /// How many times a request is sent in all.
    fn tries(&self) -> i32;
    fn m_key(&self) -> u64;
    fn new_tid(&self) -> u64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    Mad,
    /// A request of ours, returned unanswered.
    Lost,
}

/// Sends a request, following redirections, which change `to`. Records the answer's status in `rpc`.
pub fn call(
    port: &impl Transport,
    rpc: &mut Rpc,
    to: &mut PortId,
    data: Option<&[u8]>,
) -> Result<Mad> {
    for _ in 0..MAX_REDIRECTIONS {
        let answer = exchange(port, rpc, to, None, data)?;
        let status = packet::SMP_STATUS.get(&answer);
        if status != REDIRECT || !redirect(to, &answer) {
            rpc.status = status;
            return if status == 0 { Ok(answer) } else { Err(Error::Status(status)) };
        }
    }
    Err(Error::Status(REDIRECT))
}

/// As [`call`], for the classes that may use RMPP. `rmpp` becomes the answer's header.
pub fn call_rmpp(
    port: &impl Transport,
    rpc: &mut Rpc,
    to: &PortId,
    rmpp: Option<&mut Rmpp>,
    data: Option<&[u8]>,
) -> Result<Mad> {
    let answer = exchange(port, rpc, to, rmpp.as_deref(), data)?;
    match packet::STATUS.get(&answer) {
        0 => {}
        status => return Err(Error::Status(status)),
    }
    if let Some(rmpp) = rmpp {
        *rmpp = Rmpp::decode(&answer)?;
    }
    rpc.record_size = packet::RECORD_SIZE.get(&answer);
    Ok(answer)
}

/// Sends a MAD and does not wait.
pub fn send(
    port: &impl Transport,
    rpc: &mut Rpc,
    to: &PortId,
    rmpp: Option<&Rmpp>,
    data: Option<&[u8]>,
) -> Result {
    if rpc.tid == 0 {
        rpc.tid = port.new_tid();
    }
    let mut mad = [0; MAD_BYTES];
    rpc.build(&mut mad, to, rmpp, data)?;
    port.send(rpc.class(), &to.address(rpc.class()), &mad, port.timeout_ms(rpc.timeout_ms), 0)
}

/// Turns a request, whose attribute the caller has filled in, into its response, and sends that.
pub fn respond(port: &impl Transport, mad: &mut Mad, to: &mut PortId, status: u32) -> Result {
    let rpc = Rpc::response_to(mad, status);
    if class::is_subnet(rpc.class()) {
        to.qp = 0;
    } else if to.qp <= 1 {
        to.default_to_gsi();
    }
    rpc.build(mad, to, None, None)?;
    port.send(rpc.class(), &to.address(rpc.class()), mad, 0, 0)
}

fn exchange(
    port: &impl Transport,
    rpc: &mut Rpc,
    to: &PortId,
    rmpp: Option<&Rmpp>,
    data: Option<&[u8]>,
) -> Result<Mad> {
    rpc.data()?;
    let (tries, timeout_ms) = (port.tries(), port.timeout_ms(rpc.timeout_ms));
    let patience = if timeout_ms < 0 { timeout_ms } else { timeout_ms.saturating_add(GRACE_MS) };
    let mut answer = [0; MAD_BYTES];
    for _ in 0..tries {
        send(port, rpc, to, rmpp, data)?;
        loop {
            match port.receive(&mut answer, patience)? {
                _ if packet::tid(&answer) != rpc.tid as u32 => {}
                Received::Mad => return Ok(answer),
                Received::Lost => break,
            }
        }
    }
    Err(Error::Timeout { tries, timeout_ms })
}

/// Takes the new destination from a ClassPortInfo, unless that gives only a GID.
fn redirect(to: &mut PortId, answer: &Mad) -> bool {
    const LID: Field = CLASS_PORT_INFO.field("RedirectLID");
    const QP: Field = CLASS_PORT_INFO.field("RedirectQP");
    const QKEY: Field = CLASS_PORT_INFO.field("RedirectQKey");
    const SL: Field = CLASS_PORT_INFO.field("RedirectSL");
    let info = &answer[64..];
    let has_lid = LID.get(info) != 0;
    if has_lid {
        (to.lid, to.sl) = (LID.get(info) as i32, SL.get(info) as u8);
        (to.qp, to.qkey) = (QP.get(info), QKEY.get(info));
    }
    has_lid
}
