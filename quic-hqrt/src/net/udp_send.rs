//! Sending on Linux. quinn-udp turns GSO and ECN off for good after one EINVAL or EIO, which a
//! single destination can cause. Here a failure concerns only its own datagrams.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo};
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};
use quinn_udp::Transmit;

pub(crate) fn send(socket: &impl AsRawFd, transmit: &Transmit<'_>) -> io::Result<()> {
    let result = match (send_once(socket, transmit), transmit.segment_size) {
        // This route or its device has no GSO.
        (Err(Errno::EIO | Errno::EINVAL), Some(size)) => {
            transmit.contents.chunks(size).try_for_each(|contents| {
                send_once(socket, &Transmit { contents, segment_size: None, ..*transmit })
            })
        }
        (result, _) => result,
    };
    Ok(result?)
}

fn send_once(socket: &impl AsRawFd, transmit: &Transmit<'_>) -> nix::Result<()> {
    let (tos, class, segment_size, source_v4, source_v6);
    let (mut control, mut count) = ([ControlMessage::Ipv4Tos(&0); 3], 0);
    let mut push = |message| {
        control[count] = message;
        count += 1;
    };
    if let Some(ecn) = transmit.ecn {
        (tos, class) = (ecn as u8, ecn as i32);
        push(match transmit.destination.ip().to_canonical() {
            IpAddr::V4(_) => ControlMessage::Ipv4Tos(&tos),
            IpAddr::V6(_) => ControlMessage::Ipv6TClass(&class),
        });
    }
    if let Some(size) = transmit.segment_size {
        segment_size = size as u16;
        push(ControlMessage::UdpGsoSegments(&segment_size));
    }
    match transmit.src_ip {
        Some(IpAddr::V4(ip)) => {
            let ipi_spec_dst = in_addr { s_addr: u32::from_ne_bytes(ip.octets()) };
            source_v4 =
                in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr: in_addr { s_addr: 0 } };
            push(ControlMessage::Ipv4PacketInfo(&source_v4));
        }
        Some(IpAddr::V6(ip)) => {
            source_v6 =
                in6_pktinfo { ipi6_ifindex: 0, ipi6_addr: in6_addr { s6_addr: ip.octets() } };
            push(ControlMessage::Ipv6PacketInfo(&source_v6));
        }
        None => (),
    }
    let (contents, to) = ([IoSlice::new(transmit.contents)], transmit.destination.into());
    sendmsg::<SockaddrStorage>(
        socket.as_raw_fd(),
        &contents,
        &control[..count],
        MsgFlags::empty(),
        Some(&to),
    )
    .map(drop)
}
