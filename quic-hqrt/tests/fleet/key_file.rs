//! H15 with a fleet's key file.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use TicketKeyState::*;
use serde_json::Value;

use crate::harness::*;

const HOUR: u64 = 3600;

struct Setting {
    fleet: Fleet,
    file: TicketKeyFile,
    path: PathBuf,
    folder: tempfile::TempDir,
}

impl Setting {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("keys.json");
        let file = TicketKeyFile::at(&path);
        file.create().unwrap();
        Self { fleet: Fleet::new(), file, path, folder }
    }

    /// A node that follows `path`. Its keys become `fleet.keys`.
    fn node_at(&mut self, path: &Path) -> Node {
        self.fleet.keys = TicketKeys::from_fleet_file(path).unwrap();
        self.fleet.node_without_a_store()
    }

    fn node(&mut self) -> Node {
        self.node_at(&self.path.clone())
    }

    /// A node that gets no later version of the file.
    fn node_with_a_copy(&mut self) -> Node {
        let copy = self.folder.path().join("copy.json");
        fs::copy(&self.path, &copy).unwrap();
        self.node_at(&copy)
    }

    async fn connect(&self, node: &Node) -> HandshakeKind {
        self.fleet.handshake(node).await.kind
    }

    /// Makes the file as it would be this much later.
    fn age(&self, seconds: u64) {
        let mut file: Value = serde_json::from_slice(&fs::read(&self.path).unwrap()).unwrap();
        for key in file["keys"].as_array_mut().unwrap() {
            for time in ["seals_from", "seals_until", "expires"] {
                key[time] = (key[time].as_u64().unwrap() - seconds).into();
            }
        }
        fs::write(&self.path, file.to_string()).unwrap();
    }

    fn states(&self) -> Vec<TicketKeyState> {
        self.file.list().unwrap().iter().map(|key| key.state).collect()
    }
}

#[tokio::test]
async fn nodes_that_share_only_the_keys_resume_with_neither_hops_nor_early_data() {
    let mut setting = Setting::new();
    let nodes = [setting.node(), setting.node()];
    assert_eq!(setting.connect(&nodes[0]).await, Full);
    for node in [1, 0, 0, 1] {
        setting.fleet.assert_plain_resumption(&nodes[node]).await;
    }
}

#[tokio::test]
async fn a_new_key_seals_only_after_its_delay_and_the_old_one_goes_on_opening() {
    let mut setting = Setting::new();
    let behind = setting.node_with_a_copy();
    setting.file.rotate(Duration::from_secs(300)).unwrap();
    let current = setting.node();
    assert_eq!(setting.states(), [Sealing, Pending]);
    assert_eq!([setting.connect(&current).await, setting.connect(&behind).await], [Full, Resumed]);

    setting.age(300);
    setting.fleet.keys.reload().unwrap();
    assert_eq!(setting.states(), [Opening, Sealing]);
    assert_eq!([setting.connect(&current).await, setting.connect(&behind).await], [Resumed, Full]);
}

#[tokio::test]
async fn a_pending_key_opens_the_tickets_of_a_node_whose_clock_is_ahead() {
    let mut setting = Setting::new();
    setting.file.rotate(Duration::from_secs(300)).unwrap();
    let on_time = setting.node_with_a_copy();
    setting.age(300);
    let ahead = setting.node();
    assert_eq!([setting.connect(&ahead).await, setting.connect(&on_time).await], [Full, Resumed]);
}

#[tokio::test]
async fn a_revoked_key_opens_nothing() {
    let mut setting = Setting::new();
    let node = setting.node();
    setting.connect(&node).await;
    setting.fleet.keys.reload().unwrap();
    assert_eq!(setting.connect(&node).await, Resumed);
    setting.file.revoke().unwrap();
    setting.fleet.keys.reload().unwrap();
    assert_eq!([setting.connect(&node).await, setting.connect(&node).await], [Full, Resumed]);
}

#[tokio::test]
async fn an_expired_key_opens_nothing_and_the_next_rotation_erases_it() {
    for (age, state, kind, kept) in
        [(23 * HOUR, Opening, Resumed, 3), (24 * HOUR, Expired, Full, 2)]
    {
        let mut setting = Setting::new();
        let node = setting.node_with_a_copy();
        setting.connect(&node).await;
        setting.file.rotate(Duration::ZERO).unwrap();
        setting.age(age);
        let node = setting.node();
        assert_eq!((setting.states(), setting.connect(&node).await), (vec![state, Sealing], kind));
        setting.file.rotate(Duration::ZERO).unwrap();
        assert_eq!(setting.states().len(), kept);
    }
}

#[tokio::test]
async fn an_overdue_key_goes_on_sealing_and_its_tickets_outlive_the_late_rotation() {
    let mut setting = Setting::new();
    let warnings = Warnings::about(setting.path.display());
    setting.age(1000 * HOUR);
    let node = setting.node();
    assert_eq!([setting.connect(&node).await, setting.connect(&node).await], [Full, Resumed]);
    setting.fleet.keys.reload().unwrap();
    assert_eq!((setting.states(), warnings.count("overdue")), (vec![Overdue], 1));

    setting.file.rotate(Duration::ZERO).unwrap();
    setting.age(23 * HOUR);
    setting.fleet.keys.reload().unwrap();
    assert_eq!(setting.connect(&node).await, Resumed);
}

#[test]
fn the_latest_rotation_wins_over_one_that_is_still_pending() {
    let setting = Setting::new();
    setting.file.rotate(Duration::from_secs(HOUR)).unwrap();
    setting.file.rotate(Duration::ZERO).unwrap();
    setting.age(2 * HOUR);
    assert_eq!(setting.states(), [Opening, Opening, Sealing]);
}

#[tokio::test]
async fn a_node_follows_a_swapped_link_and_keeps_its_keys_while_the_file_is_bad() {
    let mut setting = Setting::new();
    let [link, next] = ["link", "next"].map(|name| setting.folder.path().join(name));
    symlink(&setting.path, &link).unwrap();
    let (warnings, node) = (Warnings::about(link.display()), setting.node_at(&link));
    setting.connect(&node).await;

    fs::write(&setting.path, "{\"version\":1,\"keys\":[{").unwrap();
    warnings.wait_for("is damaged").await;
    fs::remove_file(&setting.path).unwrap();
    assert!(setting.fleet.keys.reload().unwrap_err().to_string().contains("hqrt keys new"));
    sleep(Duration::from_millis(1500)).await;
    assert_eq!((setting.connect(&node).await, warnings.count("are kept")), (Resumed, 1));

    TicketKeyFile::at(&next).create().unwrap();
    fs::remove_file(&link).unwrap();
    symlink(&next, &link).unwrap();
    warnings.wait_for("in use again").await;
    assert_eq!(setting.connect(&node).await, Full);
    assert_eq!(fs::read_dir(&setting.folder).unwrap().count(), 2, "a node writes nothing");
}

#[test]
fn a_file_that_others_can_read_gets_one_warning() {
    let setting = Setting::new();
    let warnings = Warnings::about(setting.path.display());
    let keys = TicketKeys::from_fleet_file(&setting.path).unwrap();
    assert_eq!(warnings.count("chmod 600"), 0);
    fs::set_permissions(&setting.path, fs::Permissions::from_mode(0o644)).unwrap();
    keys.reload().and_then(|()| keys.reload()).unwrap();
    assert_eq!(warnings.count("chmod 600"), 1);
}

#[tokio::test]
async fn a_servers_own_file_can_start_a_fleet_and_is_merged_on_reload() {
    let mut setting = Setting::new();
    let own = setting.folder.path().join("ticket-keys.json");
    let own_keys = TicketKeys::in_file(&own).unwrap();
    let from_own = setting.node_at(&own);
    let other_node = setting.node();
    setting.fleet.keys = own_keys;
    // With no room for secrets, its tickets need nothing but the keys.
    let server = setting.fleet.node(Arc::new(MemoryReplayStore::new(0)));
    assert_eq!([setting.connect(&server).await, setting.connect(&from_own).await], [Full, Resumed]);

    assert_eq!(setting.connect(&other_node).await, Full);
    fs::copy(&setting.path, &own).unwrap();
    setting.fleet.keys.reload().unwrap();
    assert_eq!(setting.connect(&server).await, Resumed);
    assert_eq!(TicketKeyFile::at(own).list().unwrap().len(), 2);
}
