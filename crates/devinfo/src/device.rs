//! Lays what a file says of a device over its driver's profile.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::profile::{
    ALL, Features, Figure, Hardware, Identity, Name, Profile, SOFT, starting_from,
};

use crate::keys::IWARP;
use crate::listing::{self, Fields};
use crate::port::Port;
use crate::problem::{Cause, Problem};
use crate::remarks::Remarks;
use crate::{driver, port};

/// Its strings are not yet in its ports' profiles, since a profile owns nothing.
#[derive(Debug, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    pub firmware: String,
    pub board_id: String,
    pub hca_type: String,
    pub ports: Vec<Port>,
}

/// An adapter that has 0 of one of these is broken, or its output was edited.
const ESSENTIAL: [&str; 7] =
    ["max_qp", "max_qp_wr", "max_sge", "max_cq", "max_cqe", "max_mr", "max_pd"];

/// The other limits, each with the features that it is about. If it must be more than 0 and is not,
/// the driver has left it unset.
const LIMITS: [(&str, Features); 16] = [
    ("max_mr_size", Features::empty()),
    ("page_size_cap", Features::empty()),
    ("max_sge_rd", Features::empty()),
    ("max_qp_rd_atom", Features::empty()),
    ("max_qp_init_rd_atom", Features::empty()),
    ("max_res_rd_atom", Features::empty()),
    ("max_ah", Features::empty()),
    ("num_comp_vectors", Features::empty()),
    ("max_mw", Features::WINDOWS_1),
    ("max_mcast_grp", Features::MULTICAST),
    ("max_mcast_qp_attach", Features::MULTICAST),
    ("max_srq", Features::SRQ),
    ("max_srq_wr", Features::SRQ),
    ("max_srq_sge", Features::SRQ),
    ("max_num_tags", Features::TAG_MATCHING),
    ("max_dm_size", Features::DEVICE_MEMORY),
];

/// The bits of `device_cap_flags`, by the names that the tool prints.
const FLAGS: [(u32, &str); 18] = [
    (0, "RESIZE_MAX_WR"),
    (1, "BAD_PKEY_CNTR"),
    (2, "BAD_QKEY_CNTR"),
    (3, "RAW_MULTI"),
    (4, "AUTO_PATH_MIG"),
    (5, "CHANGE_PHY_PORT"),
    (6, "UD_AV_PORT_ENFORCE"),
    (8, "SHUTDOWN_PORT"),
    (9, "INIT_TYPE"),
    (10, "PORT_ACTIVE_EVENT"),
    (14, "N_NOTIFY_CQ"),
    (18, "UD_IP_CSUM"),
    (21, "MEM_MGT_EXTENSIONS"),
    (23, "MEM_WINDOW_TYPE_2A"),
    (25, "RC_IP_CSUM"),
    (26, "RAW_IP_CSUM"),
    (28, "CROSS_CHANNEL"),
    (29, "MANAGED_FLOW_STEERING"),
];
const SRQ_RESIZE: u64 = 1 << 13;
const MEM_WINDOW: u64 = 1 << 17;
const XRC: u64 = 1 << 20;
const MEM_WINDOW_TYPE_2: u64 = 1 << 23 | 1 << 24;
const ATOMIC_GLOB: u64 = 2;

impl Device {
    pub(crate) fn new(listed: &listing::Device, remarks: &mut Remarks) -> Result<Self, Problem> {
        let (fields, known) = (&listed.fields, driver::profile_of(listed));
        let mut profile = starting_from(known.unwrap_or(&SOFT));
        if known.is_none() {
            let remark = "no profile is for its driver, so it behaves as `soft` does within the \
                          file's limits";
            remarks.say(remark.into());
        }
        if fields.number("max_qp").is_none() || listed.ports.is_empty() {
            remarks.say(format!(
                "the output is not that of -v, or is incomplete; the rest is from the profile {}",
                profile.name
            ));
        }
        set_features(&mut profile, listed);
        set_limits(&mut profile, listed, remarks)?;
        let (firmware, board_id, hca_type) = set_identity(&mut profile.identity, fields);
        remarks.lacking = lacking(fields);
        let ports = port::profiles(&profile, listed, remarks);
        Ok(Self { name: listed.name.clone(), firmware, board_id, hca_type, ports })
    }

    pub(crate) fn named_ports(&self) -> impl Iterator<Item = Profile> {
        let [name, firmware, board_id, hca_type] =
            [&self.name, &self.firmware, &self.board_id, &self.hca_type]
                .map(|it| &*it.clone().leak());
        let device = Name::Given(name);
        self.ports.iter().map(move |Port { profile, gids }| {
            let mut profile = *profile;
            profile.identity =
                Identity { device, firmware, board_id, hca_type, ..profile.identity };
            profile.port.gids = gids.clone().leak();
            profile
        })
    }
}

/// Returns the firmware's version, the board and the type.
fn set_identity(identity: &mut Identity, fields: &Fields) -> (String, String, String) {
    let number = |key| fields.number(key).and_then(|number| u32::try_from(number).ok());
    identity.vendor_id =
        number("vendor_id").filter(|id| id >> 24 == 0).unwrap_or(identity.vendor_id);
    identity.vendor_part_id = number("vendor_part_id").unwrap_or(identity.vendor_part_id);
    identity.hardware_version = number("hw_ver").unwrap_or(identity.hardware_version);
    if let Ok(part @ 1..) = identity.vendor_part_id.try_into() {
        identity.pci_device = part;
    }
    // Only the first word is read, and hfi1's board has a whole sentence for its name.
    let word = |key, default: &str| {
        let given = fields.word(key).filter(|&word| default.split(' ').next() != Some(word));
        given.unwrap_or(default).to_owned()
    };
    let hca_type = match identity.hca_type {
        mellanox if mellanox.starts_with("MT") => format!("MT{}", identity.vendor_part_id),
        other => other.into(),
    };
    (word("fw_ver", identity.firmware), word("board_id", identity.board_id), hca_type)
}

/// A feature that the file says nothing of stays as the profile has it.
fn set_features(profile: &mut Profile, listed: &listing::Device) {
    let is_positive = |key| listed.fields.number(key).map(|number| number > 0);
    let flag = |mask| listed.fields.number("device_cap_flags").map(|flags| flags & mask != 0);
    // The tool leaves some lines out for an adapter that lacks the feature. This one follows them.
    let is_printed = |key| is_positive(key).or(is_positive("num_comp_vectors").map(|_| false));
    // Some kernel drivers have windows that their provider does not give to programs.
    let if_profile_has = |feature, said: Option<bool>| said.map(|it| it && profile.has(feature));
    let said = [
        (Features::XRC, flag(XRC)),
        (Features::SRQ_RESIZE, flag(SRQ_RESIZE)),
        (Features::WINDOWS_1, if_profile_has(Features::WINDOWS_1, flag(MEM_WINDOW))),
        (Features::WINDOWS_2, if_profile_has(Features::WINDOWS_2, flag(MEM_WINDOW_TYPE_2))),
        (Features::SRQ, is_positive("max_srq")),
        (Features::MULTICAST, is_positive("max_mcast_grp")),
        (Features::ATOMICS, listed.fields.number("atomic_cap").map(|cap| (1..=2).contains(&cap))),
        (Features::ON_DEMAND, listed.has_on_demand_paging),
        (Features::TAG_MATCHING, is_positive("max_num_tags")),
        (Features::PACING, is_positive("qp_rate_limit_max")),
        (Features::TIMESTAMPS, is_positive("hca_core_clock")),
        (Features::COUNTERS, is_positive("max_comp_cntr")),
        (Features::CQ_MODERATION, is_printed("max_cq_count")),
        (Features::DEVICE_MEMORY, is_printed("max_dm_size")),
    ];
    for (feature, has) in said {
        profile.features.set(feature, has.unwrap_or(profile.has(feature)));
    }
}

fn set_limits(
    profile: &mut Profile,
    listed: &listing::Device,
    remarks: &mut Remarks,
) -> Result<(), Problem> {
    let (fields, old) = (&listed.fields, profile.limits);
    if let Some(key) = ESSENTIAL.into_iter().find(|key| fields.number(key) == Some(0)) {
        return Err(Cause::Zero { key, owner: listed.name.clone() }.at(fields.line(key)));
    }
    for (key, features) in ESSENTIAL.map(|key| (key, Features::empty())).into_iter().chain(LIMITS) {
        let Some(figure) = Figure::named(key).filter(|_| profile.has(features)) else { continue };
        if !features.is_empty() && (figure.get)(profile) == 0 {
            // The profile's model lacks the feature, and the file may lack this line.
            (figure.set)(profile, (figure.get)(&SOFT));
        }
        port::set_figure(profile, key, key, fields, remarks);
    }
    // Linux reports the lesser of the send queue's limit and the receive queue's. If that is as in
    // the profile, the profile knows better.
    let new = &mut profile.limits;
    for (key, send, receive, old) in [
        ("max_qp_wr", &mut new.max_qp_wr, &mut new.max_recv_wr, (old.max_qp_wr, old.max_recv_wr)),
        ("max_sge", &mut new.max_sge, &mut new.max_recv_sge, (old.max_sge, old.max_recv_sge)),
    ] {
        let is_as_before = fields.number(key).is_none() || *send == old.0.min(old.1);
        (*send, *receive) = if is_as_before { old } else { (*send, *send) };
    }
    Ok(())
}

fn lacking(fields: &Fields) -> Vec<&'static str> {
    let flags_of = |profile: &'static Profile| {
        let adapter = move |&link| Adapter::of(Hardware::Named(profile), 0, link);
        profile.port.links.iter().filter_map(adapter).map(|adapter| adapter.attr().capabilities)
    };
    let ours = ALL.iter().copied().flat_map(flags_of).fold(0, |all, flags| all | flags);
    let missing = fields.number("device_cap_flags").unwrap_or(0) & !u64::from(ours);
    let is_positive = |key| fields.number(key).is_some_and(|number| number > 0);
    let others = [
        (fields.number("atomic_cap") == Some(ATOMIC_GLOB), "ATOMIC_GLOB (it has ATOMIC_HCA)"),
        (is_positive("max_tso"), "TSO"),
        (fields.number("transport") == Some(IWARP), "iWARP (it is a RoCE adapter here)"),
    ];
    let flags = FLAGS.map(|(bit, name)| (missing >> bit & 1 == 1, name));
    flags.into_iter().chain(others).filter_map(|(lacks, name)| lacks.then_some(name)).collect()
}
