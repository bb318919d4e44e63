//! Which program takes the requests of a class at a port.
//!
//! The file is a list of records. One is taken while its first byte is locked, and counts while its
//! second is too.

use std::sync::{Arc, OnceLock};

use softverbs_os::Errno;
use softverbs_os::fabric::{Fabric, Hold, Table};
use softverbs_subnet::mad::{self, CLASS, CLASS_VERSION, METHOD, TRANSACTION, class};
use softverbs_subnet::{Packet, Port};

const RECORD: usize = 28;
const MAX_RECORDS: usize = 4096;

/// What an agent is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub class: u8,
    pub version: u8,
    /// In the classes that have one.
    pub oui: u32,
    /// A bit for each method of which it takes requests.
    pub methods: u128,
    /// Whether it deals in whole RMPP transfers, and not in their segments.
    pub whole_transfers: bool,
}

impl Registration {
    /// Checks it as Linux does. Class zero is for an agent that only sends and gets responses.
    pub fn checked(self, rmpp_version: u8, does_own_rmpp: bool) -> Result<Self, Errno> {
        const CLASSES: u8 = 0x50;
        const VERSIONS: u8 = 0x83;
        let is_valid = match self.class {
            0 => !does_own_rmpp,
            class => {
                (class < CLASSES || class == class::DIRECTED)
                    && self.version < VERSIONS
                    && (self.oui != 0 || !class::has_oui(class))
                    && (rmpp_version == 0 || class::rmpp_header_len(class).is_some())
            }
        };
        if !is_valid || rmpp_version > 1 {
            return Err(Errno::INVAL);
        }
        let methods = if self.class == 0 { 0 } else { self.methods };
        Ok(Self { methods, whole_transfers: rmpp_version != 0 && !does_own_rmpp, ..self })
    }

    /// The least that an agent must have registered for to get this request.
    fn needed_for(request: &[u8]) -> Self {
        let (class, version) = (request[CLASS], request[CLASS_VERSION]);
        let oui = if class::has_oui(class) { mad::OUI.get(request) as u32 } else { 0 };
        Self { class, version, oui, methods: 1 << (request[METHOD] & 0x7f), whole_transfers: false }
    }

    fn key(self, end: u16) -> [u8; 8] {
        let oui = if class::has_oui(self.class) { self.oui } else { 0 };
        let class = u16::from_be_bytes([self.class, self.version]);
        (u64::from(end) << 48 | u64::from(class) << 32 | u64::from(oui)).to_be_bytes()
    }
}

/// A registration that other processes can find, until this is dropped or its process ends.
pub(crate) struct Listing {
    _locks: Table,
}

/// The file whose locks say which agents and subnet managers are alive.
pub(crate) struct Registry {
    fabric: Arc<Fabric>,
    name: &'static str,
    /// Holds no lock, so that it shows all that are held. Opened on first use.
    observer: OnceLock<Table>,
}

impl Registry {
    pub(crate) fn new(fabric: Arc<Fabric>, name: &'static str) -> Self {
        Self { fabric, name, observer: OnceLock::new() }
    }

    /// Opens the file anew. The locks that are taken through the result end with it.
    pub(crate) fn locks(&self) -> Result<Table, Errno> {
        self.fabric.table(self.name)
    }

    pub(crate) fn observer(&self) -> Result<&Table, Errno> {
        match self.observer.get() {
            Some(table) => Ok(table),
            None => self.locks().map(|table| self.observer.get_or_init(|| table)),
        }
    }

    /// The live agents at the end port that share a method with `wanted`.
    fn servers(&self, end: u16, wanted: Registration) -> Result<Vec<u32>, Errno> {
        let file = self.observer()?;
        let bytes = file.read(0, file.size().min(RECORD * MAX_RECORDS));
        let serves = |(at, record): (usize, &[u8; RECORD])| {
            let (key, rest) = record.split_first_chunk()?;
            let (agent, methods) = (*rest.first_chunk()?, u128::from_le_bytes(*rest.last_chunk()?));
            let fits = *key == wanted.key(end) && methods & wanted.methods != 0;
            (fits && file.is_held_by_another((at * RECORD + 1) as u64))
                .then_some(u32::from_le_bytes(agent))
        };
        Ok(bytes.as_chunks().0.iter().enumerate().filter_map(serves).collect())
    }

    pub(crate) fn server_for(&self, end: u16, request: &[u8]) -> Option<u32> {
        self.servers(end, Registration::needed_for(request)).ok()?.first().copied()
    }

    /// Fails with `EADDRINUSE` if another agent at the port has one of the methods.
    pub(crate) fn list(&self, end: u16, agent: u32, what: Registration) -> Result<Listing, Errno> {
        let file = self.locks()?;
        let mut places = (0..MAX_RECORDS).map(|record| (record * RECORD) as u64);
        let at = places
            .find(|&at| file.try_hold(at, Hold::Exclusive) == Ok(true))
            .ok_or(Errno::NOMEM)?;
        file.write(
            at,
            &[&what.key(end)[..], &agent.to_le_bytes(), &what.methods.to_le_bytes()].concat(),
        )?;
        file.try_hold(at + 1, Hold::Exclusive)?;
        // Afterwards, so that of two that come at once, at least one sees the other.
        match self.servers(end, what)?.len() {
            0 | 1 => Ok(Listing { _locks: file }),
            _ => Err(Errno::ADDRINUSE),
        }
    }

    /// The agent that a packet at this port is for.
    pub(crate) fn agent_for(&self, port: Port<'_>, packet: &Packet) -> Option<u32> {
        match mad::is_response(&packet.mad) {
            true => Some((TRANSACTION.get(&packet.mad) >> 32) as u32),
            false => self.server_for(port.id()?, &packet.mad),
        }
    }
}

/// The byte that a subnet manager locks while it runs on `port`. It lies far beyond the records.
pub(crate) fn manager_lock(port: Port<'_>) -> u64 {
    1 << 40 | u64::from(port.index())
}
