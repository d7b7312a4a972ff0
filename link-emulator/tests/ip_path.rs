//! What an `IpPath` does to whole packets.

use std::time::{Duration, Instant};

use etherparse::{IpEcn, IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder};
use link_emulator::Direction::{ToClient, ToServer};
use link_emulator::{IpPath, Observation, Path, Rebinding};

const CLIENT: [u8; 4] = [192, 0, 2, 1];
const SERVER: [u8; 4] = [192, 0, 2, 200];
const SECOND: Duration = Duration::from_secs(1);

/// Marked ECT(0), as are those of `ipv6`.
fn ipv4(source: [u8; 4], destination: [u8; 4]) -> IpHeaders {
    let header = Ipv4Header { source, destination, ecn: IpEcn::TWO, ..Ipv4Header::default() };
    IpHeaders::Ipv4(header, Default::default())
}

fn ipv6() -> IpHeaders {
    let (source, destination) = ([0xfd; 16], [0xfc; 16]);
    let header = Ipv6Header { source, destination, traffic_class: 2, ..Ipv6Header::default() };
    IpHeaders::Ipv6(header, Default::default())
}

fn udp(ip: IpHeaders, from: u16, to: u16, payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ip(ip).udp(from, to).write(&mut packet, payload).unwrap();
    packet
}

fn observations(path: &mut IpPath) -> Vec<Observation> {
    std::iter::from_fn(|| path.pop_due(path.next_time()?)).collect()
}

fn arrived(path: &mut IpPath) -> Vec<Vec<u8>> {
    observations(path).into_iter().filter(|seen| seen.has_arrived).map(|seen| seen.packet).collect()
}

#[test]
fn the_rate_counts_headers_and_framing_and_a_full_queue_hides_a_packet() {
    for (ip, header_bytes) in [(ipv4(CLIENT, SERVER), 28), (ipv6(), 48)] {
        let path = Path::default().each_way(|link| link.bottleneck = Some((8_000_000, 1)));
        let (mut path, now) = (IpPath::new(path, None), Instant::now());
        for _ in 0..3 {
            path.send(ToServer, &udp(ip.clone(), 1, 443, &[0; 1000]), now);
        }
        let seen = observations(&mut path).into_iter();
        let seen: Vec<_> = seen.map(|at| ((at.time - now).as_micros(), at.has_arrived)).collect();
        let each = 1000 + header_bytes + 2;
        assert_eq!(seen, [(0, false), (each, true), (each, false), (2 * each, true)]);
    }
}

#[test]
fn corruption_fixes_the_checksum_keeps_ecn_and_spares_version_negotiation() {
    for ip in [ipv4(CLIENT, SERVER), ipv6()] {
        let mut path = IpPath::new(Path::default().each_way(|link| link.corruption = 1.0), None);
        let sent = udp(ip.clone(), 1, 443, &[7; 100]);
        path.send(ToServer, &sent, Instant::now());
        let [near, far] = &observations(&mut path)[..] else { panic!("expected two observations") };
        assert_eq!(near.packet, sent);
        assert_ne!(far.packet, sent);
        assert_eq!(far.packet, udp(ip.clone(), 1, 443, &far.packet[sent.len() - 100..]));

        let negotiation = udp(ip, 443, 1, &[0xc0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
        path.send(ToClient, &negotiation, Instant::now());
        assert_eq!(arrived(&mut path), [negotiation]);
    }
}

#[test]
fn loss_spares_tcp_and_nothing_carries_multicasts_or_junk() {
    let mut path = IpPath::new(Path::default().each_way(|link| link.loss = 1.0), None);
    let mut tcp = Vec::new();
    PacketBuilder::ip(ipv4(CLIENT, SERVER)).tcp(1, 2, 3, 4).write(&mut tcp, b"data").unwrap();
    let lost = udp(ipv4(CLIENT, SERVER), 1, 443, b"data");
    let multicast = udp(ipv4(CLIENT, [224, 0, 0, 1]), 1, 443, b"data");
    for packet in [&tcp[..], &lost, &multicast, b"junk", b""] {
        path.send(ToServer, packet, Instant::now());
    }
    let seen = observations(&mut path).into_iter();
    let seen: Vec<_> = seen.map(|seen| (seen.packet, seen.has_arrived)).collect();
    assert_eq!(seen, [(tcp.clone(), false), (tcp, true), (lost, false)]);
}

#[test]
fn after_a_rebinding_only_the_new_address_leads_to_the_client() {
    let rebinding = Rebinding { first: SECOND, interval: 5 * SECOND, changes_address: true };
    let (mut path, start) = (IpPath::new(Path::default(), Some(rebinding)), Instant::now());
    let request = udp(ipv4(CLIENT, SERVER), 5000, 443, b"request");
    path.send(ToServer, &request, start);
    path.send(ToServer, &request, start + SECOND);
    let requests = arrived(&mut path);
    let (address, port) = ([192, 0, 2, 2], u16::from_be_bytes([requests[1][20], requests[1][21]]));
    assert_eq!(requests, [request, udp(ipv4(address, SERVER), port, 443, b"request")]);

    path.send(ToClient, &udp(ipv4(SERVER, CLIENT), 443, 5000, b"old"), start + SECOND);
    path.send(ToClient, &udp(ipv4(SERVER, address), 443, port, b"new"), start + SECOND);
    assert_eq!(arrived(&mut path), [udp(ipv4(SERVER, CLIENT), 443, 5000, b"new")]);
}

#[test]
fn a_replay_repeats_the_flight_with_early_data_from_another_port() {
    let initial = |id| vec![0xc0, 0, 0, 0, 1, 1, id, 0, 0, 1, 0xaa];
    let early = |id| vec![0xd0, 0, 0, 0, 1, 1, id, 0, 1, 0xbb];
    let flight = [initial(2), [initial(2), early(2)].concat(), early(2)];
    let from = |port, payload: &[u8]| udp(ipv4(CLIENT, SERVER), port, 443, payload);
    let (mut path, now) = (IpPath::new(Path::default(), None), Instant::now());
    path.send(ToServer, &from(5000, &initial(1)), now);
    assert_eq!(path.replay(6000, now), 0);
    for payload in flight.iter().chain([&initial(3), &vec![0x40, 3]]) {
        path.send(ToServer, &from(5000, payload), now);
    }
    observations(&mut path);
    assert_eq!(path.replay(6000, now), 3);
    assert_eq!(arrived(&mut path), flight.map(|payload| from(6000, &payload)));
}
