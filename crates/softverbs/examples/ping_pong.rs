//! Two processes bounce a counter between them: `cargo run -p softverbs --example ping_pong`.
//!
//! The first starts the second, and they exchange their endpoints through pipes.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use softverbs::{Fabric, Operation, Options, QueuePair};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result {
    if let Some(name) = std::env::args().nth(1) {
        return play(&Fabric::named(&name)?, 1, io::stdin().lock(), io::stdout());
    }
    let fabric = Fabric::private()?;
    let mut peer = Command::new(std::env::current_exe()?)
        .arg(fabric.name())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (from_peer, to_peer) = peer.stdout.take().zip(peer.stdin.take()).ok_or("no pipes")?;

    let start = Instant::now();
    play(&fabric, 0, BufReader::new(from_peer), to_peer)?;
    if !peer.wait()?.success() {
        return Err("the peer has failed".into());
    }
    println!("{ROUNDS} round trips in {:.1?}", start.elapsed());
    Ok(())
}

/// Sends every other number from `first` on, and expects those in between.
fn play(fabric: &Fabric, first: u64, input: impl BufRead, output: impl Write) -> Result {
    let device = fabric.open()?;
    let mut qp = device.queue_pair(Options::default())?;
    connect(&mut qp, input, output)?;

    // One buffer goes out and comes back, turn by turn.
    let mut ball = device.buffer(8)?;
    for number in 0..2 * ROUNDS {
        if number % 2 == first {
            ball.copy_from_slice(&number.to_be_bytes());
            qp.send(ball)?;
        } else {
            qp.receive(ball)?;
        }
        let completion = qp.wait(PATIENCE)?;
        ball = completion.buffer.ok_or("no buffer")?;
        if completion.operation == Operation::Receive {
            assert_eq!(*ball, number.to_be_bytes());
        }
    }
    Ok(())
}

fn connect(qp: &mut QueuePair, input: impl BufRead, mut output: impl Write) -> Result {
    let mut lines = input.lines();
    writeln!(output, "{}", qp.endpoint())?;
    qp.connect(lines.next().ok_or("the peer has gone")??.parse()?)?;
    // A queue pair does not answer until it is connected too.
    writeln!(output, "ready")?;
    lines.next().ok_or("the peer has gone")??;
    Ok(())
}
