//! What unvalidated clients, and a bad disk, can do with a server's qlog folder.

use std::fs::File;

use crate::harness::*;
use crate::packets::{initial_secret, split};

fn spoofed_address(number: u16) -> std::net::SocketAddr {
    ([203, 0, 113, 1], 1 + number).into()
}

/// A world whose server logs, and a hello of one datagram that it has not seen.
async fn logging_world() -> (World, Qlogs, Vec<u8>) {
    let (world, logs) = (World::new(), Qlogs::new());
    world.network.start_capture();
    world.connect(world.client_config().groups("X25519")).await.unwrap_err();
    let hello = world.network.captured().remove(0).payload;
    sleep(RTT).await;
    world.serve(world.server().logs(logs.logs()));
    (world, logs, hello)
}

#[tokio::test(start_paused = true)]
async fn only_a_real_hello_makes_a_file() {
    let (world, logs, hello) = logging_world().await;
    let packet = split(&hello).remove(0);
    let secret = initial_secret(&packet.destination, "client in");
    let mut forged = hello.clone();
    forged[600] ^= 1;
    let only_padding = packet.resealed(&secret, |_, frames| frames.fill(0));
    let not_tls = packet.resealed(&secret, |_, frames| frames[4..].fill(0));
    let cut_short = packet.resealed(&secret, |_, frames| frames[6] += 1);
    for (number, junk) in (0..).zip([forged, only_padding, not_tls, cut_short]) {
        world.network.inject(spoofed_address(number), &junk);
    }
    sleep(Duration::from_secs(60)).await;
    assert_eq!(logs.files("server").len(), 0);

    world.network.inject(spoofed_address(9), &hello);
    sleep(RTT).await;
    assert_eq!(logs.files("server").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn forged_hellos_make_a_thousand_files_and_displace_no_real_client() {
    let (world, logs, hello) = logging_world().await;
    // This one gives its place back.
    world.fetch_small().await;
    for number in 0..1020 {
        world.network.inject(spoofed_address(number), &hello);
    }
    sleep(Duration::from_secs(20)).await;
    assert_eq!(logs.files("server").len(), 1 + 1000);

    logs.clear();
    world.fetch_small().await;
    assert_eq!(logs.words("server", "quic:packet_received", "/header/packet_type")[0], "initial");
}

#[tokio::test(start_paused = true)]
async fn logs_end_at_the_folder_s_limit_and_serving_goes_on() {
    let (world, logs, _) = logging_world().await;
    let folder = logs.logs().qlog_dir.unwrap();
    // An earlier run's log, which takes no room on the disk.
    File::create(folder.join("old.sqlog")).unwrap().set_len((2 << 30) - 200_000).unwrap();
    for _ in 0..3 {
        assert!(world.fetch("/bytes/1000000").await.body == pattern(1_000_000));
    }
    let written: u64 = logs.files("server").iter().map(|log| log.metadata().unwrap().len()).sum();
    assert!((1..200_000).contains(&written), "{written}");
}

/// In real time, because virtual time stands still while a file is written.
#[tokio::test]
async fn a_disk_that_hangs_holds_up_no_connection() {
    let (mut world, logs) = (World::new(), Qlogs::new());
    world.network = Network::new(Path::default());
    echo(world.listen(world.server().logs(logs.logs())));
    let connection = world.connect(world.client_config()).await.unwrap();
    while logs.files("server").is_empty() {
        sleep(Duration::from_millis(1)).await;
    }
    // Opening a pipe that nobody reads does not return.
    let log = logs.files("server").remove(0);
    let pipe = log.with_extension("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::fs::rename(pipe, &log).unwrap();

    assert!(ask(&connection, pattern(100_000)).await.unwrap() == pattern(100_000));
    let next = world.connect(world.client_config()).await.unwrap();
    assert_eq!(ask(&next, "hello").await.unwrap(), b"hello");
    // A reader lets the writer go on, and then fail.
    let _reader = File::options().read(true).write(true).open(&log).unwrap();
    std::fs::remove_file(log).unwrap();
}
