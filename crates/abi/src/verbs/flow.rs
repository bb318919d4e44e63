//! Flow steering rules.

use std::ffi::c_int;

use rustix::io::Errno;
use softverbs_device as device;
use softverbs_proto::ethernet::flow::{Pattern, Rule, RuleKind};
use softverbs_proto::ethernet::frame::{Field, IPV4, IPV6, TCP, UDP};
use softverbs_proto::ethernet::offer::Offer;

use super::qp::Qp;
use crate::errno::{Call, Error, INVALID, Result, invalid};
use crate::object::Object;
use crate::sys::*;

pub type Flow = Object<ibv_flow, device::Flow>;

/// Linux's limit.
const MOST_SPECS: u8 = 10;
const TAG_BITS: u32 = 24;

fn not_offered(what: &'static str) -> Error {
    device::Error::Unsupported(what).into()
}

/// Narrows the rule's pattern by these members of a spec's `val` and `mask`.
macro_rules! require {
    ($rule:ident, $spec:ident: $($field:ident = $member:ident $(.$bytes:ident())?),+) => {$(
        let (value, mask) = ($spec.val.$member $(.$bytes())?, $spec.mask.$member $(.$bytes())?);
        $rule.pattern.require(Field::$field, &value, &mask).map_err(contradiction)?;
    )+};
}

fn contradiction(error: impl std::fmt::Display) -> Error {
    Error::described(Errno::INVAL, error)
}

fn require_protocol(pattern: &mut Pattern, kind: u32) -> Result {
    let protocol = if kind == IBV_FLOW_SPEC_TCP { TCP } else { UDP };
    pattern.require(Field::Protocol, &[protocol], &[!0]).map_err(contradiction)
}

/// The specs that follow an `ibv_flow_attr`. Programs pack them, so none need be aligned.
struct Specs(*const u8);

impl Specs {
    /// # Safety
    /// A spec is next.
    unsafe fn kind(&self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.0.cast::<u32>().read_unaligned() }
    }

    /// # Safety
    /// A spec is next, whose type says that it is a `T`.
    unsafe fn next<T>(&mut self) -> Result<T> {
        // SAFETY: the caller's promise. The size is checked before more than the head is read.
        unsafe {
            let head = self.0.cast::<ibv_flow_spec_action_drop>().read_unaligned();
            if usize::from(head.size) < size_of::<T>() {
                return Err(invalid("the size in a spec is less than that of its structure"));
            }
            let spec = self.0.cast::<T>().read_unaligned();
            self.0 = self.0.wrapping_add(head.size.into());
            Ok(spec)
        }
    }

    /// Adds the next spec to the rule.
    ///
    /// # Safety
    /// A spec is next.
    unsafe fn apply(&mut self, rule: &mut Rule, offer: Offer) -> Result {
        // SAFETY: the caller's promise, and each arm reads the structure of its type.
        unsafe {
            match self.kind() {
                IBV_FLOW_SPEC_ETH => {
                    let spec: ibv_flow_spec_eth = self.next()?;
                    require!(rule, spec: DestinationMac = dst_mac, SourceMac = src_mac);
                    require!(rule, spec: EtherType = ether_type.to_ne_bytes());
                    require!(rule, spec: Vlan = vlan_tag.to_ne_bytes());
                }
                IBV_FLOW_SPEC_IPV4 => {
                    let spec: ibv_flow_spec_ipv4 = self.next()?;
                    rule.pattern.require_ip(IPV4).map_err(contradiction)?;
                    require!(rule, spec: SourceIp = src_ip.to_ne_bytes());
                    require!(rule, spec: DestinationIp = dst_ip.to_ne_bytes());
                }
                kind @ (IBV_FLOW_SPEC_TCP | IBV_FLOW_SPEC_UDP) => {
                    let spec: ibv_flow_spec_tcp_udp = self.next()?;
                    require_protocol(&mut rule.pattern, kind)?;
                    require!(rule, spec: SourcePort = src_port.to_ne_bytes());
                    require!(rule, spec: DestinationPort = dst_port.to_ne_bytes());
                }
                IBV_FLOW_SPEC_IPV4_EXT => {
                    let spec: ibv_flow_spec_ipv4_ext = self.next()?;
                    if spec.mask.ttl | spec.mask.flags != 0 {
                        return Err(not_offered("steering by IPv4's ttl or flags"));
                    } else if spec.mask.proto | spec.mask.tos != 0 && !offer.has_newer_specs {
                        return Err(not_offered("steering by IPv4's proto or tos"));
                    }
                    rule.pattern.require_ip(IPV4).map_err(contradiction)?;
                    require!(rule, spec: SourceIp = src_ip.to_ne_bytes());
                    require!(rule, spec: DestinationIp = dst_ip.to_ne_bytes());
                    require!(rule, spec: Protocol = proto.to_ne_bytes());
                    require!(rule, spec: TrafficClass = tos.to_ne_bytes());
                }
                _ if !offer.has_newer_specs => {
                    return Err(invalid(
                        "the adapter takes Ethernet, IPv4, TCP and UDP specs only",
                    ));
                }
                IBV_FLOW_SPEC_IPV6 => {
                    let spec: ibv_flow_spec_ipv6 = self.next()?;
                    if spec.mask.hop_limit != 0 {
                        return Err(not_offered("steering by IPv6's hop_limit"));
                    } else if u32::from_be(spec.val.flow_label | spec.mask.flow_label) >> 20 != 0 {
                        return Err(invalid("a flow_label has 20 bits, in network byte order"));
                    }
                    rule.pattern.require_ip(IPV6).map_err(contradiction)?;
                    require!(rule, spec: SourceIp = src_ip, DestinationIp = dst_ip);
                    require!(rule, spec: FlowLabel = flow_label.to_ne_bytes());
                    require!(rule, spec: Protocol = next_hdr.to_ne_bytes());
                    require!(rule, spec: TrafficClass = traffic_class.to_ne_bytes());
                }
                IBV_FLOW_SPEC_ACTION_TAG => {
                    rule.tag = self.next::<ibv_flow_spec_action_tag>()?.tag_id;
                    if rule.tag >> TAG_BITS != 0 {
                        return Err(invalid("a flow's tag_id has 24 bits"));
                    }
                }
                IBV_FLOW_SPEC_ACTION_DROP => {
                    self.next::<ibv_flow_spec_action_drop>()?;
                    rule.drops = true;
                }
                kind => return Err(why_not(kind)),
            }
        }
        Ok(())
    }
}

fn why_not(kind: u32) -> Error {
    match kind {
        IBV_FLOW_SPEC_ESP => not_offered("steering by ESP headers"),
        IBV_FLOW_SPEC_VXLAN_TUNNEL | IBV_FLOW_SPEC_GRE | IBV_FLOW_SPEC_MPLS => {
            not_offered("steering by VXLAN, GRE or MPLS headers")
        }
        IBV_FLOW_SPEC_ACTION_HANDLE | IBV_FLOW_SPEC_ACTION_COUNT => {
            not_offered("flow actions other than tag and drop")
        }
        _ if kind & !0xff == IBV_FLOW_SPEC_INNER => {
            not_offered("steering by a tunnel's inner headers")
        }
        _ => invalid("a spec has an unknown type; check num_of_specs, and the size of each spec"),
    }
}

/// # Safety
/// `attr` is followed by as many specs as it says.
unsafe fn rule_of(attr: *const ibv_flow_attr, offer: Offer) -> Result<Rule> {
    const FLAGS: u32 = IBV_FLOW_ATTR_FLAGS_DONT_TRAP | IBV_FLOW_ATTR_FLAGS_EGRESS;
    // SAFETY: the caller's promise.
    let ibv_flow_attr { r#type, priority, num_of_specs, flags, .. } =
        unsafe { attr.read_unaligned() };
    let kind = RuleKind::from_raw(r#type).ok_or(invalid("type is not a type of flow"))?;
    let dont_trap = flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP != 0;
    if flags & !FLAGS != 0 || num_of_specs > MOST_SPECS {
        return Err(invalid("a flag is unknown, or there are more than 10 specs"));
    } else if flags & IBV_FLOW_ATTR_FLAGS_EGRESS != 0 {
        return Err(not_offered("egress flows"));
    } else if dont_trap && matches!(kind, RuleKind::AllDefault | RuleKind::MulticastDefault) {
        return Err(invalid("a default rule does not take IBV_FLOW_ATTR_FLAGS_DONT_TRAP"));
    } else if priority > offer.last_priority {
        let why =
            format!("priority is {priority}, but the adapter's last is {}", offer.last_priority);
        // That is how the two drivers differ.
        let errno = if offer.has_newer_specs { Errno::NOMEM } else { Errno::INVAL };
        return Err(Error::described(errno, why));
    }
    let mut rule = Rule { kind, priority, dont_trap, ..Rule::default() };
    let mut specs = Specs(attr.wrapping_add(1).cast());
    // SAFETY: the caller's promise.
    (0..num_of_specs).try_for_each(|_| unsafe { specs.apply(&mut rule, offer) })?;
    Ok(rule)
}

/// # Safety
/// `attr` is null, or is followed by as many specs as it says.
pub unsafe extern "C" fn create_flow(qp: Option<&Qp>, attr: *const ibv_flow_attr) -> *mut Flow {
    Call("ibv_create_flow").on(qp).or_null(|| {
        let qp = qp.filter(|_| !attr.is_null()).ok_or(INVALID)?;
        let offer = device::Flow::offer(&qp.pair)?;
        // SAFETY: the caller's promise.
        let (rule, port) = unsafe { (rule_of(attr, offer)?, attr.read_unaligned().port) };
        let flow = device::Flow::new(&qp.pair, port, rule)?;
        let c = ibv_flow { context: qp.public().qp_base.context, ..Default::default() };
        Ok(Flow::create_in(qp, c, flow))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn destroy_flow(flow: *mut Flow) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Flow::destroy(Call("ibv_destroy_flow").on(flow.as_ref()), flow, |_| Ok(())) }
}
