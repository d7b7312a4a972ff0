//! IPv4 addresses as dual-stack sockets report them.

use std::net::{IpAddr, SocketAddr};

/// What to bind to in order to reach `peer`.
pub(crate) fn any_address_for(peer: SocketAddr) -> SocketAddr {
    if peer.is_ipv4() { ([0u8; 4], 0).into() } else { ([0u16; 8], 0).into() }
}

/// An IPv4 address as such, even if a socket for both families has reported it.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, address.port()),
        _ => address,
    }
}

/// `peer` as a socket that is bound to `local` reports it.
pub(crate) fn as_seen_from(local: SocketAddr, peer: SocketAddr) -> SocketAddr {
    let peer = canonical(peer);
    match peer.ip() {
        IpAddr::V4(ip) if local.is_ipv6() => (ip.to_ipv6_mapped(), peer.port()).into(),
        _ => peer,
    }
}

/// The same for an IPv4 client whichever kind of socket it reaches.
pub(crate) fn octets(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}
