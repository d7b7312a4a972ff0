//! What becomes of a client's early data when the server accepts or refuses it.

use super::datagrams::Datagrams;
use super::stream_table::StreamTable;

/// `alpn` is the protocol that the early data was written for.
#[derive(PartialEq)]
pub(super) enum EarlyData {
    Settled,
    Sending {
        alpn: Vec<u8>,
    },
    /// Nothing may be written again until the handshake says which protocol is spoken.
    Refused {
        alpn: Vec<u8>,
    },
}

impl EarlyData {
    pub(super) fn follow(
        &mut self,
        quic: &quiche::Connection,
        streams: &mut StreamTable,
        datagrams: &mut Datagrams,
    ) {
        match (&*self, quic.early_data()) {
            (Self::Sending { .. }, quiche::EarlyData::Accepted) => {
                streams.early_data_accepted();
                datagrams.early_data_accepted();
                *self = Self::Settled;
            }
            (Self::Sending { .. }, quiche::EarlyData::Refused) => self.refuse(streams, datagrams),
            _ => (),
        }
        if let Self::Refused { alpn } = self
            && quic.is_established()
        {
            if alpn != quic.application_proto() {
                streams.void();
                datagrams.void();
            }
            *self = Self::Settled;
        }
    }

    pub(super) fn refuse(&mut self, streams: &mut StreamTable, datagrams: &mut Datagrams) {
        if let Self::Sending { alpn } = self {
            *self = Self::Refused { alpn: std::mem::take(alpn) };
            streams.rewind();
            datagrams.early_data_refused();
        }
    }
}
