//! The datagrams of `hqrt-dgram/2`, in which a connection carries one message, at most once.

use std::time::Duration;

use bytes::{Buf, Bytes};

pub(super) const ALPN: &str = "hqrt-dgram/2";

/// The first version, in which each datagram is a message and nothing else.
pub(super) const PLAIN_ALPN: &str = "hqrt-dgram";

/// The flags, the ID and the age.
pub(super) const HEADER_LEN: usize = 1 + size_of::<MessageId>() + 2;

const NO_REPLY: u8 = 1;
const REFUSED_EARLY: u8 = 2;
const AGE_UNIT_MS: u16 = 10;

/// Random, and known only to the two ends.
pub(super) type MessageId = [u8; 12];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Request {
    pub(super) id: MessageId,
    pub(super) wants_reply: bool,
    /// How long ago it went in early data that was refused, of which a copy may have been accepted.
    pub(super) refused_age: Option<Duration>,
    pub(super) message: Bytes,
}

/// What has become of a message. Each reason is text for people.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Status {
    Replied(Bytes),
    Delivered,
    ReplyLost(String),
    NotDelivered(String),
    /// It may have been delivered before, and so is not delivered now.
    InDoubt(String),
}

impl Request {
    pub(super) fn encode(&self) -> Bytes {
        let flags = if self.wants_reply { 0 } else { NO_REPLY }
            | if self.refused_age.is_some() { REFUSED_EARLY } else { 0 };
        let age = self.refused_age.unwrap_or_default().as_millis() / u128::from(AGE_UNIT_MS);
        let age = u16::try_from(age).unwrap_or(u16::MAX).to_be_bytes();
        [&[flags][..], &self.id, &age, &self.message].concat().into()
    }

    pub(super) fn decode(mut datagram: Bytes) -> Option<Self> {
        let flags = datagram.try_get_u8().ok()?;
        let mut id = MessageId::default();
        datagram.try_copy_to_slice(&mut id).ok()?;
        let age = match datagram.try_get_u16().ok()? {
            u16::MAX => Duration::MAX,
            units => Duration::from_millis(u64::from(units) * u64::from(AGE_UNIT_MS)),
        };
        (flags & !(NO_REPLY | REFUSED_EARLY) == 0).then(|| Self {
            id,
            wants_reply: flags & NO_REPLY == 0,
            refused_age: (flags & REFUSED_EARLY != 0).then_some(age),
            message: datagram,
        })
    }
}

impl Status {
    pub(super) fn encode(&self) -> Bytes {
        let (kind, rest) = match self {
            Self::Replied(reply) => (0, &reply[..]),
            Self::Delivered => (1, &[][..]),
            Self::ReplyLost(why) => (2, why.as_bytes()),
            Self::NotDelivered(why) => (3, why.as_bytes()),
            Self::InDoubt(why) => (4, why.as_bytes()),
        };
        [&[kind], rest].concat().into()
    }

    pub(super) fn decode(mut datagram: Bytes) -> Option<Self> {
        let text = |rest: Bytes| String::from_utf8_lossy(&rest).into_owned();
        Some(match datagram.try_get_u8().ok()? {
            0 => Self::Replied(datagram),
            1 => Self::Delivered,
            2 => Self::ReplyLost(text(datagram)),
            3 => Self::NotDelivered(text(datagram)),
            4 => Self::InDoubt(text(datagram)),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_the_specified_bytes_and_no_part_of_its_header_is_one() {
        let request = Request {
            id: *b"twelve bytes",
            wants_reply: false,
            refused_age: Some(Duration::from_millis(2580)),
            message: "hi".into(),
        };
        let bytes = Bytes::from_static(b"\x03twelve bytes\x01\x02hi");
        assert_eq!(
            (request.encode(), Request::decode(bytes.clone())),
            (bytes.clone(), Some(request))
        );
        assert!((0..HEADER_LEN).all(|length| Request::decode(bytes.slice(..length)).is_none()));
        assert_eq!(Request::decode(vec![4; HEADER_LEN].into()), None);
    }

    #[test]
    fn each_status_has_the_specified_bytes() {
        for (status, bytes) in [
            (Status::Replied("a".into()), "\0a"),
            (Status::Delivered, "\x01"),
            (Status::ReplyLost("a".into()), "\x02a"),
            (Status::NotDelivered("a".into()), "\x03a"),
            (Status::InDoubt("a".into()), "\x04a"),
        ] {
            assert_eq!(
                (status.encode(), Status::decode(bytes.into())),
                (bytes.into(), Some(status))
            );
        }
        assert_eq!(["", "\x05"].map(|bytes| Status::decode(bytes.into())), [None, None]);
    }
}
