//! Measurements that are no grid: the paper's other tables, and other servers.

mod amortisation;
mod concurrency;
mod heap;
mod messages;
mod operations;
mod peer_cost;
mod peer_servers;
mod peer_tail;
mod table;

use serde::Deserialize;

pub(super) use self::table::Table;

#[derive(Clone, Copy, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Study {
    /// The time of each cryptographic operation (Tables 6 and 10)
    Operations,
    /// The sizes of handshake messages (Table 11)
    Messages,
    /// Memory for each connection (Table 4)
    Heap,
    /// The cost of a first visit, spread over later ones (Table 12)
    Amortisation,
    /// Throughput and CPU with up to 10,000 clients (Tables 8, 9 and 16)
    Concurrency,
    /// Server CPU against quinn, Caddy and unpatched quiche
    PeerCost,
    /// The first byte at 10 % loss, against the same servers
    PeerTail,
}

impl Study {
    /// Prints its tables, and returns them.
    pub(crate) fn run(self) -> anyhow::Result<Vec<Table>> {
        let tables = match self {
            Self::Operations => operations::measure()?,
            Self::Messages => vec![messages::measure()?],
            Self::Heap => vec![heap::measure()?],
            Self::Amortisation => vec![amortisation::measure()?],
            Self::Concurrency => concurrency::measure()?,
            Self::PeerCost => peer_cost::measure()?,
            Self::PeerTail => vec![peer_tail::measure()?],
        };
        tables.iter().for_each(|table| println!("\n{table}"));
        Ok(tables)
    }

    pub(super) fn check_programs(self) -> anyhow::Result<()> {
        match self {
            Self::PeerCost | Self::PeerTail => {
                peer_servers::Kind::ALL.iter().try_for_each(|kind| kind.program().map(drop))
            }
            _ => Ok(()),
        }
    }
}
