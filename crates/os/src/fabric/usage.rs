//! How much of one adapter's resources each process holds.
//!
//! The file has a row of counts for each process, which is valid while its first byte is locked. It
//! has no total, since a process could be killed between changing its row and changing that. Whoever
//! adds to a count sums its column instead, which takes no system call.

use std::net::IpAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::files::wire_prefix;
use super::layout::BLOCKS;
use super::table::{Hold, Table};
use crate::dirs::PrivateDir;
use crate::mapping::Mapped;
use crate::sync::{AtomicU32, Lock};

type Row = [AtomicU32; Usage::COLUMNS];

/// No fabric has more members.
const ROWS: usize = BLOCKS as usize;
/// This row is no process's. Its first count is the last row that any has had, and its lock is held by
/// whoever takes or clears rows.
const HEADER: usize = 0;
/// How long to wait for that lock, whose holder may be stopped.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Usage {
    /// A lock in the file does not exclude the other threads of its holder.
    file: Lock<Table>,
    rows: Mapped<[Row; ROWS]>,
    own: usize,
}

fn place(row: usize) -> u64 {
    (row * size_of::<Row>()) as u64
}

/// Runs `action` while no other process takes or clears rows.
fn in_turn<T>(file: &Table, action: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    while file.try_hold(place(HEADER), Hold::Exclusive) == Ok(false) && start.elapsed() < PATIENCE {
        crate::thread::sleep(Duration::from_micros(200));
    }
    let outcome = action();
    let _ = file.try_hold(place(HEADER), Hold::Nothing);
    outcome
}

impl Usage {
    /// How many resources it can count. A row is then one cache line.
    pub const COLUMNS: usize = 16;

    pub(super) fn open(
        dir: &PrivateDir,
        adapter: &str,
        wire: Option<IpAddr>,
    ) -> Result<Self, Errno> {
        let host = wire.map(|address| wire_prefix(address) + ".").unwrap_or_default();
        let name = format!("{host}{adapter}.usage");
        // Opened twice, since a mapping would keep the locks alive.
        let file = Table::open_named(dir, &name)?;
        let contents = Table::open_named(dir, &name)?.into_shared();
        contents.grow(place(ROWS) as usize)?;
        let rows = Mapped::<[Row; ROWS]>::new(&contents)?;
        let own = in_turn(&file, || {
            for row in HEADER + 1..ROWS {
                if file.try_hold(place(row), Hold::Exclusive)? {
                    contents.reserve(0, place(row + 1) as usize)?;
                    rows[row].iter().for_each(|count| count.store(0, SeqCst));
                    rows[HEADER][0].fetch_max(row as u32, SeqCst);
                    return Ok(row);
                }
            }
            Err(Errno::NOMEM)
        })?;
        Ok(Self { file: Lock::new(file), rows, own })
    }

    /// Adds to this process's count, unless the counts of all would then be above `limit`. The error is
    /// how much the others hold.
    pub fn add(&self, column: usize, amount: u32, limit: u32) -> Result<(), u64> {
        self.try_add(column, amount, limit).or_else(|_| {
            // Some of it may be a dead process's. And two that want the last one refuse each other,
            // until they take turns.
            let file = self.file.lock();
            in_turn(&file, || {
                self.clear_abandoned(&file, column);
                self.try_add(column, amount, limit)
            })
        })
    }

    pub fn subtract(&self, column: usize, amount: u32) {
        self.rows[self.own][column].fetch_sub(amount, SeqCst);
    }

    fn try_add(&self, column: usize, amount: u32, limit: u32) -> Result<(), u64> {
        // SeqCst: of two that add at once, at least one sees what the other has added.
        let own = u64::from(self.rows[self.own][column].fetch_add(amount, SeqCst));
        let others: u64 = self.others(column).map(|(_, count)| u64::from(count.load(SeqCst))).sum();
        if own + others + u64::from(amount) > limit.into() {
            self.subtract(column, amount);
            return Err(others);
        }
        Ok(())
    }

    /// The other processes' rows, each with its count.
    fn others(&self, column: usize) -> impl Iterator<Item = (usize, &AtomicU32)> {
        let last = self.rows[HEADER][0].load(SeqCst) as usize;
        let rows = self.rows.iter().enumerate().skip(HEADER + 1).take(last);
        rows.filter(|&(row, _)| row != self.own).map(move |(row, counts)| (row, &counts[column]))
    }

    fn clear_abandoned(&self, file: &Table, column: usize) {
        for (row, count) in self.others(column).filter(|(_, count)| count.load(SeqCst) > 0) {
            if file.try_hold(place(row), Hold::Exclusive) == Ok(true) {
                count.store(0, SeqCst);
                let _ = file.try_hold(place(row), Hold::Nothing);
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::fabric::Fabric;
    use crate::settings::Settings;

    #[test]
    fn holders_that_race_get_exactly_the_limit_and_it_returns_with_their_end() {
        const LIMIT: u32 = 20_000;
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings { dir: Some(dir.path().into()), ..Settings::default() };
        let fabric = Fabric::join(&settings).unwrap();
        let open = || fabric.usage("adapter", None).unwrap();
        let (racers, last) = ([(); 4].map(|()| open()), open());
        let taken: usize = std::thread::scope(|scope| {
            let threads = racers.each_ref().map(|usage| {
                scope.spawn(|| std::iter::from_fn(|| usage.add(1, 1, LIMIT).ok()).count())
            });
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert_eq!(taken, LIMIT as usize);
        assert_eq!([last.add(0, 1, LIMIT), last.add(1, 1, LIMIT)], [Ok(()), Err(LIMIT.into())]);
        drop(racers);
        let _heir = open();
        assert_eq!([last.add(1, LIMIT, LIMIT), last.add(1, 1, LIMIT)], [Ok(()), Err(0)]);
    }
}
