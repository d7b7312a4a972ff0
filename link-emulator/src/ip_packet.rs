//! Takes a UDP datagram out of an IP packet, and puts it back with its checksums recomputed.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, IpSlice, NetHeaders, PacketBuilder, PacketHeaders, TransportHeader};

/// Whether a packet is for one host. A kernel also sends multicasts when a device comes up.
pub(crate) fn is_unicast(packet: &[u8]) -> bool {
    IpSlice::from_slice(packet).is_ok_and(|ip| !ip.destination_addr().is_multicast())
}

#[derive(Clone)]
pub(crate) struct Datagram {
    /// Kept for all but the addresses, and so for the ECN bits.
    headers: IpHeaders,
    pub(crate) source: SocketAddr,
    pub(crate) destination: SocketAddr,
    pub(crate) payload: Vec<u8>,
}

impl Datagram {
    /// `None` for a fragment, and for any protocol but UDP.
    pub(crate) fn parse(packet: &[u8]) -> Option<Self> {
        let parsed = PacketHeaders::from_ip_slice(packet).ok()?;
        let TransportHeader::Udp(udp) = parsed.transport? else { return None };
        let (source, destination, headers): (IpAddr, IpAddr, _) = match parsed.net? {
            NetHeaders::Ipv4(ip, more) => {
                (ip.source.into(), ip.destination.into(), IpHeaders::Ipv4(ip, more))
            }
            NetHeaders::Ipv6(ip, more) => {
                (ip.source.into(), ip.destination.into(), IpHeaders::Ipv6(ip, more))
            }
            NetHeaders::Arp(_) => return None,
        };
        Some(Self {
            headers,
            source: (source, udp.source_port).into(),
            destination: (destination, udp.destination_port).into(),
            payload: parsed.payload.slice().into(),
        })
    }

    pub(crate) fn to_packet(&self) -> Vec<u8> {
        let mut headers = self.headers.clone();
        match (&mut headers, self.source.ip(), self.destination.ip()) {
            (IpHeaders::Ipv4(ip, _), IpAddr::V4(source), IpAddr::V4(destination)) => {
                (ip.source, ip.destination) = (source.octets(), destination.octets());
            }
            (IpHeaders::Ipv6(ip, _), IpAddr::V6(source), IpAddr::V6(destination)) => {
                (ip.source, ip.destination) = (source.octets(), destination.octets());
            }
            _ => unreachable!("no address changes its family"),
        }
        let mut packet = Vec::new();
        PacketBuilder::ip(headers)
            .udp(self.source.port(), self.destination.port())
            .write(&mut packet, &self.payload)
            .expect("the payload came out of a packet with these headers");
        packet
    }
}
