//! Reads QUIC packets with none of the product's code (RFC 9000 §17, RFC 9001 §5).

use std::collections::BTreeMap;

use aes::Aes128;
use aes::cipher::BlockEncrypt;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes128Gcm, KeyInit};
use hkdf::Hkdf;
use sha2::Sha256;

use crate::harness::{Captured, Direction};

/// The length of this stack's connection IDs, which a short header does not state.
const SHORT_ID_LEN: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Initial,
    ZeroRtt,
    Handshake,
    Retry,
    OneRtt,
}

#[derive(Clone)]
pub(crate) struct Packet {
    pub(crate) kind: Kind,
    pub(crate) bytes: Vec<u8>,
    pub(crate) destination: Vec<u8>,
    number_at: usize,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).unwrap()
    }

    fn varint(&mut self) -> usize {
        let bytes = self.take(1 << (self.0[0] >> 6));
        bytes[1..]
            .iter()
            .fold(usize::from(bytes[0] & 0x3f), |value, byte| value << 8 | usize::from(*byte))
    }

    fn with_length(&mut self) -> &'a [u8] {
        let length = self.varint();
        self.take(length)
    }
}

pub(crate) fn split(mut datagram: &[u8]) -> Vec<Packet> {
    let mut packets = Vec::new();
    // Zeros after the last packet are padding.
    while datagram.first().is_some_and(|first| first & 0x40 != 0) {
        let (kind, destination, number_at, end) = if datagram[0] & 0x80 == 0 {
            (Kind::OneRtt, &datagram[1..][..SHORT_ID_LEN], 1 + SHORT_ID_LEN, datagram.len())
        } else {
            let kind = [Kind::Initial, Kind::ZeroRtt, Kind::Handshake, Kind::Retry]
                [usize::from(datagram[0] >> 4 & 3)];
            let mut header = Reader(&datagram[5..]);
            let (destination, _source) = (header.with_length(), header.with_length());
            if kind == Kind::Initial {
                header.with_length();
            }
            let length = if kind == Kind::Retry { header.0.len() } else { header.varint() };
            let number_at = datagram.len() - header.0.len();
            (kind, destination, number_at, number_at + length)
        };
        packets.push(Packet {
            kind,
            destination: destination.into(),
            number_at,
            bytes: datagram[..end].into(),
        });
        datagram = &datagram[end..];
    }
    packets
}

pub(crate) fn kinds(datagram: &Captured) -> Vec<Kind> {
    split(&datagram.payload).iter().map(|packet| packet.kind).collect()
}

pub(crate) fn packets(captured: &[Captured], direction: Direction, kind: Kind) -> Vec<Packet> {
    let datagrams = captured.iter().filter(|datagram| datagram.direction == direction);
    datagrams
        .flat_map(|datagram| split(&datagram.payload))
        .filter(|packet| packet.kind == kind)
        .collect()
}

pub(crate) fn extract(salt: &[u8], input: &[u8]) -> Vec<u8> {
    Hkdf::<Sha256>::extract(Some(salt), input).0.to_vec()
}

pub(crate) fn expand_label(secret: &[u8], label: &str, context: &[u8], length: u8) -> Vec<u8> {
    expand_with_prefix(b"tls13 ", secret, label, context, length)
}

pub(crate) fn expand_with_prefix(
    prefix: &[u8; 6],
    secret: &[u8],
    label: &str,
    context: &[u8],
    length: u8,
) -> Vec<u8> {
    let info = [
        &[0, length, 6 + label.len() as u8],
        &prefix[..],
        label.as_bytes(),
        &[context.len() as u8],
        context,
    ]
    .concat();
    let mut output = vec![0; length.into()];
    Hkdf::<Sha256>::from_prk(secret).unwrap().expand(&info, &mut output).unwrap();
    output
}

/// `side` is `client in` or `server in`.
pub(crate) fn initial_secret(first_destination: &[u8], side: &str) -> Vec<u8> {
    let salt = hex::decode("38762cf7f55934b34d179ae6a4c80cadccbb7f0a").unwrap();
    expand_label(&extract(&salt, first_destination), side, &[], 32)
}

fn packet_cipher(secret: &[u8]) -> Aes128Gcm {
    Aes128Gcm::new_from_slice(&expand_label(secret, "quic key", &[], 16)).unwrap()
}

fn nonce(secret: &[u8], number: &[u8]) -> Vec<u8> {
    let mut nonce = expand_label(secret, "quic iv", &[], 12);
    nonce.iter_mut().rev().zip(number.iter().rev()).for_each(|(byte, number)| *byte ^= number);
    nonce
}

impl Packet {
    /// The frames, if `secret` is the right one. Only for AES-128-GCM and small packet numbers.
    pub(crate) fn open(&self, secret: &[u8]) -> Option<Vec<u8>> {
        let header = self.header(secret);
        let payload = Payload { msg: &self.bytes[header.len()..], aad: &header };
        let nonce = nonce(secret, &header[self.number_at..]);
        packet_cipher(secret).decrypt(nonce[..].into(), payload).ok()
    }

    /// A client's Initial of its first flight, sealed again with only its leading CRYPTO frame.
    pub(crate) fn initial_without_padding(&self) -> Vec<u8> {
        let secret = initial_secret(&self.destination, "client in");
        let frames = self.open(&secret).unwrap();
        let mut rest = Reader(&frames);
        assert_eq!(rest.varint(), 0x06);
        let _offset_and_data = (rest.varint(), rest.with_length());
        let kept = frames.len() - rest.0.len();
        self.resealed(&secret, |_, frames| frames.truncate(kept))
    }

    /// The packet after a change to its header or its frames.
    pub(crate) fn resealed(
        &self,
        secret: &[u8],
        change: impl FnOnce(&mut [u8], &mut Vec<u8>),
    ) -> Vec<u8> {
        let (mut bytes, mut frames) = (self.header(secret), self.open(secret).unwrap());
        change(&mut bytes, &mut frames);
        let number_len = bytes.len() - self.number_at;
        if self.kind != Kind::OneRtt {
            let length = 0x4000 | (number_len + frames.len() + 16) as u16;
            bytes[self.number_at - 2..self.number_at].copy_from_slice(&length.to_be_bytes());
        }
        let nonce = nonce(secret, &bytes[self.number_at..]);
        let payload = Payload { msg: &frames, aad: &bytes };
        bytes.extend(packet_cipher(secret).encrypt(nonce[..].into(), payload).unwrap());
        let mask = self.mask(secret, &bytes);
        bytes[0] ^= mask[0];
        (0..number_len).for_each(|index| bytes[self.number_at + index] ^= mask[1 + index]);
        bytes
    }

    /// Up to the end of the packet number, without header protection.
    fn header(&self, secret: &[u8]) -> Vec<u8> {
        let mask = self.mask(secret, &self.bytes);
        let number_len = usize::from((self.bytes[0] ^ mask[0]) & 3) + 1;
        let mut header = self.bytes[..self.number_at + number_len].to_vec();
        header[0] ^= mask[0];
        (0..number_len).for_each(|index| header[self.number_at + index] ^= mask[1 + index]);
        header
    }

    fn mask(&self, secret: &[u8], sealed: &[u8]) -> aes::Block {
        let mut mask = *aes::Block::from_slice(&sealed[self.number_at + 4..][..16]);
        Aes128::new_from_slice(&expand_label(secret, "quic hp", &[], 16))
            .unwrap()
            .encrypt_block(&mut mask);
        mask[0] &= if self.kind == Kind::OneRtt { 0x1f } else { 0x0f };
        mask
    }
}

/// The TLS bytes in Initial or Handshake packets, if `secret` opens them all.
pub(crate) fn crypto_stream(packets: &[Packet], secret: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = BTreeMap::new();
    for packet in packets {
        let payload = packet.open(secret)?;
        let mut frames = Reader(&payload);
        while !frames.0.is_empty() {
            match frames.varint() {
                0x00 | 0x01 => (),
                0x02 => {
                    let [_largest, _delay, ranges, _first] = [(); 4].map(|()| frames.varint());
                    (0..2 * ranges).for_each(|_| _ = frames.varint());
                }
                0x06 => bytes.extend((frames.varint()..).zip(frames.with_length().iter().copied())),
                other => panic!("frame {other:#x} in a handshake packet"),
            }
        }
    }
    Some(bytes.into_values().collect())
}

/// The ClientHello in the Initials that were protected for the first destination ID among them.
pub(crate) fn client_hello(captured: &[Captured]) -> Vec<u8> {
    let initials = packets(captured, Direction::ToServer, Kind::Initial);
    crypto_stream(&initials, &initial_secret(&initials[0].destination, "client in")).unwrap()
}
