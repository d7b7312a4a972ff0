//! A real server, which each test starts for itself.

use std::ffi::OsString;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::harness::*;

static PROGRAM: LazyLock<OsString> = LazyLock::new(|| {
    let names = match std::env::var_os("VALKEY").filter(|name| !name.is_empty()) {
        Some(name) => vec![name],
        None => vec!["valkey-server".into(), "redis-server".into()],
    };
    let runs = |name: &OsString| Command::new(name).arg("--version").output().is_ok();
    let advice = "install valkey-server or redis-server, or name one in $VALKEY";
    names.into_iter().find(runs).unwrap_or_else(|| panic!("there is no store to test: {advice}"))
});

pub(crate) struct Valkey {
    pub(crate) port: u16,
    process: Option<Child>,
    folder: TempDir,
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Valkey {
    pub(crate) async fn start() -> Self {
        Self::with(&[]).await
    }

    pub(crate) async fn with(flags: &[&str]) -> Self {
        let mut server = Self::stopped();
        server.run(flags).await;
        server
    }

    pub(crate) fn stopped() -> Self {
        Self { port: free_port(), process: None, folder: tempfile::tempdir().unwrap() }
    }

    /// Watches `primary`, under the name `main`.
    pub(crate) async fn sentinel(primary: &Self, more_settings: &str) -> Self {
        let mut server = Self::stopped();
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 2000\n{more_settings}\n",
            primary.port
        );
        std::fs::write(server.folder.path().join("sentinel.conf"), settings).unwrap();
        server.spawn(&["sentinel.conf", "--sentinel"], "+monitor").await;
        server
    }

    /// Loads the snapshot, if `SAVE` has made one.
    pub(crate) async fn run(&mut self, flags: &[&str]) {
        let usual = ["--save", "", "--repl-diskless-sync-delay", "0", "--rdbcompression", "no"];
        self.spawn(&[&usual, flags].concat(), "Ready to accept").await;
    }

    async fn spawn(&mut self, arguments: &[&str], ready: &str) {
        let log = self.folder.path().join("log");
        let mut command = Command::new(&*PROGRAM);
        command.args(arguments).args(["--bind", "127.0.0.1", "--port", &self.port.to_string()]);
        command.current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(std::fs::File::create(&log).unwrap());
        let process = self.process.insert(command.spawn().unwrap());
        until("the store has started", || {
            let log = std::fs::read_to_string(&log).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "the store has ended:\n{log}");
            log.contains(ready) && TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        })
        .await;
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// A node's connection, which is up.
    pub(crate) async fn store(&self) -> Arc<RedisReplayStore> {
        connected(parse(&self.url())).await
    }

    pub(crate) fn try_ask<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    pub(crate) fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_ask(command).unwrap()
    }

    pub(crate) fn tell(&self, command: &str) {
        self.ask::<redis::Value>(command);
    }

    pub(crate) fn shards(&self) -> Vec<String> {
        self.ask("KEYS hqrt:replay:v2:*")
    }

    /// The ID and the secret of each unspent ticket.
    pub(crate) fn secrets(&self) -> Vec<(SecretId, TicketSecret)> {
        let members =
            |key| self.ask::<Vec<Vec<u8>>>(&format!("ZRANGE {key} {} +inf BYSCORE", 1u64 << 42));
        let split = |member: Vec<u8>| {
            (*member.first_chunk().unwrap(), TicketSecret::new(*member.last_chunk().unwrap()))
        };
        self.shards().into_iter().flat_map(members).map(split).collect()
    }

    /// Whether a thief who copies all of the store gets this secret.
    pub(crate) fn dump_has(&self, secret: &TicketSecret) -> bool {
        self.tell("SAVE");
        let dump = std::fs::read(self.folder.path().join("dump.rdb")).unwrap();
        dump.windows(32).any(|bytes| bytes == secret.expose())
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.ask::<String>("INFO replication").contains("role:master")
    }

    pub(crate) async fn follow(&self, primary: &Self) {
        self.tell(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
        self.until_copied().await;
    }

    pub(crate) async fn until_copied(&self) {
        let has_copied = || {
            let info = self.try_ask::<String>("INFO replication");
            info.is_ok_and(|info| info.contains("master_link_status:up"))
        };
        until("the replica has its copy", has_copied).await;
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        self.kill();
    }
}
