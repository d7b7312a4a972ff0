//! Preferred addresses (RFC 9000 §9.6): which a server names, and which a client will follow.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};

use quiche::PreferredAddress;

use super::router::BoundSocket;
use crate::SetupError;
use crate::net::canonical;

/// The sockets of an endpoint that has preferred addresses. It is empty on others.
#[derive(Default)]
pub(crate) struct PreferredAddresses {
    sockets: Vec<Weak<BoundSocket>>,
    /// At most one of each family.
    advertised: Vec<SocketAddr>,
}

impl PreferredAddresses {
    pub(crate) fn add(
        &mut self,
        advertised: SocketAddr,
        sockets: [&Arc<BoundSocket>; 2],
    ) -> Result<(), SetupError> {
        let advertised = canonical(advertised);
        let fault = if self.advertised.iter().any(|other| other.is_ipv4() == advertised.is_ipv4()) {
            "there is one of its address family already"
        } else if advertised.port() == 0 || is_multicast_or_broadcast(advertised.ip()) {
            "no client can send to it"
        } else {
            self.advertised.push(advertised);
            self.sockets.extend(sockets.map(Arc::downgrade));
            return Ok(());
        };
        Err(SetupError::Setting(format!("{advertised} cannot be a preferred address: {fault}")))
    }

    pub(crate) fn sockets(&self) -> Vec<Arc<BoundSocket>> {
        self.sockets.iter().filter_map(Weak::upgrade).collect()
    }

    /// What to tell a client that has reached us at `local`.
    pub(crate) fn for_client_at(&self, local: SocketAddr) -> Option<PreferredAddress> {
        let (local, mut named) = (canonical(local), PreferredAddress::default());
        for mut address in self.advertised.iter().copied() {
            // `[::]` takes IPv4 too, and `0.0.0.0` nothing else.
            if address.ip().is_unspecified() && (address.is_ipv6() || local.is_ipv4()) {
                address.set_ip(local.ip());
            }
            match address {
                _ if address == local || address.ip().is_unspecified() => (),
                SocketAddr::V4(address) => named.v4 = Some(address),
                SocketAddr::V6(address) => named.v6 = Some(address),
            }
        }
        (named != PreferredAddress::default()).then_some(named)
    }
}

/// Where a client of `server` goes: to the address of the same family, if that is safe.
pub(crate) fn preferred_address_to_follow(
    named: PreferredAddress,
    server: SocketAddr,
) -> Option<SocketAddr> {
    let server = canonical(server);
    let address = match server {
        SocketAddr::V4(_) => SocketAddr::V4(named.v4?),
        SocketAddr::V6(present) => {
            let mut address = named.v6?;
            address.set_scope_id(present.scope_id());
            SocketAddr::V6(address)
        }
    };
    // RFC 9000 §21.5.6: a server must not aim its client at what only the client can reach.
    let ip = address.ip().to_canonical();
    let is_safe =
        ip == address.ip() && !is_multicast_or_broadcast(ip) && scope(ip) >= scope(server.ip());
    (is_safe && address != server).then_some(address)
}

#[derive(PartialEq, PartialOrd)]
enum Scope {
    Host,
    Link,
    Site,
    Global,
}

fn scope(address: IpAddr) -> Scope {
    match address {
        _ if address.is_loopback() => Scope::Host,
        IpAddr::V4(ip) if ip.octets()[0] == 0 => Scope::Host,
        IpAddr::V4(ip) if ip.is_link_local() => Scope::Link,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => Scope::Link,
        // RFC 6598's 100.64.0.0/10 is behind a carrier's NAT.
        IpAddr::V4(ip) if ip.is_private() || ip.to_bits() >> 22 == 0x191 => Scope::Site,
        IpAddr::V6(ip) if ip.is_unique_local() => Scope::Site,
        _ => Scope::Global,
    }
}

fn is_multicast_or_broadcast(address: IpAddr) -> bool {
    address.is_multicast() || matches!(address, IpAddr::V4(ip) if ip.is_broadcast())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(address: &str) -> PreferredAddress {
        PreferredAddress { v4: address.parse().ok(), v6: address.parse().ok() }
    }

    #[test]
    fn a_client_follows_only_outwards_and_within_its_family() {
        for (server, address, follows) in [
            ("192.0.2.1:443", "192.0.2.2:443", true),
            ("[::ffff:192.0.2.1]:443", "192.0.2.1:4433", true),
            ("127.0.0.1:443", "127.0.0.1:4433", true),
            ("10.0.0.1:443", "192.168.0.1:443", true),
            ("10.0.0.1:443", "192.0.2.1:443", true),
            ("[fd00::1]:443", "[fd00::1]:4433", true),
            ("192.0.2.1:443", "192.0.2.1:443", false),
            ("192.0.2.1:443", "[2001:db8::1]:443", false),
            ("192.0.2.1:443", "127.0.0.1:53", false),
            ("192.0.2.1:443", "0.1.2.3:53", false),
            ("192.0.2.1:443", "10.0.0.1:53", false),
            ("192.0.2.1:443", "100.127.0.1:53", false),
            ("10.0.0.1:443", "169.254.0.7:53", false),
            ("192.0.2.1:443", "224.0.0.251:5353", false),
            ("192.0.2.1:443", "255.255.255.255:67", false),
            ("[2001:db8::1]:443", "[::1]:53", false),
            ("[2001:db8::1]:443", "[fd00::1]:53", false),
            ("[2001:db8::1]:443", "[::ffff:192.0.2.1]:53", false),
        ] {
            let followed = preferred_address_to_follow(named(address), server.parse().unwrap());
            assert_eq!(followed, follows.then(|| address.parse().unwrap()), "{server} {address}");
        }
    }

    #[test]
    fn a_wildcard_stands_for_the_address_that_the_client_reached() {
        for (advertised, local, expected) in [
            ("[::]:4433", "[::ffff:192.0.2.1]:443", Some("192.0.2.1:4433")),
            ("[::]:4433", "[2001:db8::1]:443", Some("[2001:db8::1]:4433")),
            ("0.0.0.0:4433", "192.0.2.1:443", Some("192.0.2.1:4433")),
            ("0.0.0.0:4433", "[2001:db8::1]:443", None),
            ("[::]:4433", "192.0.2.1:4433", None),
        ] {
            let preferences = PreferredAddresses {
                sockets: Vec::new(),
                advertised: vec![advertised.parse().unwrap()],
            };
            assert_eq!(preferences.for_client_at(local.parse().unwrap()), expected.map(named));
        }
    }
}
