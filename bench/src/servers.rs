//! The other programs that studies run, and the servers among them, on loopback.

use std::fmt;
use std::fs::File;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use quic_hqrt::{Certificates, ClientConfig, Connecting};
use tempfile::TempDir;

use crate::scheme::{ANY_PORT, BIG, HOST, PAGES, SMALL};

const START_TIMEOUT: Duration = Duration::from_secs(20);

const CADDYFILE: &str = "{
    admin off
    auto_https off
    ocsp_stapling off
    persist_config off
    default_bind 127.0.0.1
    servers {
        protocols h1 h3
    }
}
https://:PORT {
    tls cert.pem key.pem
    file_server {
        root files
    }
}
";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Program {
    Hqrt,
    Library,
    Quinn,
    Caddy,
    StockQuiche,
    /// The only one that is not a server.
    QuicGoLoad,
}

/// What the servers serve, and with which certificate: [`SMALL`] bytes at `/`, [`BIG`] at `/big`,
/// and each of [`PAGES`] under its size.
pub(crate) struct Site {
    directory: TempDir,
    pub(crate) certificates: Certificates,
}

/// It is killed when dropped.
pub(crate) struct Server {
    pub(crate) program: Program,
    pub(crate) address: SocketAddr,
    process: Child,
}

impl Program {
    /// From its variable, or else beside this program, or else on the PATH.
    pub(crate) fn path(self) -> anyhow::Result<PathBuf> {
        let (variable, name) = match self {
            Self::Hqrt => ("HQRT", "hqrt"),
            Self::Library => ("LIBRARY_SERVER", "library-server"),
            Self::Quinn => ("QUINN_SERVER", "quinn-server"),
            Self::Caddy => ("CADDY", "caddy"),
            Self::StockQuiche => ("STOCK_QUICHE", "stock-quiche"),
            Self::QuicGoLoad => ("QUIC_GO_LOAD", "quic-go-load"),
        };
        if let Some(named) = std::env::var_os(variable).filter(|named| !named.is_empty()) {
            return std::fs::canonicalize(&named)
                .with_context(|| format!("{variable} is {}", named.display()));
        }
        let directories = std::env::var_os("PATH").unwrap_or_default();
        let on_path = std::env::split_paths(&directories).map(|directory| directory.join(name));
        let mut places = [std::env::current_exe()?.with_file_name(name)].into_iter().chain(on_path);
        places.find(|place| place.is_file()).with_context(|| {
            format!("cannot find {name}; `make bench` provides it, or set {variable} to its path")
        })
    }

    pub(crate) fn version(self) -> anyhow::Result<String> {
        let output = Command::new(self.path()?).arg("--version").output()?.stdout;
        let text = String::from_utf8_lossy(&output);
        // Caddy gives no name, and adds a checksum.
        let version = text.split(" h1:").next().unwrap_or_default().trim();
        Ok(if self == Self::Caddy { format!("{self} {version}") } else { version.into() })
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Hqrt => "hqrt serve",
            Self::Library => "the library alone",
            Self::Quinn => "quinn",
            Self::Caddy => "Caddy",
            Self::StockQuiche => "unpatched quiche",
            Self::QuicGoLoad => "quic-go",
        })
    }
}

impl Site {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let (directory, certificates) = (TempDir::new()?, Certificates::request([HOST]).issue()?);
        certificates.write_to(directory.path())?;
        let files = directory.path().join("files");
        std::fs::create_dir(&files)?;
        let pages = PAGES.map(|size| (size.to_string(), size));
        for (name, size) in
            [("index.html".into(), SMALL), ("big".into(), BIG)].into_iter().chain(pages)
        {
            std::fs::write(files.join(name), vec![b'x'; size])?;
        }
        Ok(Self { directory, certificates })
    }

    /// It has ca.pem.
    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A server with one thread of work.
    pub(crate) fn start(&self, program: Program) -> anyhow::Result<Server> {
        self.launch(program, if program == Program::Hqrt { &["--workers=1"] } else { &[] }, false)
    }

    /// `hqrt serve`, with its defaults apart from `flags`.
    pub(crate) fn serve(&self, flags: &[&str]) -> anyhow::Result<Server> {
        self.launch(Program::Hqrt, flags, false)
    }

    /// `hqrt serve` with one thread of work, which runs only while the clients leave a core free.
    pub(crate) fn serve_at_lowest_priority(&self) -> anyhow::Result<Server> {
        self.launch(Program::Hqrt, &["--workers=1"], true)
    }

    fn launch(&self, program: Program, flags: &[&str], is_nice: bool) -> anyhow::Result<Server> {
        let address = free_address()?;
        let (listen, port) = (address.to_string(), address.port().to_string());
        let mut command = Command::new("nice");
        command.args(["-n", if is_nice { "19" } else { "0" }]).arg(program.path()?);
        match program {
            Program::Hqrt => command
                .args(["serve", "--listen", &listen, "--state-dir", &format!("state-{port}")])
                .args(["--cert", "cert.pem", "--key", "key.pem"])
                .args((!flags.contains(&"--proxy")).then_some("--root=files")),
            Program::Caddy => {
                let file = self.directory().join("Caddyfile");
                std::fs::write(file, CADDYFILE.replace("PORT", &port))?;
                let homes = ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];
                command
                    .arg("run")
                    .env("GOMAXPROCS", "1")
                    .envs(homes.map(|home| (home, self.directory())))
            }
            _ => command.args([&listen, "cert.pem", "key.pem"]),
        };
        let log = self.directory().join(format!("{port}.log"));
        command.args(flags).current_dir(self.directory());
        command.env_remove("QLOGDIR").env_remove("SSLKEYLOGFILE");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let process = command.spawn().with_context(|| format!("cannot start {program}"))?;
        let mut server = Server { program, address, process };

        let config =
            ClientConfig::builder().trust(self.certificates.trust()?).alpn(["h3"]).build()?;
        let start = Instant::now();
        while server.process.try_wait()?.is_none() && start.elapsed() < START_TIMEOUT {
            // Not at once, or the client's socket could take the port.
            std::thread::sleep(Duration::from_millis(200));
            // On a thread of its own, because the caller may be inside a runtime.
            let attempt =
                std::thread::scope(|scope| scope.spawn(|| handshake(&config, address)).join());
            if matches!(attempt, Ok(Ok(()))) {
                return Ok(server);
            }
        }
        bail!("{program} did not start serving: {}", std::fs::read_to_string(log)?.trim())
    }
}

/// Free for TCP too, on which `hqrt serve` and Caddy also listen.
fn free_address() -> anyhow::Result<SocketAddr> {
    let attempt = |_| UdpSocket::bind(TcpListener::bind(ANY_PORT)?.local_addr()?)?.local_addr();
    (0..100).map(attempt).find_map(Result::ok).context("no port is free for both TCP and UDP")
}

#[tokio::main(flavor = "current_thread")]
async fn handshake(config: &ClientConfig, address: SocketAddr) -> anyhow::Result<()> {
    const H3_NO_ERROR: u64 = 0x100;
    let connection = Connecting::dial(config, HOST, 443).addresses([address]).await?;
    connection.close(H3_NO_ERROR, b"");
    connection.closed().await;
    Ok(())
}

impl Server {
    pub(crate) fn process_id(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
