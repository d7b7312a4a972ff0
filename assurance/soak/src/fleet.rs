//! The processes under test: two nodes that share ticket keys, and their replay store.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, bail};
use quic_hqrt::{Certificates, TicketKeyFile, Trust};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::origin;
use crate::sync::lock;

pub(crate) const HOST: &str = "soak.test";

/// The name of the static file, and the connection whose page it holds.
pub(crate) const FILE: u64 = 1;

const START_ATTEMPTS: u32 = 600;
const START_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Fleet {
    /// The first is never killed, so that a leak has the whole run to show.
    pub(crate) nodes: [Process; 2],
    pub(crate) store: Process,
    pub(crate) keys: TicketKeyFile,
    certificates: Certificates,
    _folder: TempDir,
}

pub(crate) struct Process {
    pub(crate) address: SocketAddr,
    /// A node's metrics, or the store's one port.
    status_address: SocketAddr,
    command: Mutex<Command>,
    child: Mutex<Option<Child>>,
    log: PathBuf,
}

impl Fleet {
    pub(crate) async fn start(
        hqrt: &Path,
        store: &Path,
        origin: SocketAddr,
    ) -> anyhow::Result<Self> {
        let (folder, certificates) = (TempDir::new()?, Certificates::request([HOST]).issue()?);
        let path = folder.path();
        certificates.write_to(path)?;
        let keys = TicketKeyFile::at(path.join("ticket-keys.json"));
        keys.create()?;
        fs::create_dir(path.join("files"))?;
        fs::write(path.join(format!("files/{FILE}")), origin::page(FILE))?;

        let store_address = free_address()?;
        let mut command = Command::new(store);
        command.args(["--bind", "127.0.0.1", "--port", &store_address.port().to_string()]);
        command.args(["--save", "", "--dir"]).arg(path);
        let store = Process::new(command, store_address, store_address, path.join("store.log"));
        store.start().await?;

        let start_node = async |name: &str| {
            let (address, metrics) = (free_address()?, free_address()?);
            let config = path.join(format!("{name}.toml"));
            let text = format!(
                include_str!("node.toml"),
                address = address,
                metrics = metrics,
                name = name,
                store = store_address,
                host = HOST,
                origin = origin,
            );
            fs::write(&config, text)?;
            let mut command = Command::new(hqrt);
            command.args(["serve", "--config"]).arg(config);
            command.env_remove("QLOGDIR").env_remove("SSLKEYLOGFILE");
            let node = Process::new(command, address, metrics, path.join(format!("{name}.log")));
            node.start().await.map(|()| node)
        };
        let nodes = [start_node("steady").await?, start_node("restarted").await?];
        Ok(Self { nodes, store, keys, certificates, _folder: folder })
    }

    pub(crate) fn addresses(&self) -> [SocketAddr; 2] {
        self.nodes.each_ref().map(|node| node.address)
    }

    pub(crate) fn trust(&self) -> anyhow::Result<Trust> {
        Ok(self.certificates.trust()?)
    }
}

impl Process {
    fn new(
        command: Command,
        address: SocketAddr,
        status_address: SocketAddr,
        log: PathBuf,
    ) -> Self {
        Self { address, status_address, command: Mutex::new(command), child: Mutex::default(), log }
    }

    pub(crate) async fn start(&self) -> anyhow::Result<()> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let child = {
            let mut command = lock(&self.command);
            let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn();
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?
        };
        *lock(&self.child) = Some(child);
        for _ in 0..START_ATTEMPTS {
            if self.has_crashed() {
                break;
            }
            if TcpStream::connect(self.status_address).await.is_ok() {
                return Ok(());
            }
            sleep(START_PAUSE).await;
        }
        bail!("nothing listens on {}: {}", self.status_address, self.log()?.trim())
    }

    /// The process ID, which changes at each restart. `None` after a kill.
    pub(crate) fn pid(&self) -> Option<u32> {
        lock(&self.child).as_ref().map(Child::id)
    }

    pub(crate) fn has_crashed(&self) -> bool {
        lock(&self.child).as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)))
    }

    pub(crate) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        // Once a crashed child has been waited for, its ID may be another process's.
        let id = (!self.has_crashed()).then(|| lock(&self.child).as_ref().map(Pid::from_child));
        Ok(id.flatten().map_or(Ok(()), |id| kill_process(id, signal))?)
    }

    pub(crate) fn kill(&self) {
        if let Some(mut child) = lock(&self.child).take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }

    pub(crate) fn log(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }

    /// Has the store run a command, and gives its answer.
    pub(crate) async fn execute(&self, command: &str) -> anyhow::Result<String> {
        self.query(&format!("{command}\r\nQUIT\r\n")).await
    }

    /// The sum of a node's series that have this name and this text among their labels.
    pub(crate) async fn metric(&self, name: &str, label: &str) -> anyhow::Result<u64> {
        let page = self.query("GET /metrics HTTP/1.0\r\n\r\n").await?;
        let series = page.lines().filter(|line| line.starts_with(name) && line.contains(label));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>()
            as u64)
    }

    async fn query(&self, request: &str) -> anyhow::Result<String> {
        let (mut stream, mut answer) =
            (TcpStream::connect(self.status_address).await?, String::new());
        stream.write_all(request.as_bytes()).await?;
        stream.read_to_string(&mut answer).await?;
        Ok(answer)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Below the ports that the kernel gives to outgoing connections, which could take it during a kill.
fn free_address() -> anyhow::Result<SocketAddr> {
    let addresses = (0..100).map(|_| (Ipv4Addr::LOCALHOST, fastrand::u16(10_000..32_000)).into());
    let is_free = |at: &SocketAddr| TcpListener::bind(at).is_ok() && UdpSocket::bind(at).is_ok();
    addresses.into_iter().find(is_free).context("there is no free port on loopback")
}
