//! The built-in subnet administrator (IBA 15).

mod multicast;
mod multipath;
mod path;
mod records;
mod selector;
mod service;

use softverbs_wire::mad::MAD_LEN;

use crate::agent::Visit;
use crate::bits::{Bits, bits};
use crate::mad::{self, ATTRIBUTE, CLASS_PORT_INFO, HEADER_LEN, MODIFIER, Status, method, rmpp};
use crate::state::Subnet;

const RECORD_WORDS: Bits = bits(44, 0, 16);
const COMPONENT_MASK: Bits = bits(48, 0, 64);
const DATA: usize = 56;
/// A longer table is refused. Every path of 1,000 hosts fits.
const LONGEST_TABLE: usize = 80 << 20;

const NO_RESOURCES: Status = Status(1 << 8);
const INVALID_REQUEST: Status = Status(2 << 8);
const NO_RECORDS: Status = Status(3 << 8);
const TOO_MANY_RECORDS: Status = Status(4 << 8);
const INVALID_GID: Status = Status(5 << 8);
const INSUFFICIENT_COMPONENTS: Status = Status(6 << 8);

/// UD multicast, and matching by PortInfo's capability mask.
const CAPABILITIES: u16 = 1 << 9 | 1 << 13;
/// Whole PortInfo records, and the extended speeds in them.
const CAPABILITIES_2: u32 = 1 << 6 | 1 << 7;

const SERVICE_RECORD: u16 = 0x31;
const PATH_RECORD: u16 = 0x35;
const MEMBER_RECORD: u16 = 0x38;
const MULTIPATH_RECORD: u16 = 0x3a;

/// A kind of record: its length, and the widths in bits of the components that a query can name.
struct Form {
    len: usize,
    widths: &'static [u16],
}

/// A request, and the records found for it so far.
struct Query<'a> {
    subnet: Subnet<'a>,
    template: [u8; MAD_LEN - DATA],
    /// The components that are given, and have yet to be looked at.
    mask: u64,
    modifier: u32,
    is_table: bool,
    record_len: usize,
    records: Vec<u8>,
}

impl Query<'_> {
    fn names(&self, component: u32) -> bool {
        self.mask >> component & 1 != 0
    }

    /// Whether the component is given. The caller sees to it, so records are not compared in it.
    fn take(&mut self, component: u32) -> bool {
        let named = self.names(component);
        self.mask &= !(1 << component);
        named
    }

    /// The bits in which a record has to equal the template.
    fn pattern(&mut self, form: &Form) -> Pattern {
        let (mut compared, mut at) = (vec![0; form.len], 0);
        for (component, &width) in (0..).zip(form.widths) {
            let end = at + usize::from(width);
            if self.names(component) {
                (at..end).for_each(|bit| compared[bit / 8] |= 0x80 >> (bit % 8));
            }
            at = end;
        }
        self.record_len = form.len;
        Pattern(compared)
    }

    fn fits(&self, pattern: &Pattern, record: &[u8]) -> bool {
        let mut bytes = record.iter().zip(&self.template).zip(&pattern.0);
        bytes.all(|((byte, wanted), compared)| (byte ^ wanted) & compared == 0)
    }

    /// Adds the record that `fill` writes, if it fits.
    fn offer(&mut self, pattern: &Pattern, fill: impl FnOnce(&mut [u8])) -> Result<(), Status> {
        let start = self.records.len();
        self.records.resize(start + self.record_len, 0);
        fill(&mut self.records[start..]);
        if !self.fits(pattern, &self.records[start..]) {
            self.records.truncate(start);
        } else if start > 0 && !self.is_table {
            return Err(TOO_MANY_RECORDS);
        } else if start > LONGEST_TABLE {
            return Err(NO_RESOURCES);
        }
        Ok(())
    }

    /// Makes `record` the answer to a request that is not a query.
    fn answer(&mut self, record: &[u8]) {
        (self.record_len, self.records) = (record.len(), record.into());
    }
}

struct Pattern(Vec<u8>);

impl Visit<'_, '_> {
    /// Turns a request into its response, which for a table is a whole RMPP transfer.
    pub fn administer(&mut self, mad: &mut Vec<u8>) -> Result<(), Status> {
        let mut query = Query {
            subnet: self.input.subnet,
            template: *mad[DATA..].first_chunk().ok_or(INVALID_REQUEST)?,
            mask: COMPONENT_MASK.get(mad),
            modifier: MODIFIER.get(mad) as u32,
            is_table: matches!(self.method, method::GET_TABLE | method::GET_MULTI),
            record_len: 0,
            records: Vec::new(),
        };
        let mut outcome = self.serve(ATTRIBUTE.get(mad) as u16, &mut query);
        if outcome.is_ok() && query.records.is_empty() && !query.is_table {
            outcome = Err(NO_RECORDS);
        }
        if self.method == method::GET_MULTI {
            ATTRIBUTE.set(mad, PATH_RECORD);
        }
        mad.truncate(DATA);
        // The RMPP header and the SM_Key.
        mad[HEADER_LEN..DATA - 8].fill(0);
        if outcome.is_ok() {
            RECORD_WORDS.set(mad, query.record_len as u64 / 8);
            mad.append(&mut query.records);
        }
        if query.is_table {
            rmpp::seal(mad);
        } else {
            mad.resize(MAD_LEN, 0);
        }
        outcome
    }

    fn serve(&mut self, attribute: u16, query: &mut Query<'_>) -> Result<(), Status> {
        use method::{DELETE, GET, GET_MULTI, GET_TABLE, SET};
        // A join or a leave changes the multicast tables.
        self.changes.paths |= matches!((self.method, attribute), (SET | DELETE, MEMBER_RECORD));
        match (self.method, attribute) {
            (GET, CLASS_PORT_INFO) => {
                query.answer(&[0; 72]);
                mad::class_port_info(&mut query.records, 2, CAPABILITIES, CAPABILITIES_2);
                Ok(())
            }
            (GET | GET_TABLE, PATH_RECORD) => query.find_paths(),
            (GET | GET_TABLE, MEMBER_RECORD) => query.find_members(),
            (GET | GET_TABLE, SERVICE_RECORD) => query.find_services(self.now),
            (GET | GET_TABLE, _) => query.find_records(attribute, self.now),
            (GET_MULTI, MULTIPATH_RECORD) => query.find_paths_among(),
            (SET, MEMBER_RECORD) => query.join(),
            (DELETE, MEMBER_RECORD) => query.leave(),
            (SET, SERVICE_RECORD) => query.register_service(self.now),
            (DELETE, SERVICE_RECORD) => query.delete_service(self.now),
            (SET | DELETE | GET_MULTI, _) => Err(Status::UNSUPPORTED),
            _ => Err(Status::BAD_METHOD),
        }
    }
}
