//! Turns the table of wrapped calls into entry stubs, and into the means to find their originals.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    softverbs_exports::real::write_sources()
}
