//! From a file's bytes to its adapters.

use softverbs_proto::limits::MAX_ADAPTERS;
use softverbs_proto::profile::Hardware;

use crate::device::Device;
use crate::listing;
use crate::problem::{Cause, MAX_BYTES, Problem};
use crate::remarks::{Note, Remarks};

#[derive(Debug, PartialEq, Eq)]
pub struct Machine {
    /// In the file's order, which is that of `ibv_get_device_list`.
    pub devices: Vec<Device>,
    pub notes: Vec<Note>,
}

pub fn read(bytes: &[u8]) -> Result<Machine, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Cause::TooLong.at(0));
    }
    let listing = listing::gather(&encoding_rs::UTF_8.decode(bytes).0)?;
    let stray = listing.stray_line.map(|line| {
        format!("the fields from line {line} on follow no `hca_id:` line, and are left out")
    });
    let cut = listing.cut_line.map(|line| format!("line {line} may be cut short, and is left out"));
    let of_file = stray.into_iter().chain(cut).map(|text| Note { devices: Vec::new(), text });
    let mut machine = Machine { devices: Vec::new(), notes: of_file.collect() };
    for listed in &listing.devices {
        let mut remarks = Remarks::default();
        machine.devices.push(Device::new(listed, &mut remarks)?);
        remarks.add_to(&mut machine.notes, &listed.name);
    }
    match machine.devices.iter().map(|device| device.ports.len()).sum::<usize>() {
        0 => Err(Cause::Empty.at(0)),
        ports if ports > MAX_ADAPTERS.into() => Err(Cause::TooManyPorts.at(0)),
        _ => Ok(machine),
    }
}

impl Machine {
    /// The memory of the result is never freed.
    pub fn to_hardware(&self) -> Hardware {
        Hardware::Described(
            self.devices.iter().flat_map(Device::named_ports).collect::<Vec<_>>().leak(),
        )
    }
}
