//! The adapter of an enclosing `softverbs run`.

use std::process::Command;

use softverbs::{Access, Fabric, Options, Result};

use crate::PATIENCE;

const ADAPTER: &str = "SOFTVERBS_ADAPTER";

/// It runs itself again for each adapter, since the environment is the whole process's.
#[test]
fn a_pair_connects_within_the_adapters_limits() -> Result<()> {
    let Ok(adapter) = std::env::var(ADAPTER) else {
        for adapter in ["mlx5", "irdma", "mthca", "mana", "erdma"] {
            let link = if adapter == "mthca" { "infiniband" } else { "ethernet" };
            let output = Command::new(std::env::current_exe().unwrap())
                .arg("a_pair_connects_within_the_adapters_limits")
                .env("SOFTVERBS_FABRIC", Fabric::private()?.name())
                .envs([(ADAPTER, adapter), ("SOFTVERBS_LINK", link)])
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(
                output.status.success() && report.contains(" 1 passed"),
                "{adapter}: {output:?}"
            );
        }
        return Ok(());
    };
    let device = Fabric::from_env()?.open()?;
    let (mut client, _server) = device.connected_pair(Options::default())?;
    let region = device.region(5, Access::READ | Access::WRITE)?;
    client.write(device.buffer_from(b"hello")?, region.remote())?;
    client.read(device.buffer(5)?, region.remote())?;
    client.wait(PATIENCE)?;
    assert_eq!(&client.wait(PATIENCE)?.buffer.unwrap()[..], b"hello");
    // Only an IP address would reach another host.
    assert_eq!(client.endpoint().to_string().ends_with("ffff7f560001"), adapter != "mthca");
    Ok(())
}
