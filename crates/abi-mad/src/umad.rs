//! `struct ibmad_port`: an open port of libibumad, with an agent for each class.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::sync::{LazyLock, Mutex};

use softverbs_ibmad::format::hex_dump;
use softverbs_ibmad::packet::{MAD_BYTES, Mad, class};
use softverbs_ibmad::rpc::Received;
use softverbs_ibmad::{Address, Error, Result, Transport};
use softverbs_sys::ib_mad_addr;

use crate::c;

pub type MethodMask = [c_long; 2];
pub type AdapterName = [c_char; 20];

/// A MAD, and the longest header that libibumad puts before it.
pub const BUFFER_BYTES: usize = 64 + MAD_BYTES;

/// What ports without settings of their own go by.
pub static DEFAULT_TIMEOUT_MS: AtomicI32 = AtomicI32::new(1000);
pub static DEFAULT_TRIES: AtomicI32 = AtomicI32::new(3);
/// The address and length of a buffer that wants a copy of the next MAD sent.
pub static SAVE_TO: Mutex<Option<(usize, usize)>> = Mutex::new(None);

/// `umad_port_t`.
#[derive(Default)]
#[repr(C)]
struct PortAttributes {
    adapter: AdapterName,
    number: c_int,
    rest: [u64; 11],
}

unsafe extern "C" {
    safe fn umad_init() -> c_int;
    safe fn umad_close_port(port: c_int) -> c_int;
    fn umad_open_port(adapter: *const c_char, number: c_int) -> c_int;
    fn umad_get_port(adapter: *const c_char, number: c_int, port: &mut PortAttributes) -> c_int;
    fn umad_release_port(port: &mut PortAttributes) -> c_int;
    safe fn umad_register(
        port: c_int,
        class: c_int,
        version: c_int,
        rmpp: u8,
        methods: Option<&mut MethodMask>,
    ) -> c_int;
    safe fn umad_register_oui(
        port: c_int,
        class: c_int,
        rmpp: u8,
        oui: &mut [u8; 3],
        methods: Option<&mut MethodMask>,
    ) -> c_int;
    fn umad_get_mad(umad: *mut c_void) -> *mut Mad;
    fn umad_get_mad_addr(umad: *mut c_void) -> *mut ib_mad_addr;
    fn umad_status(umad: *mut c_void) -> c_int;
    fn umad_send(
        port: c_int,
        agent: c_int,
        umad: *mut c_void,
        length: c_int,
        timeout_ms: c_int,
        retries: c_int,
    ) -> c_int;
    fn umad_recv(port: c_int, umad: *mut c_void, length: &mut c_int, timeout_ms: c_int) -> c_int;
}

fn check(call: &'static str, result: c_int) -> Result<c_int> {
    if result < 0 { Err(Error::Transport(call, result.saturating_neg())) } else { Ok(result) }
}

/// libibumad's header, and room for a MAD after it.
pub struct Buffer<'a> {
    start: *mut c_void,
    marker: PhantomData<&'a mut [u64]>,
}

impl<'a> Buffer<'a> {
    const WORDS: usize = BUFFER_BYTES / 8;

    /// # Safety
    /// `start` is null, or holds a header and a MAD that nothing else uses during `'a`.
    pub unsafe fn at(start: *mut c_void) -> Result<Self> {
        (!start.is_null()).then_some(Self { start, marker: PhantomData }).ok_or(c::NULL)
    }

    fn within(words: &'a mut [u64]) -> Self {
        debug_assert!(words.len() >= Self::WORDS);
        Self { start: words.as_mut_ptr().cast(), marker: PhantomData }
    }

    pub fn mad(&mut self) -> &mut Mad {
        // SAFETY: the buffer holds a MAD, and is borrowed for as long as the result.
        unsafe { &mut *umad_get_mad(self.start) }
    }

    pub fn set_address(&mut self, to: &Address) {
        let address = ib_mad_addr {
            qpn: to.qp.to_be(),
            qkey: to.qkey.to_be(),
            lid: to.lid.to_be(),
            sl: to.sl,
            grh_present: to.gid.is_some().into(),
            hop_limit: to.gid.map_or(0, |_| u8::MAX),
            gid: to.gid.unwrap_or_default(),
            pkey_index: to.pkey_index,
            ..ib_mad_addr::default()
        };
        // SAFETY: the buffer starts with a header.
        unsafe { umad_get_mad_addr(self.start).write_unaligned(address) };
    }

    /// Where the MAD came from.
    pub fn address(&self) -> Address {
        // SAFETY: the buffer starts with a header.
        let from = unsafe { umad_get_mad_addr(self.start).read_unaligned() };
        Address {
            lid: u16::from_be(from.lid),
            qp: u32::from_be(from.qpn),
            qkey: u32::from_be(from.qkey),
            sl: from.sl,
            pkey_index: from.pkey_index,
            gid: (from.grh_present != 0).then_some(from.gid),
        }
    }

    fn take(&mut self, mad: &mut Mad) -> Received {
        *mad = *self.mad();
        // SAFETY: the buffer starts with a header.
        match unsafe { umad_status(self.start) } {
            0 | libc::ENOMEM => Received::Mad,
            _ => Received::Lost,
        }
    }
}

pub struct Port {
    pub id: c_int,
    agents: [AtomicI32; 256],
    /// Zero for the default.
    pub timeout_ms: AtomicI32,
    /// Zero for the default.
    pub tries: AtomicI32,
    pub m_key: AtomicU64,
}

impl Port {
    /// # Safety
    /// `adapter` is null or a string.
    pub unsafe fn open(
        adapter: *const c_char,
        number: c_int,
        classes: &[c_int],
    ) -> Result<Box<Self>> {
        check("umad_init", umad_init())?;
        let port = Box::new(Self {
            // SAFETY: by the caller's promise.
            id: check("umad_open_port", unsafe { umad_open_port(adapter, number) })?,
            agents: [const { AtomicI32::new(-1) }; 256],
            timeout_ms: 0.into(),
            tries: 0.into(),
            m_key: 0.into(),
        });
        for &class in classes {
            port.register(class, (class == class::ADMINISTRATION.into()).into(), None)?;
        }
        Ok(port)
    }

    /// The adapter and port that a name and a number, either of which may be left out, stand for.
    ///
    /// # Safety
    /// `adapter` is null or a string.
    pub unsafe fn find(adapter: *const c_char, number: c_int) -> Result<(AdapterName, c_int)> {
        check("umad_init", umad_init())?;
        let mut port = PortAttributes::default();
        // SAFETY: by the caller's promise, and since only a port that was filled in is released.
        unsafe {
            check("umad_get_port", umad_get_port(adapter, number, &mut port))?;
            let found = (port.adapter, port.number);
            umad_release_port(&mut port);
            Ok(found)
        }
    }

    pub fn agent(&self, class: u8) -> c_int {
        self.agents[usize::from(class)].load(Relaxed)
    }

    /// Registers a client, or a server for some methods and, if its class has one, an OUI.
    pub fn register(
        &self,
        class: c_int,
        rmpp: u8,
        server: Option<(MethodMask, u32)>,
    ) -> Result<c_int> {
        let known =
            u8::try_from(class).ok().and_then(|class| Some((class, class::version(class)?)));
        let (class, version) = known.ok_or(Error::Invalid("unknown management class"))?;
        let agent = match server {
            None => umad_register(self.id, class.into(), version.into(), rmpp, None),
            Some(_) if self.agent(class) >= 0 => {
                return Err(Error::Invalid("the class is already registered"));
            }
            Some((mut methods, oui)) if class::VENDOR_2.contains(&class) => {
                let [_, mut oui @ ..] = oui.to_be_bytes();
                umad_register_oui(self.id, class.into(), rmpp, &mut oui, Some(&mut methods))
            }
            Some((mut methods, _)) => {
                umad_register(self.id, class.into(), version.into(), rmpp, Some(&mut methods))
            }
        };
        self.agents[usize::from(class)].store(check("umad_register", agent)?, Relaxed);
        Ok(agent)
    }

    /// Waits for one MAD.
    pub fn receive_into(&self, buffer: &mut Buffer, timeout_ms: c_int) -> Result {
        let mut length = MAD_BYTES as c_int;
        // SAFETY: the buffer has room for a MAD.
        check("umad_recv", unsafe { umad_recv(self.id, buffer.start, &mut length, timeout_ms) })
            .map(drop)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        umad_close_port(self.id);
    }
}

/// Never zero, which asks for a new id. A random start keeps a process from taking the answers
/// that were meant for an earlier one.
pub fn new_tid() -> u64 {
    // Not from `RandomState`, where the thread could be cancelled with this half made.
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| {
        let time = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        (time.as_nanos() as u32 ^ std::process::id().reverse_bits()).into()
    });
    NEXT.fetch_add(1, Relaxed).max(1).into()
}

/// The first of a call's, a port's and the default setting that is not zero.
pub fn setting(wanted: c_int, own: Option<&AtomicI32>, default: &AtomicI32) -> c_int {
    let settings = own.into_iter().chain([default]).map(|setting| setting.load(Relaxed));
    [wanted].into_iter().chain(settings).find(|&setting| setting != 0).unwrap_or(0)
}

fn trace(what: &str, mad: &Mad) {
    if c::debug_level() > 1 {
        c::warn(what, format_args!("\n{}", hex_dump(mad).trim_end()));
    }
}

impl Transport for Port {
    fn send(&self, class: u8, to: &Address, mad: &Mad, timeout_ms: i32, retries: i32) -> Result {
        trace("umad_send", mad);
        if let Some((address, length)) = SAVE_TO.try_lock().ok().and_then(|mut to| to.take()) {
            let to = ptr::with_exposed_provenance_mut(address);
            // SAFETY: the program gave this buffer to `madrpc_save_mad` for the purpose.
            unsafe { ptr::copy_nonoverlapping(mad.as_ptr(), to, length.min(MAD_BYTES)) };
        }
        let mut words = [0; Buffer::WORDS];
        let mut buffer = Buffer::within(&mut words);
        buffer.set_address(to);
        *buffer.mad() = *mad;
        let (agent, length) = (self.agent(class), MAD_BYTES as c_int);
        // SAFETY: the buffer holds a header and a MAD.
        let sent = unsafe { umad_send(self.id, agent, buffer.start, length, timeout_ms, retries) };
        check("umad_send", sent).map(drop)
    }

    fn receive(&self, mad: &mut Mad, timeout_ms: i32) -> Result<Received> {
        let (mut short, mut long) = ([0; Buffer::WORDS], Vec::new());
        let (mut buffer, mut length) = (Buffer::within(&mut short), MAD_BYTES as c_int);
        // SAFETY: the buffer has room for a header and `length` bytes.
        let mut result = unsafe { umad_recv(self.id, buffer.start, &mut length, timeout_ms) };
        // A longer message stays queued, where it would be in the way of every later one.
        if result == -libc::ENOSPC && length > 0 {
            long.resize(Buffer::WORDS + length as usize / 8, 0);
            buffer = Buffer::within(&mut long);
            // SAFETY: as above.
            result = unsafe { umad_recv(self.id, buffer.start, &mut length, timeout_ms) };
        }
        check("umad_recv", result)?;
        let received = buffer.take(mad);
        trace("umad_recv", mad);
        Ok(received)
    }

    fn timeout_ms(&self, wanted: i32) -> i32 {
        setting(wanted, Some(&self.timeout_ms), &DEFAULT_TIMEOUT_MS)
    }

    fn tries(&self) -> i32 {
        setting(0, Some(&self.tries), &DEFAULT_TRIES)
    }

    fn m_key(&self) -> u64 {
        self.m_key.load(Relaxed)
    }

    fn new_tid(&self) -> u64 {
        new_tid()
    }
}
