use std::time::Instant;

use softverbs::Access;

use super::*;

/// How long it takes to write 100,000 bytes, which are 0.8 Mb.
fn time_to_write(fabric: Fabric, options: Options) -> Result<Duration> {
    let device = fabric.open()?;
    let (mut client, _server) = device.connected_pair(options)?;
    let (region, data) = (device.region(100_000, Access::WRITE)?, vec![7; 100_000]);
    let (buffer, start) = (device.buffer_from(&data)?, Instant::now());
    client.write(buffer, region.remote())?;
    client.wait(PATIENCE)?;
    assert_eq!(contents(&region), data);
    Ok(start.elapsed())
}

#[test]
fn a_write_takes_its_time_on_the_cable_and_four_delays() -> Result<()> {
    let fabric = Fabric::private_with_timing("40Mb/s", Duration::from_millis(5))?;
    assert!(time_to_write(fabric, Options::default())? >= Duration::from_millis(20 + 4 * 5));
    Ok(())
}

#[test]
fn a_rate_limit_holds() -> Result<()> {
    let options = Options::default().rate_limit(Some(20_000_000));
    assert!(time_to_write(Fabric::private()?, options)? >= Duration::from_millis(40));
    Ok(())
}

#[test]
fn a_path_that_outlasts_the_retries_fails_the_request() -> Result<()> {
    let fabric = Fabric::private_with_timing("unlimited", Duration::from_millis(5))?;
    let options = Options::default().ack_timeout(Duration::from_millis(1));
    let failed = ErrorKind::Failed(softverbs::Status::RetryExceeded);
    expect(time_to_write(fabric, options), failed, "needs at least 20.0ms on this path");
    Ok(())
}

#[test]
fn values_out_of_range_are_refused() -> Result<()> {
    let refusal = |rate, seconds| {
        Fabric::private_with_timing(rate, Duration::from_secs(seconds)).unwrap_err().to_string()
    };
    assert!(refusal("25", 0).contains("with a unit") && refusal("1Gb/s", 11).contains("10 s"));
    let error = rig_with(Options::default().rate_limit(Some(999))).err().unwrap();
    assert!(error.to_string().contains("from 1 kb/s"), "{error}");
    Ok(())
}
