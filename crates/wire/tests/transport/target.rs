//! A responder's host in plain memory: one region, and receives of one size.

use softverbs_proto::ids::{Key, PdId, Pkey, Psn};
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::region::{Access, Region};
use softverbs_proto::responder::{self, Damage, Place, Refusal, Request, Resources, admit};
use softverbs_proto::work::Opcode;
use softverbs_wire::packet::Headers;
use softverbs_wire::transport::ResponderHost;

pub const KEY: u32 = 0x1234;
/// The address of the region's first byte.
pub const BASE: u64 = 0x1000;
pub const REGION_LEN: usize = 1 << 16;
pub const RIGHTS: Access = Access::REMOTE.union(Access::LOCAL_WRITE).union(Access::FLUSH_GLOBAL);

pub struct Target {
    pub transport: Transport,
    pub attr: QpAttr,
    pub memory: Vec<u8>,
    /// How many receives are posted.
    pub receives: u32,
    filling: Vec<u8>,
    /// The bytes and the immediate of each completed receive.
    pub received: Vec<(Vec<u8>, u32)>,
    pub sent: Vec<(Headers, Vec<u8>)>,
}

impl Target {
    pub fn new(transport: Transport, attr: QpAttr, receives: u32) -> Self {
        let (memory, filling) = (vec![0; REGION_LEN], vec![0; REGION_LEN]);
        Self { transport, attr, memory, receives, filling, received: Vec::new(), sent: Vec::new() }
    }

    fn admit(&mut self, request: &Request) -> Result<Place, Refusal> {
        let qp = self.responder(request.psn);
        admit(request, &qp, self)
    }

    fn responder(&self, expected_psn: Psn) -> responder::Responder {
        responder::Responder {
            transport: self.transport,
            state: self.attr.state,
            adapter: 0,
            pkey: Pkey::DEFAULT,
            pd: PdId(0),
            access: RIGHTS,
            max_dest_rd_atomic: 16,
            mtu: self.attr.path_mtu,
            qkey: 0,
            peer: self.attr.dest_qpn,
            expected_psn,
        }
    }
}

impl Resources for Target {
    fn region(&self, key: Key) -> Option<Region> {
        Region::new(PdId(0), 0, REGION_LEN as u64, BASE, RIGHTS).ok().filter(|_| key.0 == KEY)
    }

    fn receive(&mut self) -> Option<u64> {
        (self.receives > 0).then_some(REGION_LEN as u64)
    }
}

impl ResponderHost for Target {
    fn execute(&mut self, request: &Request, payload: &mut [u8]) -> Result<(), Refusal> {
        let place = self.admit(request).inspect_err(|&refusal| self.refuse(request, refusal))?;
        let len = request.len as usize;
        let bytes = match place {
            Place::Memory(at) => &mut self.memory[at as usize..][..len],
            Place::Receive(at) => &mut self.filling[at as usize..][..len],
            _ => &mut [],
        };
        let word = |bytes: &[u8]| u64::from_ne_bytes(*bytes.first_chunk().unwrap());
        match request.opcode {
            Opcode::Read => payload.copy_from_slice(bytes),
            Opcode::CompareSwap | Opcode::FetchAdd => {
                let (old, first) = (word(bytes), word(payload));
                let new = match request.opcode {
                    Opcode::FetchAdd => old.wrapping_add(first),
                    _ if old == first => word(&payload[8..]),
                    _ => old,
                };
                bytes.copy_from_slice(&new.to_ne_bytes());
                payload[..8].copy_from_slice(&old.to_ne_bytes());
            }
            _ => bytes.copy_from_slice(&payload[..len]),
        }
        if request.opcode.consumes_receive() && request.is_last() {
            let len = if request.opcode.is_send() { request.total as usize } else { 0 };
            self.received.push((self.filling[..len].to_vec(), request.imm));
            self.receives -= 1;
        }
        Ok(())
    }

    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal> {
        let mut payload = vec![0; request.len as usize];
        self.execute(request, &mut payload).map(|()| self.sent.push((*headers, payload)))
    }

    fn allows(&mut self, request: &Request) -> bool {
        self.admit(request).is_ok()
    }

    fn refuse(&mut self, request: &Request, refusal: Refusal) {
        if refusal.damage(request) != Damage::None {
            self.attr.state = QpState::Error;
        }
    }

    fn send(&mut self, headers: &Headers) {
        self.sent.push((*headers, Vec::new()));
    }
}
