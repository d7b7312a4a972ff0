//! The server's preferred address (RFC 9000 §9.6, §18.2).

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, SocketAddrV6};

use octets::Octets;

use crate::extra_params::{self, PREFERRED_ADDRESS};
use crate::packet::Epoch;
use crate::{BufFactory, Connection, ConnectionId, Error, Result, MAX_CONN_ID_LEN};

/// RFC 9000 §5.1.1.
const SEQUENCE_NUMBER: u64 = 1;

/// Where a server wants its client to go after the handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PreferredAddress {
    /// For a client on IPv4.
    pub v4: Option<SocketAddrV4>,
    /// For a client on IPv6.
    pub v6: Option<SocketAddrV6>,
}

impl PreferredAddress {
    fn encode(&self, id: &[u8], reset_token: u128) -> Vec<u8> {
        let v4 = self.v4.map_or(([0; 4], 0), |v4| (v4.ip().octets(), v4.port()));
        let v6 = self.v6.map_or(([0; 16], 0), |v6| (v6.ip().octets(), v6.port()));
        let addresses = [&v4.0[..], &v4.1.to_be_bytes(), &v6.0, &v6.1.to_be_bytes()].concat();
        [&addresses[..], &[id.len() as u8], id, &reset_token.to_be_bytes()].concat()
    }

    fn decode(value: &[u8]) -> Option<(Self, &[u8], u128)> {
        let (fields, reset_token) = value.split_last_chunk()?;
        let mut fields = Octets::with_slice(fields);
        let v4 = SocketAddrV4::new(Ipv4Addr::from(fields.get_u32().ok()?), fields.get_u16().ok()?);
        let ip = Ipv6Addr::from(*fields.get_bytes(16).ok()?.buf().first_chunk::<16>()?);
        let v6 = SocketAddrV6::new(ip, fields.get_u16().ok()?, 0, 0);
        let id = fields.get_bytes_with_u8_length().ok()?.buf();
        let address = Self {
            v4: Some(v4).filter(|v4| !v4.ip().is_unspecified() && v4.port() != 0),
            v6: Some(v6).filter(|v6| !v6.ip().is_unspecified() && v6.port() != 0),
        };
        let is_whole = fields.cap() == 0 && (1..=MAX_CONN_ID_LEN).contains(&id.len());
        is_whole.then_some((address, id, u128::from_be_bytes(*reset_token)))
    }
}

impl<F: BufFactory> Connection<F> {
    /// Makes a server advertise its preferred address, with one more connection ID. Call it before
    /// anything is received.
    pub fn set_preferred_address(
        &mut self,
        address: PreferredAddress,
        id: &ConnectionId,
        reset_token: u128,
    ) -> Result<()> {
        let is_first = self.is_server && self.recv_count == 0 && self.active_scids() == 1;
        if !is_first || !(1..=MAX_CONN_ID_LEN).contains(&id.len()) {
            return Err(Error::InvalidState);
        }
        self.ids.new_scid(id.to_vec().into(), Some(reset_token), false, None, false)?;
        self.preferred_address_param =
            extra_params::encode(PREFERRED_ADDRESS, &address.encode(id, reset_token));
        Ok(())
    }

    /// What the server advertised. A client follows with [`start_migration`](Self::start_migration).
    pub fn preferred_address(&self) -> Option<PreferredAddress> {
        let value = extra_params::find(&self.preferred_address_param, PREFERRED_ADDRESS).ok()??;
        Some(PreferredAddress::decode(value)?.0)
    }

    pub(crate) fn learn_preferred_address(&mut self) -> Result<()> {
        let params = self.handshake.quic_transport_params();
        let Some(value) = extra_params::find(params, PREFERRED_ADDRESS)? else { return Ok(()) };
        // A server whose own ID is empty must advertise none.
        let (_, id, reset_token) = PreferredAddress::decode(value)
            .filter(|_| !self.ids.zero_length_dcid())
            .ok_or(Error::InvalidTransportParam)?;
        let id = id.to_vec().into();
        self.ids.new_dcid(id, SEQUENCE_NUMBER, reset_token, 0, &mut Default::default())?;
        self.preferred_address_param = extra_params::encode(PREFERRED_ADDRESS, value);
        Ok(())
    }

    /// RFC 9000 §9.6.2: a server stays at its first address until the path from the other is valid.
    pub(crate) fn defers_switch(&mut self, path_id: usize, pkt_num: u64) -> Result<bool> {
        let present = self.paths.get_active()?.local_addr();
        let path = self.paths.get_mut(path_id)?;
        let defers = self.manages_paths && path.local_addr() != present && !path.validated();
        path.switch_requested_by = defers.then_some(pkt_num);
        Ok(defers)
    }

    /// Whether a path is now validated, and carried the client's newest non-probing packet.
    pub(crate) fn is_switch_due(&mut self, path_id: usize) -> Result<bool> {
        let last = self.pkt_num_spaces[Epoch::Application].largest_rx_non_probing_pkt_num;
        let path = self.paths.get_mut(path_id)?;
        Ok(path.validated() && path.switch_requested_by.take() == Some(last) && !path.active())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameter_reads_back_whole_and_in_no_other_length() {
        let address = PreferredAddress { v4: "192.0.2.9:4433".parse().ok(), v6: None };
        let value = address.encode(&[7; 20], 99);
        assert_eq!(value[..6], [192, 0, 2, 9, 0x11, 0x51]);
        assert_eq!(PreferredAddress::decode(&value), Some((address, &[7; 20][..], 99)));
        for length in 0..value.len() {
            assert_eq!(PreferredAddress::decode(&value[..length]), None);
        }
        for bad in
            [address.encode(&[], 99), address.encode(&[7; 21], 99), [value, vec![0]].concat()]
        {
            assert_eq!(PreferredAddress::decode(&bad), None);
        }
    }
}
