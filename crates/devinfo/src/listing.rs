//! Gathers what the lines say of each device and port.

use std::collections::BTreeMap;

use softverbs_proto::limits::MAX_ADAPTERS;

use crate::keys::{self, OF_DEVICE, OF_PORT};
use crate::problem::{Cause, Problem, excerpt};
use crate::scan::{self, Field};
use crate::values::{Form, Gid, Misfit, Value};

/// Values by their keys, each with its line.
#[derive(Default)]
pub struct Fields(BTreeMap<&'static str, (Value, u32)>);

#[derive(Default)]
pub struct Port {
    pub fields: Fields,
    pub gids: BTreeMap<u16, Gid>,
}

#[derive(Default)]
pub struct Device {
    pub name: String,
    pub fields: Fields,
    /// `None` if the release of the tool, or the part that was saved, does not say.
    pub has_on_demand_paging: Option<bool>,
    pub ports: BTreeMap<u8, Port>,
}

#[derive(Default)]
pub struct Listing {
    pub devices: Vec<Device>,
    /// The first line with a field that follows no `hca_id`.
    pub stray_line: Option<u32>,
    /// The last line, if it ends in a number that may have been longer.
    pub cut_line: Option<u32>,
}

impl Fields {
    pub fn number(&self, key: &str) -> Option<u64> {
        match self.0.get(key)?.0 {
            Value::Number(number) => Some(number),
            Value::Word(_) => None,
        }
    }

    pub fn word(&self, key: &str) -> Option<&str> {
        match &self.0.get(key)?.0 {
            Value::Word(word) => Some(word),
            Value::Number(_) => None,
        }
    }

    pub fn line(&self, key: &str) -> u32 {
        self.0.get(key).map_or(0, |entry| entry.1)
    }

    /// A field may come again, as when the output without `-v` was pasted too.
    fn set(
        &mut self,
        key: &'static str,
        value: Value,
        line: u32,
        owner: &str,
    ) -> Result<(), Cause> {
        match self.0.entry(key).or_insert_with(|| (value.clone(), line)) {
            (known, _) if *known == value => Ok(()),
            &mut (_, first) => Err(Cause::Differs { key, owner: owner.into(), first }),
        }
    }
}

pub fn gather(text: &str) -> Result<Listing, Problem> {
    let mut reader = Reader::default();
    let mut lines = text.split(if text.contains('\n') { '\n' } else { '\r' }).peekable();
    while let Some(line) = lines.next() {
        reader.line += 1;
        reader.is_unfinished = lines.peek().is_none();
        let mut line = scan::plain(line);
        // A mail program moves a value that is far to the right into the next line.
        if line.trim_end().ends_with("]:") {
            line.extend(lines.peek().map(|next| scan::plain(next).replace('>', " ")));
        }
        reader.read_line(&line).map_err(|cause| cause.at(reader.line))?;
    }
    Ok(reader.listing)
}

#[derive(Default)]
struct Reader {
    listing: Listing,
    line: u32,
    /// The line is the last, and has no end.
    is_unfinished: bool,
    /// What the lines are about. The first is an index into the devices.
    device: Option<usize>,
    port: Option<u8>,
    /// Tag matching has a `max_sge` of its own.
    is_past_tag_matching: bool,
}

impl Reader {
    fn read_line(&mut self, line: &str) -> Result<(), Cause> {
        if scan::is_prompt(line) {
            self.device = None;
        }
        for field in scan::fields(line) {
            match self.read_field(field) {
                // It is a sentence, or the file ends in the middle of the value.
                Err(Cause::Expected { .. } | Cause::NoPortYet(_))
                    if !field.starts_line() || self.is_unfinished => {}
                outcome => outcome?,
            }
            [field.key, field.value].into_iter().for_each(|text| self.read_remark(text));
        }
        if !line.contains(':') {
            self.read_remark(line);
        }
        Ok(())
    }

    /// Takes in what the tool says with no value.
    fn read_remark(&mut self, text: &str) {
        let text = text.to_ascii_lowercase();
        let Some(device) = self.device.map(|index| &mut self.listing.devices[index]) else {
            return;
        };
        if text.contains("odp_support") {
            device.has_on_demand_paging = Some(true);
        } else if text == "rc_odp_caps" {
            device.has_on_demand_paging.get_or_insert(false);
        }
        for (remark, key) in [
            ("tag matching not supported", "max_num_tags"),
            ("core clock not supported", "hca_core_clock"),
        ] {
            if text.contains(remark) {
                device.fields.0.entry(key).or_insert((Value::Number(0), self.line));
            }
        }
    }

    fn read_field(&mut self, field: Field<'_>) -> Result<(), Cause> {
        let is = |key: &str| field.key.eq_ignore_ascii_case(key);
        if is("hca_id") {
            return self.start_device(field);
        }
        let is_device_memory = is("memory")
            && field.before.trim_end().to_ascii_lowercase().ends_with("available device");
        let key = if is_device_memory { "max_dm_size" } else { field.key };
        let Some(index) = self.device else {
            if field.starts_line() && keys::find(OF_DEVICE, key).is_some() {
                self.listing.stray_line.get_or_insert(self.line);
            }
            return Ok(());
        };
        self.is_past_tag_matching |= is("max_rndv_hdr_size") || is("max_num_tags");
        if is("port") {
            return self.start_port(index, field);
        } else if is("max_sge") && self.is_past_tag_matching {
            return Ok(());
        }

        let device = &mut self.listing.devices[index];
        let port = self.port.and_then(|number| device.ports.get_mut(&number));
        let (fields, (key, form)) = if let Some(known) = keys::find(OF_DEVICE, key) {
            (&mut device.fields, known)
        } else if let Some(known) = keys::find(OF_PORT, key) {
            (&mut port.ok_or(Cause::NoPortYet(known.0))?.fields, known)
        } else {
            let index = field.index.and_then(|index| index.parse().ok()).filter(|_| is("gid"));
            if let Some((port, index)) = port.zip(index) {
                port.gids.insert(index, Gid::read(field.value));
            }
            return Ok(());
        };
        match (form, value(key, form, field)) {
            // Versions and boards are among what people hide, and nothing depends on them.
            (Form::Word, Err(_)) => Ok(()),
            (Form::Number | Form::Word, Ok(_)) if self.is_unfinished && is_bare(field) => {
                self.listing.cut_line = Some(self.line);
                Ok(())
            }
            (_, value) => fields.set(key, value?, self.line, &device.name),
        }
    }

    fn start_device(&mut self, field: Field<'_>) -> Result<(), Cause> {
        let Value::Word(name) = value("hca_id", Form::Word, field)? else { return Ok(()) };
        let devices = &mut self.listing.devices;
        let index = devices.iter().position(|device| device.name == name).unwrap_or(devices.len());
        if index == usize::from(MAX_ADAPTERS) {
            return Err(Cause::TooManyPorts);
        } else if index == devices.len() {
            devices.push(Device { name, ..Device::default() });
        }
        (self.device, self.port, self.is_past_tag_matching) = (Some(index), None, false);
        Ok(())
    }

    fn start_port(&mut self, device: usize, field: Field<'_>) -> Result<(), Cause> {
        let number = match value("port", Form::Number, field)? {
            Value::Number(number @ 1..=254) => number as u8,
            _ => return Err(expected("port", "from 1 to 254", field)),
        };
        self.listing.devices[device].ports.entry(number).or_default();
        self.port = Some(number);
        Ok(())
    }
}

/// Whether nothing follows the value's first word.
fn is_bare(field: Field<'_>) -> bool {
    !field.value.contains(char::is_whitespace)
}

fn value(key: &'static str, form: Form, field: Field<'_>) -> Result<Value, Cause> {
    form.read(field.value).map_err(|misfit| match misfit {
        Misfit::Expected(form) => expected(key, form, field),
        Misfit::CodeDiffers => Cause::CodeDiffers { key, found: excerpt(field.value) },
    })
}

fn expected(key: &'static str, expected: &'static str, field: Field<'_>) -> Cause {
    Cause::Expected { key, expected, found: excerpt(field.value) }
}
