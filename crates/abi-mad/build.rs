//! Turns the table of exports into entry stubs.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    softverbs_exports::link::write_stubs(softverbs_exports::IN_MAD_CORE, &[])
}
