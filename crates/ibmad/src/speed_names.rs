//! The names of link widths and speeds.

// Names by bit.
pub(crate) const WIDTHS: &[&str] = &["1X", "4X", "8X", "12X", "2X"];
pub(crate) const LEGACY: &[&str] = &["2.5 Gbps", "5.0 Gbps", "10.0 Gbps"];
/// LinkSpeedExt has the first five bits, and LinkSpeedExt2 follows.
pub(crate) const EXTENDED: &[&str] =
    &["14.0625 Gbps", "25.78125 Gbps", "53.125 Gbps", "106.25 Gbps", "", "212.5 Gbps"];

pub(crate) const NONE: &str = "No Extended Speed";
/// In LinkSpeedExtEnabled.
pub(crate) const DISABLED: i32 = 30;

pub(crate) fn one_of(names: &[&str], value: i32) -> String {
    let name = names.get(value.trailing_zeros() as usize).filter(|name| !name.is_empty());
    match name {
        Some(name) if value.count_ones() == 1 => (*name).into(),
        _ => format!("undefined ({value})"),
    }
}

pub(crate) fn any_of(names: &[&str], mask: i32) -> String {
    let set = (0..).zip(names).filter(|(bit, name)| mask >> bit & 1 != 0 && !name.is_empty());
    let undefined = (mask == 0 || mask >> names.len() != 0).then(|| format!("undefined ({mask})"));
    set.map(|(_, name)| *name).chain(undefined.as_deref()).collect::<Vec<_>>().join(" or ")
}
