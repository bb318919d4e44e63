//! Node records and their port lines, as ibnetdiscover prints them and as ibsim extends them.

use super::draft::{Action, Cable, Command, Draft, Record, Reference, Target, guid_in};
use super::limits::MAX_STATEMENTS;
use super::problem::{Cause, Place, excerpt};
use super::scan::{Masks, Rate, Scanner, around_quotes, number_after};
use crate::{Kind, NodeId};

/// Bounds the copies that are made of a module's name.
const MAX_NAME_BYTES: usize = 255;

/// What earlier lines have set for the ones to come.
#[derive(Default)]
pub(super) struct Records {
    statements: u32,
    current: Option<NodeId>,
    vendor_id: u32,
    device_id: u16,
    masks: Masks,
    /// The prefix of names.
    pub module: String,
    /// For the next record only.
    system_guid: u64,
    /// For adapters, switches and routers.
    guids: [Guids; 3],
}

#[derive(Default)]
struct Guids {
    /// Follows the last node's.
    next: Option<u64>,
    /// Whether a line has just given `next`.
    stated: bool,
    port: Option<u64>,
}

impl Records {
    /// Takes in a line, and says whether it was one of this format.
    pub fn line(&mut self, draft: &mut Draft, line: &str, place: Place) -> Result<bool, Cause> {
        let is_known = self.statement(draft, line, place)?;
        self.statements += u32::from(is_known);
        if self.statements > MAX_STATEMENTS { Err(Cause::TooManyLines) } else { Ok(is_known) }
    }

    fn statement(&mut self, draft: &mut Draft, line: &str, place: Place) -> Result<bool, Cause> {
        let mut scanner = Scanner(line);
        let is_alias = scanner.eat("@");
        if is_port_line(scanner) {
            return self.port(draft, scanner, is_alias, place).map(|()| true);
        }
        let word = scanner.word().to_ascii_lowercase();
        if scanner.eat("=") {
            return self.setting(&word, scanner);
        }
        let kind = match &*word {
            "switch" => Kind::Switch,
            "ca" | "hca" => Kind::Ca,
            "rt" | "router" => Kind::Router,
            "do" => return self.command(draft, scanner, place),
            _ => return Ok(false),
        };
        if !scanner.rest().starts_with(|next: char| next.is_ascii_digit() || next == '"') {
            return Ok(false);
        }
        self.record(draft, kind, scanner, place).map(|()| true)
    }

    fn setting(&mut self, key: &str, mut value: Scanner) -> Result<bool, Cause> {
        match key {
            "vendid" => self.vendor_id = value.number::<u32>("a vendor id")? & 0xff_ffff,
            "devid" => self.device_id = value.number("a device id")?,
            "sysimgguid" => self.system_guid = value.number("a GUID")?,
            "caguid" | "hcaguid" | "hcaguids" => self.guids(Kind::Ca).set(Kind::Ca, value)?,
            "switchguid" | "switchguids" => self.guids(Kind::Switch).set(Kind::Switch, value)?,
            "rtguid" | "routerguid" => self.guids(Kind::Router).set(Kind::Router, value)?,
            "module" => self.module = name(&mut value)?.to_owned(),
            _ => return self.masks.set(key, &mut value),
        }
        Ok(true)
    }

    fn guids(&mut self, kind: Kind) -> &mut Guids {
        &mut self.guids[kind as usize - 1]
    }

    fn record(
        &mut self,
        draft: &mut Draft,
        kind: Kind,
        mut scanner: Scanner,
        place: Place,
    ) -> Result<(), Cause> {
        let port_count = scanner.number("the number of ports")?;
        let id = name(&mut scanner)?;
        let name = self.qualify(id);
        let comment = scanner.0.split_once('#').map_or("", |(_, comment)| comment);
        let (description, tail) = match around_quotes(comment, '"') {
            Some((_, description, tail)) => (description, tail),
            None if guid_in(id).is_some() => unquoted_description(comment).unwrap_or((id, comment)),
            None => (&*name, comment),
        };

        let guids = self.guids(kind);
        let guid_base = guids.next(kind);
        let guid = if guids.stated { guid_base } else { guid_in(id).unwrap_or(0) };
        let port_guid = guids.port;
        let record = Record { name: name.clone(), place, guid_base };
        let id = draft.add(record, kind, description, port_count)?;
        let taken = if kind == Kind::Switch { 1 } else { port_count + 1 };
        *guids = Guids { next: Some(guid_base.wrapping_add(taken)), ..Guids::default() };

        let node = &mut draft.topology[id];
        (node.vendor_id, node.device_id) = (self.vendor_id, self.device_id);
        (node.guid, node.system_guid) = (guid, std::mem::take(&mut self.system_guid));
        if kind == Kind::Switch {
            node.enhanced_port0 = tail.contains("enhanced");
            node.ports[0].guid = port_guid.unwrap_or(0);
            take_lid(draft, id, 0, tail, place);
        }
        self.current = Some(id);
        Ok(())
    }

    fn port(
        &mut self,
        draft: &mut Draft,
        mut scanner: Scanner,
        is_alias: bool,
        place: Place,
    ) -> Result<(), Cause> {
        let node = self.current.ok_or(Cause::NoRecordYet)?;
        let near = draft.port(node, scanner.port()?.unwrap_or(0))?;
        if let Some(guid) = port_suffix(&mut scanner)? {
            draft.set_port_guid(near, guid, place)?;
        }
        if is_alias {
            let alias = format!("{}@{}", self.module, name(&mut scanner)?);
            return draft.name(alias, Target { node, port: Some(near.number) });
        }
        let far = self.reference(&mut scanner)?;
        let far_guid = port_suffix(&mut scanner)?;

        let (options, comment) = scanner.0.split_once('#').unwrap_or((scanner.0, ""));
        let (own, _, tail) = around_quotes(comment, '"').unwrap_or((comment, "", comment));
        if !draft.topology[node].is_switch() {
            take_lid(draft, node, near.number, own, place);
        }
        let rate = Rate::find(tail).or(self.port_masks(Scanner(options))?.rate());
        draft.cables.push(Cable { place, near, far, far_guid, rate });
        Ok(())
    }

    fn port_masks(&self, mut options: Scanner) -> Result<Masks, Cause> {
        let mut masks = self.masks;
        while !options.rest().is_empty() {
            let start = options;
            let key = options.word();
            if !(options.eat("=") && masks.set(key, &mut options)?) {
                return Err(start.expected("`w=`, `s=`, `e=` or a comment"));
            }
        }
        Ok(masks)
    }

    fn command(&self, draft: &mut Draft, mut line: Scanner, place: Place) -> Result<bool, Cause> {
        let verb = line.word().to_ascii_lowercase();
        if !["link", "unlink", "guid", "baselid"].contains(&&*verb) {
            return Ok(false);
        }
        let subject = self.reference(&mut line)?;
        let action = match &*verb {
            "link" => Action::Link(self.reference(&mut line)?),
            "unlink" => Action::Unlink,
            "guid" => Action::Guid(line.number("a GUID")?),
            _ => Action::Lid(line.number("a LID")?, line.number("").unwrap_or(0)),
        };
        draft.commands.push(Command { place, subject, action });
        Ok(true)
    }

    fn reference(&self, scanner: &mut Scanner) -> Result<Reference, Cause> {
        Ok(Reference { name: self.qualify(name(scanner)?), port: scanner.port()? })
    }

    /// Inside a module, a name is the module's unless it says whose it is.
    fn qualify(&self, name: &str) -> String {
        match name.strip_prefix('#') {
            _ if self.module.is_empty() => name.to_owned(),
            Some(outside) => outside.to_owned(),
            None if name.contains(['#', '@']) => name.to_owned(),
            None => format!("{}#{name}", self.module),
        }
    }
}

impl Guids {
    /// By default, nodes are numbered as ibsim numbers them.
    fn next(&self, kind: Kind) -> u64 {
        self.next.unwrap_or((kind as u64) << 20)
    }

    fn set(&mut self, kind: Kind, mut value: Scanner) -> Result<(), Cause> {
        let base = if value.eat("+") { self.next(kind) } else { 0 };
        let next = base.wrapping_add(value.number("a GUID")?);
        *self = Self { next: Some(next), stated: true, port: value.guid_in_parentheses()? };
        Ok(())
    }
}

/// Tells `[12]` from the time, process id or prompt with which a message may start.
fn is_port_line(mut line: Scanner) -> bool {
    if !line.eat("[") {
        return false;
    }
    let number = line.word();
    let is_number = (1..=3).contains(&number.len()) && number.bytes().all(|b| b.is_ascii_digit());
    let closed = line.eat("]");
    let names_a_node = line.rest().starts_with(['"', '(']);
    names_a_node || is_number && (closed || line.rest().is_empty())
}

fn name<'a>(scanner: &mut Scanner<'a>) -> Result<&'a str, Cause> {
    match scanner.quoted("a name in double quotes")? {
        name if name.len() <= MAX_NAME_BYTES => Ok(name),
        name => Err(Cause::Expected("a name of at most 255 bytes", excerpt(name))),
    }
}

/// Steps over the number on a chassis' panel, and returns the GUID, that may follow a port.
fn port_suffix(scanner: &mut Scanner) -> Result<Option<u64>, Cause> {
    let guid = scanner.guid_in_parentheses()?;
    if scanner.eat("[ext") {
        scanner.word();
        scanner.expect("]", "`]`")?;
    }
    Ok(guid.or(scanner.guid_in_parentheses()?))
}

/// The first releases of ibnetdiscover put no quotes around a description.
fn unquoted_description(comment: &str) -> Option<(&str, &str)> {
    let markers = [" base port 0 ", " enhanced port 0 ", " port 0 lid ", " lid "];
    let end = markers.iter().find_map(|marker| comment.rfind(marker));
    let (description, tail) = comment.split_at(end.unwrap_or(comment.len()));
    Some((description.trim(), tail)).filter(|(description, _)| !description.is_empty())
}

fn take_lid(draft: &mut Draft, node: NodeId, port: u8, comment: &str, place: Place) {
    if let Some(lid) = number_after(comment, "lid") {
        draft.set_lid(node.port(port), lid, number_after(comment, "lmc").unwrap_or(0), place);
    }
}
