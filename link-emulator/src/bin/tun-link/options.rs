//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use link_emulator::{IpPath, Path, Rebinding};

/// Joins two new TUN devices, `left` for the client and `right` for the server, by a bad link.
///
/// Run it in a network namespace of its own. It prints "ready" once the devices exist, and they can
/// then be moved to other namespaces. It ends when its input does. The input line "replay PORT"
/// sends the client's latest 0-RTT flight again from that port. Times count from the first packet.
#[derive(clap::Parser)]
#[command(name = "tun-link")]
pub(crate) struct Options {
    /// Where to write trace_node_left.pcap and trace_node_right.pcap
    #[arg(long, value_name = "DIR")]
    pub(crate) captures: PathBuf,
    /// The delay each way
    #[arg(long, value_name = "MS", default_value = "15", value_parser = milliseconds)]
    delay: Duration,
    /// The rate each way, which counts IP packets and two bytes of framing for each
    #[arg(long, value_name = "KBIT/S", default_value_t = 10_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How many packets may wait each way
    #[arg(long, value_name = "PACKETS", default_value_t = 25)]
    queue: usize,
    /// The share of datagrams that are lost
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = chance)]
    loss: f64,
    /// The share of datagrams in which one of the first 51 bytes is changed
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = chance)]
    corruption: f64,
    /// The maximum number of consecutive datagrams that are lost or corrupted
    #[arg(long, value_name = "DATAGRAMS")]
    burst: Option<u32>,
    /// The client's datagrams to drop, counting from 1
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    drop_to_server: Vec<u64>,
    /// The server's datagrams to drop, counting from 1
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    drop_to_client: Vec<u64>,
    /// Let nothing through from one time to another, in milliseconds
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"], value_parser = milliseconds)]
    blackhole: Vec<Duration>,
    /// Change the client's port at one time and then at intervals, in milliseconds
    #[arg(long, num_args = 2, value_names = ["FIRST", "INTERVAL"], value_parser = milliseconds)]
    rebind: Vec<Duration>,
    /// Change its address too
    #[arg(long, requires = "rebind")]
    rebind_address: bool,
    /// The same seed gives the same outcomes for the same sequence of datagrams
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Options {
    pub(crate) fn path(&self) -> IpPath {
        let mut path = Path::default().each_way(|link| {
            link.delay = self.delay;
            link.bottleneck = Some((u64::from(self.rate) * 1000, self.queue));
            link.loss = self.loss;
            link.corruption = self.corruption;
            link.corruption_reach = Some(51);
            link.longest_burst = self.burst;
            link.blackhole = self.blackhole.last_chunk().map(|&[from, to]| from..to);
        });
        path.to_server.drops = self.drop_to_server.iter().map(|number| number - 1).collect();
        path.to_client.drops = self.drop_to_client.iter().map(|number| number - 1).collect();
        path.seed = self.seed;
        let rebinding = self.rebind.last_chunk().map(|&[first, interval]| Rebinding {
            first,
            interval,
            changes_address: self.rebind_address,
        });
        IpPath::new(path, rebinding)
    }
}

fn milliseconds(text: &str) -> Result<Duration, &'static str> {
    let count: u32 = text.parse().map_err(|_| "expected a whole number of milliseconds")?;
    Ok(Duration::from_millis(count.into()))
}

fn chance(text: &str) -> Result<f64, &'static str> {
    let percent = text.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent: f64| percent / 100.0).ok_or("expected a number from 0 to 100")
}
