//! Finds the profile of a device's driver.

use softverbs_proto::profile::{ALL, Name, Profile};

use crate::listing::Device;

/// Distributions rename devices after their slots, as in `rocep1s0f0`, so the numbers come first.
pub fn profile_of(device: &Device) -> Option<&'static Profile> {
    let number = |key| device.fields.number(key).filter(|&number| number != 0);
    let of_vendor = |vendor| {
        let mut profiles = ALL.iter().filter(|it| u64::from(it.identity.vendor_id) == vendor);
        profiles.next().filter(|_| profiles.next().is_none())
    };
    let of_part = |part| {
        let name = driver_of_part(part)?;
        ALL.iter().find(|profile| profile.name == name)
    };
    let of_name = || {
        let name = device.name.to_ascii_lowercase();
        ALL.iter().find(|profile| match profile.identity.device {
            Name::Numbered(start) | Name::Given(start) => {
                name.starts_with(start.trim_end_matches('_'))
            }
        })
    };
    let by_vendor = number("vendor_id").and_then(of_vendor);
    by_vendor.or_else(|| number("vendor_part_id").and_then(of_part)).or_else(of_name).copied()
}

/// Mellanox has three drivers, and its adapters also appear under the vendor ids of resellers.
/// TrueScale and Omni-Path share a vendor id.
fn driver_of_part(part: u64) -> Option<&'static str> {
    match part {
        0x24f0 | 0x24f1 => Some("hfi1"),
        0x7220 | 0x7322 => Some("ipath"),
        0x5a44 | 0x5e8c | 0x6274 | 0x6278 | 0x6282 => Some("mthca"),
        0x1002..=0x1010 | 0x6340..=0x6372 | 0x6732..=0x676e => Some("mlx4"),
        0x1011..=0x102f | 0x2101 | 0xa2d2..=0xa2df => Some("mlx5"),
        _ => None,
    }
}
