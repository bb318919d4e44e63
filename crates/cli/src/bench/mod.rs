//! `softverbs bench`: this process and a copy of it, on a fabric of their own.

mod case;
mod control;
mod endpoint;
mod error;
mod report;

use std::io::{self, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use softverbs_os::settings::{FabricName, Settings};
use softverbs_proto::work::Opcode;

use case::Case;
use control::Control;
use endpoint::Endpoint;
pub use error::BenchError;
use error::Result;
use report::Row;

const SIZES: [u32; 4] = [8, 4 << 10, 64 << 10, endpoint::CAPACITY];
/// How long each figure is measured for.
const PERIOD: Duration = Duration::from_millis(100);

fn cases() -> impl Iterator<Item = Case> {
    [("send", Opcode::Send), ("write", Opcode::Write), ("read", Opcode::Read)]
        .into_iter()
        .flat_map(|(name, opcode)| SIZES.map(|size| Case { name, opcode, size }))
}

/// Measures every case, and returns the report.
pub fn run(settings: Settings, json: bool) -> Result<String> {
    let settings = Settings { fabric: FabricName::unique(), ..settings };
    let mut peer = Command::new(std::env::current_exe()?)
        .arg("bench-peer")
        .envs(settings.to_env())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (output, input) = peer.stdin.take().zip(peer.stdout.take()).ok_or(BenchError::PeerEnded)?;
    let control = Control { input: Box::new(BufReader::new(input)), output: Box::new(output) };
    let rows = Endpoint::connect(&settings, control).and_then(|mut end| {
        cases().map(|case| measure(&mut end, case)).collect::<Result<Vec<_>>>()
    });
    if rows.is_err() {
        peer.kill()?;
    }
    let ended_well = peer.wait()?.success();
    softverbs_os::fabric::sweep(&settings);
    let rows = rows?;
    if !ended_well {
        return Err(BenchError::PeerEnded);
    }
    Ok(if json { report::json(&rows) } else { report::table(&rows) })
}

/// The other process. It takes no part in reads and writes, and sleeps through them.
pub fn serve(settings: &Settings) -> Result {
    let control = Control { input: Box::new(io::stdin().lock()), output: Box::new(io::stdout()) };
    let mut end = Endpoint::connect(settings, control)?;
    for case in cases() {
        for echoes in [true, false] {
            end.checked(case, case.opcode != Opcode::Read, |end| {
                while case.opcode == Opcode::Send && end.receive()? {
                    if echoes {
                        end.post(case)?;
                    }
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn measure(end: &mut Endpoint, case: Case) -> Result<Row> {
    let latency = end.checked(case, case.opcode != Opcode::Write, |end| latency(end, case))?;
    let messages_per_second =
        end.checked(case, case.opcode == Opcode::Read, |end| rate(end, case))?;
    Ok(Row { case, latency, messages_per_second })
}

fn latency(end: &mut Endpoint, case: Case) -> Result<Duration> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.is_empty() || start.elapsed() < PERIOD {
        let posted = Instant::now();
        end.post(case)?;
        samples.push(if case.opcode == Opcode::Send {
            end.receive()?;
            posted.elapsed() / 2
        } else {
            end.drain()?;
            posted.elapsed()
        });
    }
    end.finish(case)?;
    samples.sort_unstable();
    Ok(samples[samples.len() / 2])
}

fn rate(end: &mut Endpoint, case: Case) -> Result<f64> {
    const BURST: u32 = 32;
    let (start, mut count) = (Instant::now(), 0);
    while count == 0 || start.elapsed() < PERIOD {
        (0..BURST).try_for_each(|_| end.post(case))?;
        count += BURST;
    }
    end.finish(case)?;
    Ok(f64::from(count) / start.elapsed().as_secs_f64())
}
