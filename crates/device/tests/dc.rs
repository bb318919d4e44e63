//! The corners of DC, on the adapter's own interface.

use std::time::{Duration, Instant};

use softverbs_device::{
    Ah, Buffer, Context, Cq, Datagram, Device, Error, Payload, Pd, Qp, QpInit, SendRequest, Srq,
};
use softverbs_os::settings::{FabricName, Settings};
use softverbs_proto::address::{AddressVector, Mtu};
use softverbs_proto::qp::{AttrMask as M, QpAttr, QpCap, QpState, Transport};
use softverbs_proto::region::Access;
use softverbs_proto::work::{Completion, Opcode, Status};

type Result<T = ()> = std::result::Result<T, Error>;

const PATIENCE: Duration = Duration::from_secs(60);
const KEY: u64 = 0x1122_3344_5566_7788;
/// More than a link holds, so that the messages of two initiators take turns on it.
const LONG: u32 = 3 << 20;

struct Rig {
    pd: Pd,
    sends: Cq,
    receives: Cq,
    srq: Srq,
    attr: QpAttr,
    address: Ah,
    source: Buffer,
    sink: Buffer,
    _context: Context,
}

impl Rig {
    fn new(chaos: &str) -> Result<Self> {
        let mut settings = Settings {
            dir: Settings::dir_from_env(),
            fabric: FabricName::unique(),
            quiet: true,
            hardware: "mlx5".parse().unwrap(),
            ..Settings::default()
        };
        settings.chaos = chaos.parse().unwrap_or(settings.chaos);
        let context = Device::find(&settings)?[0].open()?;
        let (pd, dlid) = (Pd::new(&context)?, context.query_port(1)?.lid);
        let address = AddressVector { dlid, port_num: 1, ..Default::default() };
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let buffer = || Buffer::new(&pd, 2 * LONG as usize, rights | Access::LOCAL_WRITE);
        let (source, sink) = (buffer()?, buffer()?);
        source.write(0, &(0..2 * LONG).map(|at| (at % 251) as u8).collect::<Vec<_>>());
        let attr = QpAttr {
            address,
            access: rights,
            port_num: 1,
            path_mtu: Mtu::B1024,
            min_rnr_timer: 1,
            timeout: 10,
            rnr_retry: 7,
            max_rd_atomic: 16,
            ..Default::default()
        };
        Ok(Self {
            sends: Cq::new(&context, 256, None, 0)?,
            receives: Cq::new(&context, 256, None, 0)?,
            srq: Srq::new(&pd, 128, 1)?,
            address: Ah::new(&pd, &address)?,
            attr,
            source,
            sink,
            pd,
            _context: context,
        })
    }

    fn qp(&self, transport: Transport, masks: &[M]) -> Result<Qp> {
        let cap = QpCap { max_send_wr: 128, max_send_sge: 1, ..Default::default() };
        let (send_cq, recv_cq, srq) = (&self.sends, &self.receives, Some(&self.srq));
        let init = QpInit { transport, send_cq, recv_cq, srq, cap, signal_all: true };
        let qp = Qp::new(&self.pd, &init)?;
        for (&mask, state) in masks.iter().zip([QpState::Init, QpState::Rtr, QpState::Rts]) {
            qp.modify(&QpAttr { state, ..self.attr }, mask | M::STATE)?;
        }
        Ok(qp)
    }

    fn initiator(&self) -> Result<Qp> {
        let rts = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC | M::SQ_PSN;
        self.qp(Transport::Dci, &[M::PKEY_INDEX | M::PORT, M::PATH_MTU, rts])
    }

    fn target(&self, key: u64) -> Result<Qp> {
        let init = M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS;
        let qp = self.qp(Transport::Dct, &[init, M::MIN_RNR_TIMER | M::AV | M::PATH_MTU])?;
        qp.set_dc_key(key).map(|()| qp)
    }

    /// Between `source` at `offset`, and for RDMA the start of `sink`.
    fn post(&self, from: &Qp, to: (&Qp, u64), opcode: Opcode, (offset, len): (u32, u32)) -> Result {
        let sges = [self.source.sge(offset as usize, len)];
        from.post_send(&SendRequest {
            wr_id: offset.into(),
            datagram: Some(Datagram { ah: &self.address, qpn: to.0.number(), qkey: 0 }),
            dc_key: to.1,
            remote_addr: self.sink.address(),
            rkey: self.sink.key(),
            compare_add: 5,
            ..SendRequest::new(opcode, Payload::Registered(&sges))
        })
    }

    fn receive(&self, offset: u32, len: u32) -> Result {
        self.srq.post_recv(offset.into(), &[self.sink.sge(offset as usize, len)])
    }
}

#[track_caller]
fn next(cq: &Cq) -> Completion {
    let (start, mut found) = (Instant::now(), None);
    while found.is_none() {
        assert!(start.elapsed() < PATIENCE, "no completion came");
        cq.poll(1, |completion| found = Some(*completion)).unwrap();
    }
    found.unwrap()
}

fn bytes(buffer: &Buffer, offset: u64, len: u32) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    buffer.read(offset as usize, &mut bytes);
    bytes
}

#[test]
fn long_messages_of_two_initiators_fill_a_receive_each() -> Result {
    for chaos in ["", "all"] {
        let rig = Rig::new(chaos)?;
        let (target, initiators) = (rig.target(KEY)?, [rig.initiator()?, rig.initiator()?]);
        for (initiator, offset) in initiators.iter().zip([0, LONG]) {
            rig.receive(offset, LONG)?;
            rig.post(initiator, (&target, KEY), Opcode::Send, (offset, LONG))?;
        }
        for _ in 0..2 {
            let Completion { status, wr_id, qpn, src_qpn, byte_len, .. } = next(&rig.receives);
            assert_eq!((status, qpn, byte_len), (Status::Success, target.number(), LONG));
            let offset = if src_qpn == initiators[0].number() { 0 } else { LONG };
            assert!(bytes(&rig.sink, wr_id, LONG) == bytes(&rig.source, offset.into(), LONG));
        }
    }
    Ok(())
}

#[test]
fn order_holds_across_targets_and_rnr_naks() -> Result {
    for chaos in ["", "all"] {
        let rig = Rig::new(chaos)?;
        let (targets, initiator) = ([rig.target(0)?, rig.target(1)?], rig.initiator()?);
        let target_of =
            |number: u32| (&targets[number as usize / 5 % 2], u64::from(number / 5 % 2));
        (0..100).try_for_each(|at| rig.post(&initiator, target_of(at), Opcode::Send, (at, 1)))?;
        for number in 0..100 {
            rig.receive(0, 1)?;
            assert_eq!(next(&rig.receives).qpn, target_of(number).0.number());
            assert_eq!(bytes(&rig.sink, 0, 1), [number as u8]);
            assert_eq!(next(&rig.sends).wr_id, number.into());
        }
    }
    Ok(())
}

#[test]
fn an_initiators_mistake_breaks_only_the_initiator() -> Result {
    let rig = Rig::new("")?;
    let target = rig.target(KEY)?;
    rig.receive(0, 7)?;
    for (key, opcode, len, status) in [
        (KEY ^ 1 << 63, Opcode::Write, 8, Status::RemoteAccessError),
        (KEY, Opcode::Send, 8, Status::RemoteInvalidRequest),
    ] {
        let initiator = rig.initiator()?;
        rig.post(&initiator, (&target, key), opcode, (1, len))?;
        rig.post(&initiator, (&target, KEY), Opcode::Write, (1, 8))?;
        assert_eq!([next(&rig.sends).status, next(&rig.sends).status], [status, Status::Flushed]);
        assert_eq!(initiator.query()?.state, QpState::Error);
    }
    assert_eq!(next(&rig.receives).status, Status::LocalLengthError);
    assert_eq!((bytes(&rig.sink, 0, 8), target.query()?.state), (vec![0; 8], QpState::Rtr));

    let initiator = rig.initiator()?;
    rig.post(&initiator, (&target, KEY), Opcode::FetchAdd, (0, 8))?;
    rig.post(&initiator, (&target, KEY), Opcode::Read, (8, 8))?;
    assert_eq!([next(&rig.sends).status, next(&rig.sends).status], [Status::Success; 2]);
    assert_eq!(bytes(&rig.source, 0, 16), [0, 5].map(u64::to_ne_bytes).concat());
    rig.post(&initiator, (&initiator, KEY), Opcode::Write, (0, 8))?;
    assert_eq!(next(&rig.sends).status, Status::RetryExceeded);
    Ok(())
}

#[test]
fn a_message_that_ends_halfway_aborts_its_receive() -> Result {
    let rig = Rig::new("")?;
    let (target, initiator) = (rig.target(KEY)?, rig.initiator()?);
    let len = 64 << 20;
    // The source is deregistered while the message is on its way, unless this thread is too late.
    for _ in 0..20 {
        let buffer = || Buffer::new(&rig.pd, len as usize, Access::LOCAL_WRITE);
        let (source, sink, start) = (buffer()?, buffer()?, Instant::now());
        source.write(0, &[1]);
        rig.srq.post_recv(7, &[sink.sge(0, len)])?;
        initiator.post_send(&SendRequest {
            datagram: Some(Datagram { ah: &rig.address, qpn: target.number(), qkey: 0 }),
            dc_key: KEY,
            ..SendRequest::new(Opcode::Send, Payload::Registered(&[source.sge(0, len)]))
        })?;
        while bytes(&sink, 0, 1) != [1] {
            assert!(start.elapsed() < PATIENCE, "nothing arrived");
            std::thread::yield_now();
        }
        drop(source);
        let (sent, received) = (next(&rig.sends).status, next(&rig.receives));
        if sent != Status::Success {
            assert_eq!(sent, Status::LocalProtectionError);
            assert_eq!((received.wr_id, received.status), (7, Status::RemoteAborted));
            assert_eq!(target.query()?.state, QpState::Rtr);
            return Ok(());
        }
    }
    panic!("every message had arrived before its source was deregistered");
}
