//! QUIC version 2 (RFC 9369), and compatible version negotiation (RFC 9368).

use boring::ssl::{ClientHello, ExtensionType};
use smallvec::SmallVec;

use crate::extra_params::{self, VERSION_INFORMATION};
use crate::packet::{Epoch, Header, Type};
use crate::{crypto, tls, BufFactory, Connection, ConnectionError, Error, Result};

/// QUIC version 2, as it is on the wire.
pub const PROTOCOL_VERSION_V2: u32 = 0x6b33_43cf;

const V1: u32 = crate::PROTOCOL_VERSION_V1;
const V2: u32 = PROTOCOL_VERSION_V2;

/// RFC 9368 §10.2.
pub const VERSION_NEGOTIATION_ERROR: u64 = 0x11;

/// RFC 9369 §3.3.1.
pub(crate) const INITIAL_SALT_V2: [u8; 20] = [
    0x0d, 0xed, 0xe3, 0xde, 0xf7, 0x00, 0xa6, 0xdb, 0x81, 0x93, 0x81, 0xbe, 0x6e, 0x26, 0x9d, 0xcb,
    0xf9, 0xbd, 0x2e, 0xd9,
];

/// RFC 9369 §3.3.3.
pub(crate) const RETRY_KEY_V2: [u8; 16] = [
    0x8f, 0xb4, 0xb0, 0x1b, 0x56, 0xac, 0x48, 0xe2, 0x60, 0xfb, 0xcb, 0xce, 0xad, 0x7c, 0xcc, 0x92,
];
pub(crate) const RETRY_NONCE_V2: [u8; 12] =
    [0xd8, 0x69, 0x69, 0xbc, 0x2d, 0x7c, 0x6d, 0x99, 0x90, 0xef, 0xb0, 0x4a];

/// RFC 9369 §3.3.2.
pub(crate) struct Labels {
    pub(crate) key: &'static [u8],
    pub(crate) iv: &'static [u8],
    pub(crate) header: &'static [u8],
    pub(crate) update: &'static [u8],
}

pub(crate) fn labels(version: u32) -> Labels {
    match version {
        V2 => Labels {
            key: b"quicv2 key",
            iv: b"quicv2 iv",
            header: b"quicv2 hp",
            update: b"quicv2 ku",
        },
        _ => Labels { key: b"quic key", iv: b"quic iv", header: b"quic hp", update: b"quic ku" },
    }
}

/// Whether we can read the version's packets. A connection may speak fewer.
pub(crate) fn is_known(version: u32) -> bool {
    matches!(version, V1 | V2)
}

/// RFC 9369 §3.2: version 2's long packet types are version 1's plus one, in two bits.
pub(crate) fn type_bits_on_wire(version: u32, in_v1: u8) -> u8 {
    (in_v1 + u8::from(version == V2)) & 3
}

pub(crate) fn type_bits_in_v1(version: u32, on_wire: u8) -> u8 {
    on_wire.wrapping_sub(u8::from(version == V2)) & 3
}

/// The type of the packet that `datagram` starts with. Header protection leaves it readable.
pub fn packet_type(datagram: &[u8]) -> Type {
    let Some(&[first @ 0x80..=0xff, a, b, c, d]) = datagram.first_chunk() else {
        return Type::Short;
    };
    match u32::from_be_bytes([a, b, c, d]) {
        0 => Type::VersionNegotiation,
        version => [Type::Initial, Type::ZeroRTT, Type::Handshake, Type::Retry]
            [usize::from(type_bits_in_v1(version, first >> 4))],
    }
}

#[derive(Default)]
pub(crate) struct Versions {
    /// Best first. If there are none, the connection behaves as upstream's.
    enabled: SmallVec<[u32; 2]>,
    original: u32,
    chosen: u32,
    /// What the client had tried when Version Negotiation made it start again.
    abandoned: Option<u32>,
    /// What Version Negotiation suggests that the client try next.
    suggested: Option<u32>,
}

/// RFC 9368 §3.
struct Information {
    chosen: u32,
    available: Vec<u32>,
}

impl Information {
    fn among(transport_params: &[u8]) -> Result<Option<Self>> {
        let Some(value) = extra_params::find(transport_params, VERSION_INFORMATION)? else {
            return Ok(None);
        };
        let (words, rest) = value.as_chunks();
        let versions: Vec<_> = words.iter().copied().map(u32::from_be_bytes).collect();
        match versions.split_first() {
            Some((chosen, available)) if rest.is_empty() && !versions.contains(&0) => {
                Ok(Some(Self { chosen: *chosen, available: available.into() }))
            }
            _ => Err(Error::InvalidTransportParam),
        }
    }
}

impl Versions {
    pub(crate) fn is_enabled(&self) -> bool {
        !self.enabled.is_empty()
    }

    pub(crate) fn speaks(&self, version: u32) -> bool {
        match self.is_enabled() {
            true => self.enabled.contains(&version),
            false => crate::version_is_supported(version),
        }
    }

    pub(crate) fn begin_in(&mut self, version: u32) {
        (self.original, self.chosen) = (version, version);
    }

    /// RFC 9369 §4.1: 0-RTT stays in the original version.
    pub(crate) fn for_keys(&self, level: crypto::Level) -> u32 {
        match level {
            crypto::Level::ZeroRTT => self.original,
            _ => self.chosen,
        }
    }

    /// Our transport parameter. An endpoint that has only version 1 saves the bytes.
    pub(crate) fn encode(&self) -> Vec<u8> {
        if !self.enabled.contains(&V2) {
            return Vec::new();
        }
        let versions = [self.chosen].into_iter().chain(self.enabled.iter().copied());
        let value: Vec<_> = versions.flat_map(u32::to_be_bytes).collect();
        extra_params::encode(VERSION_INFORMATION, &value)
    }

    /// RFC 9368 §4: an attempt that follows one such packet ignores any other.
    pub(crate) fn on_version_negotiation(&mut self, offered: &[u32]) -> crate::Error {
        if self.abandoned.is_some() {
            return crate::Error::Done;
        }
        self.suggested = self.enabled.iter().copied().find(|ours| offered.contains(ours));
        crate::Error::UnknownVersion
    }

    /// RFC 9368 §4.
    fn agrees_with_server(&self, theirs: Option<Information>) -> bool {
        // §8: a server that has only version 1 need not say so.
        let only_v1 = || Information { chosen: V1, available: vec![V1] };
        let Some(theirs) = theirs.or_else(|| (self.original == V1).then(only_v1)) else {
            return self.abandoned.is_none() && self.chosen == self.original;
        };
        let was_honest = |tried| !theirs.available.is_empty() && !theirs.available.contains(&tried);
        theirs.chosen == self.chosen && self.abandoned.is_none_or(was_honest)
    }
}

impl Connection {
    /// Settles a server's version, and returns it. Call it from the select-certificate callback,
    /// which runs before TLS opens a ticket or derives a key.
    ///
    /// A client switches from version 1 to 2 if it offers that and the server lists it first. One with
    /// a ticket stays, because the ticket is good only in its own version (RFC 9369 §5).
    pub fn negotiate_version_in_handshake(hello: &mut ClientHello<'_>) -> Result<u32> {
        let has_ticket = hello.get_extension(ExtensionType::PRE_SHARED_KEY).is_some();
        // A bad parameter is refused later, with the others.
        let offers_v2 = hello
            .get_extension(ExtensionType::QUIC_TRANSPORT_PARAMETERS_STANDARD)
            .and_then(|params| Information::among(params).ok()?)
            .is_some_and(|theirs| theirs.available.contains(&V2));
        let ssl = hello.ssl_mut();
        let state = tls::ExData::from_ssl_ref(ssl).ok_or(Error::TlsFail)?;
        let versions = &mut *state.versions;
        if has_ticket || !offers_v2 || versions.enabled.first() != Some(&V2) {
            return Ok(versions.chosen);
        }
        versions.chosen = V2;
        let params = state.local_transport_params.clone();
        Self::set_transport_parameters_in_hanshake(params, true, ssl)?;
        Ok(V2)
    }
}

impl<F: BufFactory> Connection<F> {
    /// Sets the versions that this connection may use, best first. Call it before anything is sent
    /// or received.
    ///
    /// A client then leaves Version Negotiation to its caller: `recv` fails with
    /// [`Error::UnknownVersion`], and [`suggested_version`](Self::suggested_version) says whether to
    /// try again.
    pub fn set_versions(&mut self, versions: &[u32]) -> Result<()> {
        if self.sent_count + self.recv_count > 0 || versions.len() > 2 {
            return Err(Error::InvalidState);
        }
        if !versions.iter().copied().all(is_known) {
            return Err(Error::UnknownVersion);
        }
        self.versions.enabled = versions.into();
        self.versions.begin_in(self.version);
        Ok(())
    }

    /// Sets a client's original version, after [`set_versions`](Self::set_versions). If this attempt
    /// follows Version Negotiation, `abandoned` is the version of the one before.
    pub fn start_in_version(&mut self, version: u32, abandoned: Option<u32>) -> Result<()> {
        if self.is_server || self.sent_count > 0 || !self.versions.enabled.contains(&version) {
            return Err(Error::InvalidState);
        }
        self.versions.begin_in(version);
        self.versions.abandoned = abandoned;
        self.adopt_chosen_version()?;
        self.encode_transport_params()
    }

    /// The version in use.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The best of this client's versions that Version Negotiation has listed.
    pub fn suggested_version(&self) -> Option<u32> {
        self.versions.suggested
    }

    /// RFC 9369 §4.1: CRYPTO data in the original version ends the negotiation too.
    fn may_switch_to(&self, version: u32) -> bool {
        let initial = &self.crypto_ctx[Epoch::Initial];
        !self.is_server
            && self.versions.enabled.contains(&version)
            && self.version == self.versions.original
            && initial.has_keys()
            && initial.crypto_stream.recv.max_off() == 0
    }

    /// The version of the long header packets of this type that we send.
    pub(crate) fn version_for(&self, ty: Type) -> u32 {
        match ty {
            Type::ZeroRTT if self.versions.is_enabled() => self.versions.original,
            _ => self.version,
        }
    }

    pub(crate) fn takes_version_of(&self, header: &Header) -> bool {
        match header.ty {
            Type::Short => true,
            ty if header.version == self.version_for(ty) => true,
            // The client has not yet seen the switch.
            Type::Initial if self.is_server => header.version == self.versions.original,
            // A Handshake packet has no keys yet, and is held.
            Type::Initial | Type::Handshake => self.may_switch_to(header.version),
            _ => false,
        }
    }

    fn initial_keys(&self, version: u32) -> Result<(crypto::Open, crypto::Seal)> {
        let ours = &self.local_transport_params;
        let (retry_id, first_id) = match self.is_server {
            true => (&ours.retry_source_connection_id, &ours.original_destination_connection_id),
            false => (&self.rscid, &self.odcid),
        };
        let present_id = self.destination_id();
        let id = retry_id.as_deref().or(first_id.as_deref()).unwrap_or(&present_id);
        // A key that does not start at packet 0 has to be told so.
        crypto::derive_initial_key_material(id, version, self.is_server, self.next_pkt_num > 0)
    }

    /// The key for an Initial packet that is not in the version in use.
    pub(crate) fn key_of_other_version(&self, header: &Header) -> Result<Option<crypto::Open>> {
        let is_needed = header.ty == Type::Initial
            && header.version != self.version
            && self.crypto_ctx[Epoch::Initial].has_keys();
        is_needed.then(|| Ok(self.initial_keys(header.version)?.0)).transpose()
    }

    /// Call when a packet has been opened with [`key_of_other_version`](Self::key_of_other_version).
    pub(crate) fn follow_server_to(&mut self, version: u32) -> Result<()> {
        if !self.is_server {
            self.versions.chosen = version;
        }
        self.adopt_chosen_version()
    }

    pub(crate) fn adopt_chosen_version(&mut self) -> Result<()> {
        if self.versions.is_enabled() && self.version != self.versions.chosen {
            let (open, seal) = self.initial_keys(self.versions.chosen)?;
            let initial = &mut self.crypto_ctx[Epoch::Initial];
            (initial.crypto_open, initial.crypto_seal) = (Some(open), Some(seal));
            self.version = self.versions.chosen;
        }
        Ok(())
    }

    /// RFC 9368 §4: checks the peer's parameter against what the packets have said.
    pub(crate) fn check_version_information(&mut self) -> Result<()> {
        if !self.versions.is_enabled() {
            return Ok(());
        }
        let agrees = match Information::among(self.handshake.quic_transport_params())? {
            theirs if !self.is_server => self.versions.agrees_with_server(theirs),
            Some(theirs) if !theirs.available.contains(&theirs.chosen) => {
                return Err(Error::InvalidTransportParam)
            }
            theirs => theirs.is_none_or(|theirs| theirs.chosen == self.versions.original),
        };
        if agrees {
            return Ok(());
        }
        self.local_error = Some(ConnectionError {
            is_app: false,
            error_code: VERSION_NEGOTIATION_ERROR,
            reason: Vec::new(),
        });
        Err(Error::InvalidTransportParam)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn information(value: &[u8]) -> Result<Option<Information>> {
        Information::among(&extra_params::encode(VERSION_INFORMATION, value))
    }

    #[test]
    fn version_information_must_be_whole_versions_and_no_zero() {
        assert!(information(&[0, 0, 0, 1]).is_ok_and(|theirs| theirs.is_some()));
        for bad in [&[][..], &[0, 0, 1], &[0, 0, 0, 1, 0], &[0; 4], &[0, 0, 0, 1, 0, 0, 0, 0]] {
            assert!(matches!(information(bad), Err(Error::InvalidTransportParam)), "{bad:?}");
        }
    }

    #[test]
    fn a_client_holds_the_servers_parameter_against_what_it_saw() {
        let says = |chosen, available: &[u32]| Some((chosen, available.to_vec()));
        for (original, chosen, abandoned, theirs, agrees) in [
            (V1, V1, None, None, true),
            (V1, V2, None, None, false),
            (V1, V2, None, says(V2, &[V2, V1]), true),
            (V1, V2, None, says(V1, &[V2, V1]), false),
            (V1, V1, None, says(V2, &[V2, V1]), false),
            (V1, V1, Some(V2), None, true),
            (V1, V1, Some(V2), says(V1, &[V1]), true),
            (V1, V1, Some(V2), says(V1, &[V1, V2]), false),
            (V1, V1, Some(V2), says(V1, &[]), false),
            (V2, V2, Some(V1), None, false),
        ] {
            let versions = Versions { original, chosen, abandoned, ..Versions::default() };
            let case = format!("{original:x} {chosen:x} {abandoned:x?} {theirs:x?}");
            let theirs = theirs.map(|(chosen, available)| Information { chosen, available });
            assert_eq!(versions.agrees_with_server(theirs), agrees, "{case}");
        }
    }
}
