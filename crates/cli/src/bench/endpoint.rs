//! One end of the benchmark's connection.

use std::time::{Duration, Instant};

use softverbs_device::{Buffer, Context, Cq, Device, Payload, Pd, Qp, QpInit, SendRequest};
use softverbs_os::settings::Settings;
use softverbs_proto::address::{AddressVector, GlobalRoute};
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::limits::PORT;
use softverbs_proto::qp::{AttrMask as M, QpAttr, QpCap, QpState, Transport};
use softverbs_proto::region::Access;
use softverbs_proto::work::{Completion, CompletionOpcode, Opcode, Status};

use super::case::Case;
use super::control::Control;
use super::error::{BenchError, Result};

/// The largest message. The buffer holds two: the one that leaves, then the one that arrives.
pub const CAPACITY: u32 = 1 << 20;
const SOURCE: usize = 0;
const TARGET: usize = CAPACITY as usize;

const SEND_DEPTH: u32 = 64;
const RECEIVE_DEPTH: u32 = 512;
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Endpoint {
    qp: Qp,
    cq: Cq,
    buffer: Buffer,
    _context: Context,
    control: Control,
    remote_address: u64,
    remote_key: Key,
    in_flight: u32,
    /// Messages that have arrived, and that `receive` has not reported yet.
    arrived: u32,
    /// The empty message that ends a run of sends has arrived.
    ended: bool,
}

impl Endpoint {
    pub fn connect(settings: &Settings, mut control: Control) -> Result<Self> {
        let context = Device::list_with(settings)[0].open()?;
        let pd = Pd::new(&context)?;
        let cq = Cq::new(&context, SEND_DEPTH + RECEIVE_DEPTH, None, 0)?;
        let access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        let buffer = Buffer::new(&pd, 2 * CAPACITY as usize, access)?;
        let cap = QpCap {
            max_send_wr: SEND_DEPTH,
            max_recv_wr: RECEIVE_DEPTH,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let init = QpInit {
            transport: Transport::Rc,
            send_cq: &cq,
            recv_cq: &cq,
            srq: None,
            cap,
            signal_all: true,
        };
        let qp = Qp::new(&pd, &init)?;

        // Both processes are on the same adapter.
        let adapter = context.adapter();
        let grh = adapter.default_gid().map(|entry| GlobalRoute {
            dgid: entry.gid,
            sgid_index: entry.index as u8,
            ..GlobalRoute::default()
        });
        let attr = QpAttr {
            access,
            port_num: PORT,
            address: AddressVector {
                grh,
                dlid: adapter.lid(),
                port_num: PORT,
                ..Default::default()
            },
            path_mtu: adapter.profile.port.max_mtu,
            dest_qpn: Qpn::new(control.exchange(qp.number().get().into())? as u32),
            max_rd_atomic: adapter.profile.fetches(16),
            max_dest_rd_atomic: adapter.profile.fetches(16),
            min_rnr_timer: 1,
            timeout: 18,
            retry_cnt: 7,
            rnr_retry: 7,
            ..QpAttr::default()
        };
        let responder = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
        let requester = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
        for (state, mask) in [
            (QpState::Init, M::ACCESS_FLAGS | M::PKEY_INDEX | M::PORT),
            (QpState::Rtr, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | responder),
            (QpState::Rts, M::SQ_PSN | requester),
        ] {
            qp.modify(&QpAttr { state, ..attr }, mask | M::STATE)?;
        }
        let end = Self {
            remote_address: control.exchange(buffer.address())?,
            remote_key: Key(control.exchange(buffer.key().0.into())? as u32),
            qp,
            cq,
            buffer,
            _context: context,
            control,
            in_flight: 0,
            arrived: 0,
            ended: false,
        };
        (0..RECEIVE_DEPTH).try_for_each(|_| end.post_receive())?;
        Ok(end)
    }

    /// Runs `work` in step with the other process, on data that neither has had before. If this
    /// end `gets_data`, it must then hold every byte of the other's.
    pub fn checked<T>(
        &mut self,
        case: Case,
        gets_data: bool,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let seed = softverbs_os::random();
        self.buffer.write(SOURCE, &pattern(seed, case.size));
        let expected = pattern(self.control.exchange(seed)?, case.size);
        let outcome = work(self)?;
        self.drain()?;
        self.control.exchange(0)?;
        let mut found = vec![0; expected.len()];
        self.buffer.read(TARGET, &mut found);
        if gets_data && found != expected { Err(BenchError::Corrupt) } else { Ok(outcome) }
    }

    /// Posts one request, once there is room for it.
    pub fn post(&mut self, case: Case) -> Result {
        self.poll_until(|end| end.in_flight < SEND_DEPTH)?;
        let (local, remote) =
            if case.opcode == Opcode::Read { (TARGET, SOURCE) } else { (SOURCE, TARGET) };
        let sges = [self.buffer.sge(local, case.size)];
        self.qp.post_send(&SendRequest {
            remote_addr: self.remote_address + remote as u64,
            rkey: self.remote_key,
            ..SendRequest::new(case.opcode, Payload::Registered(&sges))
        })?;
        self.in_flight += 1;
        Ok(())
    }

    /// Waits for a message. False if the other end has finished instead.
    pub fn receive(&mut self) -> Result<bool> {
        self.poll_until(|end| end.arrived > 0 || end.ended)?;
        match self.arrived.checked_sub(1) {
            Some(left) => self.arrived = left,
            None => return Ok(!std::mem::take(&mut self.ended)),
        }
        Ok(true)
    }

    /// Waits until every request has completed.
    pub fn drain(&mut self) -> Result {
        self.poll_until(|end| end.in_flight == 0)
    }

    /// Ends a run of requests, and waits for it.
    pub fn finish(&mut self, case: Case) -> Result {
        if case.opcode == Opcode::Send {
            self.post(Case { size: 0, ..case })?;
        }
        self.drain()
    }

    fn post_receive(&self) -> Result {
        Ok(self.qp.post_recv(0, &[self.buffer.sge(TARGET, CAPACITY)])?)
    }

    fn poll_until(&mut self, done: impl Fn(&Self) -> bool) -> Result {
        // The clock is read rarely, to keep it out of the figures.
        const POLLS_PER_CHECK: u32 = 1024;
        let (mut polls, mut since) = (0, None);
        while !done(self) {
            self.poll()?;
            polls += 1;
            if polls == POLLS_PER_CHECK {
                polls = 0;
                if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    return Err(BenchError::Stalled(PATIENCE));
                }
            }
        }
        Ok(())
    }

    fn poll(&mut self) -> Result {
        let (mut failure, mut received) = (None, 0);
        self.cq.poll(SEND_DEPTH as usize, |completion| match *completion {
            Completion {
                status: Status::Success,
                opcode: CompletionOpcode::Receive,
                byte_len,
                ..
            } => {
                received += 1;
                self.arrived += u32::from(byte_len > 0);
                self.ended |= byte_len == 0;
            }
            Completion { status: Status::Success, .. } => self.in_flight -= 1,
            Completion { status, .. } => failure = failure.or(Some(status)),
        })?;
        failure.map_or(Ok(()), |status| Err(BenchError::Failed(status)))?;
        (0..received).try_for_each(|_| self.post_receive())
    }
}

/// Bytes that depend on the seed and on their position.
fn pattern(seed: u64, size: u32) -> Vec<u8> {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let words = (0..).map(|index| seed.wrapping_add(index).wrapping_mul(ODD));
    words.flat_map(u64::to_ne_bytes).take(size as usize).collect()
}
