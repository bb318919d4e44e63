//! The queues and memory of one end of a stream, which exist before its peer is known.

use softverbs_cm::ConnParam;
use softverbs_device::Buffer;
use softverbs_proto::qp::Transport;
use softverbs_proto::region::Access;

use super::outbox::Outbox;
use crate::base::Base;
use crate::protocol::{Control, Hello, Terms};
use crate::queues::Queues;
use crate::{Number, Result};

pub struct Endpoint {
    /// Dropped before the memory.
    pub queues: Queues,
    pub outbox: Outbox,
    pub ring: Buffer,
    /// A control message's worth for each receive.
    slots: Buffer,
    pub hello: Hello,
}

impl Endpoint {
    pub fn new(base: &Base) -> Result<Box<Self>> {
        let options = &base.options;
        let queues = Queues::new(base, base.id()?, Transport::Rc)?;
        let terms = Terms {
            ring_len: options.number(Number::ReceiveBuffer),
            receives: options.number(Number::ReceiveQueue),
        };
        let (receives, writable) = (terms.receives as usize, Access::LOCAL_WRITE);
        let ring =
            Buffer::new(&queues.pd, terms.ring_len as usize, writable | Access::REMOTE_WRITE)?;
        let slots = Buffer::new(&queues.pd, receives * Control::LEN, writable)?;
        let mappings = options.number(Number::Mappings) as u16;
        let hello = Hello { terms, ring_address: ring.address(), ring_key: ring.key(), mappings };
        let endpoint = Self { outbox: Outbox::new(&queues, options)?, queues, ring, slots, hello };
        (0..receives).try_for_each(|slot| endpoint.post_receive(slot))?;
        Ok(Box::new(endpoint))
    }

    pub fn parameters(&self) -> ConnParam {
        let qpn = self.queues.qp.number();
        ConnParam { qpn, retry_count: 7, rnr_retry_count: 7, ..ConnParam::default() }
    }

    pub fn post_receive(&self, slot: usize) -> Result {
        self.queues.post_receive(slot, self.slots.sge(slot * Control::LEN, Control::LEN as u32))
    }

    /// The message of `len` bytes that a receive has taken.
    pub fn control(&self, slot: usize, len: usize) -> Option<Control> {
        let mut bytes = [0; Control::LEN];
        self.slots.read(slot * Control::LEN, &mut bytes);
        Control::parse(bytes.get(..len)?)
    }
}
