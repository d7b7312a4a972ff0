//! Where a server keeps what outlives a connection: its state directory, and a fleet's replay store.

use std::path::PathBuf;

use anyhow::Context;
use etcetera::BaseStrategy;
use quic_hqrt::{RedisReplayStore, SetupError, Trust};

pub(crate) fn default_state_dir() -> anyhow::Result<PathBuf> {
    // systemd's StateDirectory.
    if let Some(folder) = std::env::var_os("STATE_DIRECTORY").map(PathBuf::from)
        && folder.ends_with("hqrt")
    {
        return Ok(folder);
    }
    let base =
        etcetera::choose_base_strategy().context("there is no home directory; give --state-dir")?;
    Ok(base.state_dir().unwrap_or_else(|| base.data_dir()).join("hqrt"))
}

pub(crate) fn fleet_store(url: &str, ca: Option<Trust>) -> Result<RedisReplayStore, SetupError> {
    let url_in_lowercase = url.trim_start().to_ascii_lowercase();
    let is_plain = ["redis:", "redis+"].iter().any(|start| url_in_lowercase.starts_with(start));
    if is_plain && ca.is_some() {
        tracing::warn!("the replay store's CA has no effect: only a rediss:// URL is encrypted");
    }
    RedisReplayStore::new(url, &ca.unwrap_or_default())
}
