//! Making, moving and destroying ids.

use std::cell::{Cell, OnceCell};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use softverbs_cm::{self as cm, ConnParam, Ece, PortSpace};
use softverbs_observe::calls::{CallScope, Scoped};
use softverbs_os::sync::Lock;
use softverbs_proto::qp::Transport;

use super::addrinfo::Lookup;
use super::channel::{Channel, Event, create_channel, rdma_destroy_event_channel};
use super::{adapters, address};
use crate::arguments::{Out, store};
use crate::errno::{Call, INVALID, Result};
use crate::object::Object;
use crate::sys::cm::*;
use crate::sys::{ibv_qp_init_attr, ibv_sa_path_rec};
use crate::verbs::context::Context;
use crate::verbs::qp::Qp;

pub type Id = Object<rdma_cm_id, Hidden>;

/// As with librdmacm, the program orders its calls on one id with the events that they lead to.
pub struct Hidden {
    pub(super) manager: Arc<cm::Id>,
    /// It has a channel of its own, and its calls wait for their events.
    pub(super) is_synchronous: Cell<bool>,
    /// It has reported `ConnectError`, so the end of its connection is not reported as well.
    pub(super) has_failed_to_connect: Cell<bool>,
    /// What the peer's request or response said.
    pub(super) offer: Cell<ConnParam>,
    pub(super) local_ece: Cell<Ece>,
    /// For the QP of each request that `rdma_get_request` takes from this listener.
    pub(super) request_qp: Cell<Option<ibv_qp_init_attr>>,
    /// `ai_connect`, which goes before the program's private data.
    pub(super) preamble: OnceCell<Box<[u8]>>,
    pub(super) lookup: Arc<Lock<Lookup>>,
    path: Cell<ibv_sa_path_rec>,
}

impl Id {
    /// With no channel, it is synchronous. `like` gives the context, port space and QP type.
    pub(super) fn new(channel: Option<&Channel>, like: &rdma_cm_id) -> Result<*mut Self> {
        let space = PortSpace::from_raw(like.ps.into()).ok_or(INVALID)?;
        let transport = match Transport::from_qp_type(like.qp_type) {
            Some(transport) if space == PortSpace::Ib => transport,
            None if space == PortSpace::Ib && like.qp_type != 0 => return Err(INVALID),
            _ => space.transport(),
        };
        let (id, is_synchronous) = with_channel(channel, |channel| {
            let manager = cm::Id::with_transport(channel, space, transport)?;
            Ok(Self::adopt(manager, channel, &rdma_cm_id { qp_type: transport as u32, ..*like }))
        })?;
        // SAFETY: it was just made.
        unsafe { &*id }.is_synchronous.set(is_synchronous);
        Ok(id)
    }

    pub(super) fn adopt(manager: cm::Id, channel: &Channel, like: &rdma_cm_id) -> *mut Self {
        let rdma_cm_id { context, ps, qp_type, .. } = *like;
        let c = rdma_cm_id { channel: channel.as_c(), context, ps, qp_type, ..Default::default() };
        let hidden = Hidden {
            manager: Arc::new(manager),
            is_synchronous: Cell::new(false),
            has_failed_to_connect: Cell::new(false),
            offer: Cell::default(),
            local_ece: Cell::default(),
            request_qp: Cell::new(None),
            preamble: OnceCell::new(),
            lookup: Arc::default(),
            path: Cell::default(),
        };
        Self::create_with_token(c, hidden, |id, token| id.manager.set_token(token))
    }

    /// Changes the public structure. `change` must not reach it in any other way.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut rdma_cm_id) -> T) -> T {
        // SAFETY: the program leaves the fields alone during a call that changes them.
        change(unsafe { &mut *self.as_c() })
    }

    pub(super) fn is_datagram(&self) -> bool {
        self.public().qp_type == Transport::Ud as u32
    }

    /// Shows the program what is known of the addresses, the adapter and the route.
    pub(super) fn publish(&self) -> Result {
        let addresses = self.manager.addresses();
        let newly_bound = addresses.adapter.filter(|_| self.public().verbs.is_null());
        let opened = newly_bound.map(adapters::open).transpose()?;
        self.update(|c| {
            let addr = &mut c.route.addr;
            addr.src_storage = address::encode(addresses.local).0;
            let mut peer = address::encode(addresses.peer).0;
            if addresses.peer.is_none() {
                peer.ss_family = address::encode(addresses.local).0.ss_family;
            }
            addr.dst_storage = peer;
            if let Some(((verbs, pd), adapter)) = opened.zip(newly_bound) {
                (c.verbs, c.port_num, addr.addr.pkey) =
                    (verbs, adapter.port_num(), adapter.default_pkey().0.to_be());
                c.pd = if c.pd.is_null() { pd } else { c.pd };
            }
            addr.addr.sgid.raw = addresses.local_gid().unwrap_or_default().0;
            if let Some(route) = addresses.route {
                addr.addr.dgid.raw = route.path.remote_gid.0;
                if addresses.is_routed {
                    self.path.set(address::path_record(&route));
                    (c.route.path_rec, c.route.num_paths) = (self.path.as_ptr(), 1);
                }
            }
        });
        Ok(())
    }

    pub(super) fn migrate(&self, channel: Option<&Channel>) -> Result {
        let (old, was_synchronous) = (self.public().channel, self.is_synchronous.get());
        if was_synchronous && channel.is_none() {
            return Err(INVALID);
        }
        self.keep_event(ptr::null_mut());
        with_channel(channel, |new| {
            // Set first, since another thread may read the id's events the moment they move.
            let set = |channel, is_synchronous| {
                self.is_synchronous.set(is_synchronous);
                self.update(|c| c.channel = channel);
            };
            set(new.as_c(), channel.is_none());
            Ok(self.manager.migrate(new).inspect_err(|_| set(old, was_synchronous))?)
        })?;
        if was_synchronous {
            // SAFETY: it was the id's own.
            unsafe { rdma_destroy_event_channel(old.cast()) };
        }
        Ok(())
    }

    /// Gives up all that the id holds, ahead of its being freed.
    fn release(&self) {
        self.keep_event(ptr::null_mut());
        self.manager.retire();
        if self.is_synchronous.get() {
            // SAFETY: it is the id's own.
            unsafe { rdma_destroy_event_channel(self.public().channel.cast()) };
        }
    }

    /// # Safety
    /// `id` is valid, and is not used again.
    pub(super) unsafe fn discard(id: *mut Self) {
        // SAFETY: the caller's promise. Events lead other threads to it until it is released.
        unsafe {
            (*id).release();
            Self::free(id);
        }
    }

    /// Puts `event` in the id's `event` field, and frees the one that was there.
    pub(super) fn keep_event(&self, event: *mut Event) {
        let old = self.update(|c| std::mem::replace(&mut c.event, event.cast()));
        if !old.is_null() {
            // SAFETY: the field holds only events that `take_event` made, and which nobody else frees.
            unsafe { Event::free(old.cast()) };
        }
    }

    pub(super) fn qp(&self) -> Option<&Qp> {
        // SAFETY: the field is null, or names a QP that the program has not destroyed.
        unsafe { Qp::from_c(self.public().qp) }
    }
}

/// A connection can still be ended after its adapter has failed.
impl Scoped for Id {
    fn scope(&self) -> CallScope {
        // SAFETY: the library's contexts stay open.
        let context = unsafe { Context::from_c(self.public().verbs) };
        let scope = context.map(|context| context.adapter().scope()).unwrap_or_default();
        CallScope { misuse: self.misuse(), ..scope }
    }
}

/// Runs `call` with the channel. If there is none it makes one, which it keeps unless the call fails,
/// and says so.
fn with_channel<T>(
    channel: Option<&Channel>,
    call: impl FnOnce(&Channel) -> Result<T>,
) -> Result<(T, bool)> {
    if let Some(channel) = channel {
        return Ok((call(channel)?, false));
    }
    let own = create_channel()?;
    // SAFETY: it was just made, and a failed call keeps no pointer to it.
    unsafe { Ok((call(&*own).inspect_err(|_| rdma_destroy_event_channel(own))?, true)) }
}

pub extern "C" fn rdma_create_id(
    channel: Option<&Channel>,
    id: Out<*mut Id>,
    context: *mut c_void,
    ps: u32,
) -> c_int {
    Call("rdma_create_id").or_status(|| {
        let id = id.ok_or(INVALID)?;
        store(Some(id), Id::new(channel, &rdma_cm_id { context, ps, ..Default::default() })?)
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn rdma_destroy_id(id: *mut Id) -> c_int {
    Call("rdma_destroy_id").or_status(|| {
        // SAFETY: the caller's promise.
        unsafe { id.as_ref().ok_or(INVALID)?.check_open().map(|()| Id::discard(id)) }
    })
}

pub extern "C" fn rdma_migrate_id(id: Option<&Id>, channel: Option<&Channel>) -> c_int {
    Call("rdma_migrate_id").on(id).or_status(|| id.ok_or(INVALID)?.migrate(channel))
}
