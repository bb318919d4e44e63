//! Fabrics, and their fault rules.

use std::fmt;
use std::time::Duration;

use softverbs_device::{Context, status};
use softverbs_fault::{MAX_RULES, Rule};
use softverbs_observe::calls::Scoped;
use softverbs_os::fabric::Fabric as Hold;
use softverbs_os::settings::{FabricName, Settings, parse_rate};
use softverbs_timing::Cable;

use crate::error::{Attempt, admit};
use crate::{Device, Error, Result};

/// A simulated network. Queue pairs can connect only within one.
///
/// It lasts while any process has it, or anything that was made from it.
pub struct Fabric {
    name: String,
    settings: Settings,
    adapter: softverbs_device::Device,
    /// Keeps the fabric, and its rules, while no device is open.
    context: Context,
}

impl Fabric {
    /// Makes a fabric that nobody else is on, so that tests can run side by side.
    ///
    /// It reads no environment variable but `SOFTVERBS_DIR`, and it prints no explanations: errors
    /// carry them.
    pub fn private() -> Result<Self> {
        Self::private_with_seed(0)
    }

    /// Like [`Self::private`], which uses seed 0. Rules with a `rate` make the same choices for
    /// the same seed.
    pub fn private_with_seed(seed: u64) -> Result<Self> {
        Self::join(Settings { seed, ..plain_settings(FabricName::unique()) })
    }

    /// Like [`Self::private_with_seed`], with adapters that take the freedoms of hardware, as under
    /// `softverbs run --chaos`. `freedoms` is `"all"`, or names with commas between them.
    ///
    /// ```
    /// for seed in 1..=20 {
    ///     let fabric = softverbs::Fabric::private_with_chaos("early-ack,qp-order", seed)?;
    ///     // The test goes here, and names the seed if it fails.
    /// #   drop(fabric);
    /// }
    /// # Ok::<(), softverbs::Error>(())
    /// ```
    pub fn private_with_chaos(freedoms: &str, seed: u64) -> Result<Self> {
        let chaos = freedoms.parse().map_err(Error::invalid)?;
        Self::join(Settings { chaos, seed, ..plain_settings(FabricName::unique()) })
    }

    /// Like [`Self::private`], with a cable between the adapter and its switch, as under
    /// `softverbs run --rate RATE --delay TIME`. `rate` is such as `"25Gb/s"`, or `"unlimited"`. A
    /// request and its answer take four delays.
    ///
    /// ```
    /// # use std::time::{Duration, Instant};
    /// # use softverbs::{Access, Fabric, Options};
    /// let fabric = Fabric::private_with_timing("1Gb/s", Duration::from_millis(1))?;
    /// let device = fabric.open()?;
    /// let (mut client, _server) = device.connected_pair(Options::default())?;
    /// let (region, start) = (device.region(5, Access::WRITE)?, Instant::now());
    /// client.write(device.buffer_from(b"hello")?, region.remote())?;
    /// client.wait(Duration::from_secs(60))?;
    /// assert!(start.elapsed() >= Duration::from_millis(4));
    /// # Ok::<(), softverbs::Error>(())
    /// ```
    pub fn private_with_timing(rate: &str, delay: Duration) -> Result<Self> {
        let rate = parse_rate(rate).map_err(Error::invalid)?;
        let too_long = || Error::invalid("a cable's delay is at most 10 s");
        let delay = Cable::checked_delay(delay).ok_or_else(too_long)?;
        let cable = Cable { rate: Some(rate), delay: Some(delay), since: 0 };
        Self::join(Settings { cable, ..plain_settings(FabricName::unique()) })
    }

    /// Joins the fabric with this name, or makes it. Other processes of this user meet there,
    /// those under `softverbs run --fabric NAME` included. Otherwise it is like a private one.
    ///
    /// On a fabric that was created from a topology, the process is on the first host.
    pub fn named(name: &str) -> Result<Self> {
        Self::join(plain_settings(name.parse().map_err(Error::invalid)?))
    }

    /// Joins the fabric of the enclosing `softverbs run`, with all its options. Outside one, that
    /// is the user's default fabric.
    pub fn from_env() -> Result<Self> {
        Self::join(Settings::from_env().trying_to("join the fabric")?)
    }

    fn join(settings: Settings) -> Result<Self> {
        let adapters = softverbs_device::Device::find(&settings).trying_to("join the fabric")?;
        let adapter = adapters.into_iter().next();
        let adapter = adapter.ok_or_else(|| Error::invalid("the host has no adapter"))?;
        let context = adapter.open().trying_to("join the fabric")?;
        Ok(Self { name: settings.fabric.to_string(), settings, adapter, context })
    }

    /// What another process passes to [`Self::named`], or to `softverbs status --fabric`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Opens the first adapter. Each call gives a device that shares nothing with the others.
    pub fn open(&self) -> Result<Device> {
        admit(&self.context, "ibv_open_device", self.adapter.scope())?;
        Device::new(self.adapter.open().trying_to("open the device")?)
    }

    /// Applies a rule to everything on the fabric from now on, as `softverbs fault add` does.
    ///
    /// ```
    /// # let fabric = softverbs::Fabric::private()?;
    /// fabric.add_fault("error,op=send,nth=3,status=RETRY_EXC_ERR")?;
    /// fabric.add_fault("fail,call=ibv_reg_mr,errno=ENOMEM")?;
    /// assert!(fabric.open()?.buffer(64).is_err());
    /// # Ok::<(), softverbs::Error>(())
    /// ```
    pub fn add_fault(&self, rule: &str) -> Result<()> {
        let rule: Rule = rule.parse().map_err(Error::invalid)?;
        if self.hold()?.add_rule(&rule).trying_to("add the rule")?.is_some() {
            status::await_rule(&self.settings, &rule).trying_to("add the rule")
        } else {
            Err(Error::invalid(format_args!("a fabric takes at most {MAX_RULES} rules")))
        }
    }

    /// Removes the rules that were added. Ports come up again; what has failed stays so.
    pub fn clear_faults(&self) -> Result<()> {
        self.hold()?.clear_rules().trying_to("clear the rules")
    }

    fn hold(&self) -> Result<Hold> {
        Hold::join(&self.settings).trying_to("reach the fabric")
    }
}

fn plain_settings(fabric: FabricName) -> Settings {
    Settings { dir: Settings::dir_from_env(), fabric, quiet: true, ..Settings::default() }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fabric").field(&self.name).finish()
    }
}
