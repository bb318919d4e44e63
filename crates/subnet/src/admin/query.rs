//! A query to the administrator, and the table of records that answers it.

use softverbs_wire::mad::MAD_LEN;

use crate::mad::Status;
use crate::state::Subnet;

pub(super) const DATA: usize = 56;
/// A longer table is refused. Every path of 1,000 hosts fits.
pub(super) const LONGEST_TABLE: usize = 80 << 20;

pub(super) const NO_RESOURCES: Status = Status(1 << 8);
pub(super) const INVALID_REQUEST: Status = Status(2 << 8);
pub(super) const NO_RECORDS: Status = Status(3 << 8);
const TOO_MANY_RECORDS: Status = Status(4 << 8);
pub(super) const INVALID_GID: Status = Status(5 << 8);
pub(super) const INSUFFICIENT_COMPONENTS: Status = Status(6 << 8);

/// A kind of record: its length, and the widths in bits of the components that a query can name.
pub(super) struct Form {
    pub len: usize,
    pub widths: &'static [u16],
}

/// A request, and the records found for it so far.
pub(super) struct Query<'a> {
    pub subnet: Subnet<'a>,
    pub template: [u8; MAD_LEN - DATA],
    /// The components that are given, and have yet to be looked at.
    pub mask: u64,
    pub modifier: u32,
    pub is_table: bool,
    pub record_len: usize,
    pub records: Vec<u8>,
}

pub(super) struct Pattern(Vec<u8>);

impl Query<'_> {
    pub(super) fn names(&self, component: u32) -> bool {
        self.mask >> component & 1 != 0
    }

    /// Whether the component is given. The caller handles it, so records are not compared in it.
    pub(super) fn take(&mut self, component: u32) -> bool {
        let named = self.names(component);
        self.mask &= !(1 << component);
        named
    }

    /// The bits in which a record has to equal the template.
    pub(super) fn pattern(&mut self, form: &Form) -> Pattern {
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

    pub(super) fn fits(&self, pattern: &Pattern, record: &[u8]) -> bool {
        let mut bytes = record.iter().zip(&self.template).zip(&pattern.0);
        bytes.all(|((byte, wanted), compared)| (byte ^ wanted) & compared == 0)
    }

    /// Adds the record that `fill` writes, if it fits.
    pub(super) fn offer(
        &mut self,
        pattern: &Pattern,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Status> {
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
    pub(super) fn answer(&mut self, record: &[u8]) {
        (self.record_len, self.records) = (record.len(), record.into());
    }
}
