//! The benchmark's results, for people and for programs.

use std::time::Duration;

use super::case::Case;

pub struct Row {
    pub case: Case,
    /// The median.
    pub latency: Duration,
    pub messages_per_second: f64,
}

impl Row {
    fn bytes_per_second(&self) -> f64 {
        self.messages_per_second * f64::from(self.case.size)
    }

    fn microseconds(&self) -> f64 {
        self.latency.as_secs_f64() * 1e6
    }
}

pub fn table(rows: &[Row]) -> String {
    let line = |[operation, size, latency, rate, bandwidth]: [&str; 5]| {
        format!("{operation:<9} {size:>7} {latency:>12} {rate:>12} {bandwidth:>14}\n")
    };
    let mut table = line(["operation", "size", "latency", "messages/s", "bandwidth"]);
    for row in rows {
        table += &line([
            row.case.name,
            &size(row.case.size),
            &format!("{:.2} us", row.microseconds()),
            &thousands(row.messages_per_second as u64),
            &format!("{} MB/s", thousands((row.bytes_per_second() / 1e6).round() as u64)),
        ]);
    }
    if cfg!(debug_assertions) {
        table += "\nThis is a debug build; one made with --release is many times faster.";
    }
    table
        + "\nTwo processes, one reliable connection; the destination was checked after each run.\n\
           Latency is the median: half a round trip for send, post to completion otherwise.\n"
}

pub fn json(rows: &[Row]) -> String {
    let object = |row: &Row| {
        format!(
            "  {{\"operation\": \"{}\", \"bytes\": {}, \"latency_us\": {:.3}, \
             \"messages_per_second\": {:.1}, \"bytes_per_second\": {:.0}}}",
            row.case.name,
            row.case.size,
            row.microseconds(),
            row.messages_per_second,
            row.bytes_per_second(),
        )
    };
    let objects: Vec<_> = rows.iter().map(object).collect();
    format!("{{\"results\": [\n{}\n]}}\n", objects.join(",\n"))
}

fn size(bytes: u32) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} B"),
    }
}

fn thousands(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        high => format!("{},{:03}", thousands(high), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_easy_to_read() {
        assert_eq!([8, 1500, 4096, 1 << 20].map(size), ["8 B", "1500 B", "4 KiB", "1 MiB"]);
        assert_eq!([0, 999, 1000, 12_003_040].map(thousands), ["0", "999", "1,000", "12,003,040"]);
    }
}
