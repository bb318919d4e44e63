//! Tests that an upload survives a broken connection:
//! `cargo test -p softverbs --example fault_injection`.

use std::time::Duration;

use softverbs::{Access, Device, Error, Fabric, Options, Remote, Result};

const CHUNK: usize = 4;
const TEXT: &[u8; 20] = b"RDMA needs no cables";

/// The code under test. It writes `data` in chunks, and connects again after a failure.
/// Returns the failures that it got over.
fn upload(device: &Device, data: &[u8], to: Remote) -> Result<Vec<Error>> {
    let mut failures = Vec::new();
    let mut connection = device.connected_pair(Options::default())?;
    for (chunk, offset) in data.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
        loop {
            connection.0.write(device.buffer_from(chunk)?, to.offset(offset))?;
            match connection.0.wait(Duration::from_secs(60)) {
                Ok(_) => break,
                Err(error) if failures.len() == 3 => return Err(error),
                Err(error) => failures.push(error),
            }
            connection = device.connected_pair(Options::default())?;
        }
    }
    Ok(failures)
}

/// Uploads under `rule`, and checks what has arrived.
fn upload_with(rule: &str) -> Result<Vec<Error>> {
    let fabric = Fabric::private()?;
    let device = fabric.open()?;
    let region = device.region(TEXT.len(), Access::WRITE)?;
    fabric.add_fault(rule)?;

    let failures = upload(&device, TEXT, region.remote())?;
    let mut arrived = [0; TEXT.len()];
    region.read_at(0, &mut arrived);
    assert_eq!(&arrived, TEXT);
    Ok(failures)
}

fn main() -> Result<()> {
    for failure in upload_with("error,op=write,every=3,status=RETRY_EXC_ERR")? {
        println!("got over: {failure}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use softverbs::{ErrorKind, Status};

    use super::*;

    #[test]
    fn it_goes_on_after_a_failed_write() -> Result<()> {
        let failures = upload_with("error,op=write,nth=3,status=RETRY_EXC_ERR")?;
        let kinds: Vec<_> = failures.iter().map(Error::kind).collect();
        assert_eq!(kinds, [ErrorKind::Failed(Status::RetryExceeded)]);
        Ok(())
    }

    #[test]
    fn it_never_notices_a_lost_message() -> Result<()> {
        assert!(upload_with("drop,op=write,nth=2")?.is_empty());
        Ok(())
    }

    #[test]
    fn it_gives_up_when_nothing_gets_through() {
        let error = upload_with("error,op=write,status=REM_ACCESS_ERR").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Failed(Status::RemoteAccess));
    }
}
