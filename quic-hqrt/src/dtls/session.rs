//! libssl's DTLS between two queues of records. It touches no socket.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};

use boring::ssl::{Error, ErrorCode, Ssl, SslRef, SslStream};
use boringssl_patches::{ConnectionExt, DtlsExt};
use bytes::Bytes;

use super::records::{Kind, Record};
use crate::ConnectionError;

/// Records that wait for their keys: more than a flight with an ML-DSA-87 chain.
const MAX_HELD_BYTES: usize = 64 << 10;
const MAX_HELD_RECORDS: usize = 256;

const APPLICATION_EPOCH: u16 = 3;

thread_local!(static PLAINTEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; 1 << 14]));

pub(super) struct Session {
    tls: SslStream<Pipe>,
    /// libssl would drop them, and a lost datagram would then cost all that follow it.
    held: Vec<(u8, Bytes)>,
}

#[derive(Default)]
struct Pipe {
    incoming: VecDeque<Bytes>,
    outgoing: Vec<Bytes>,
}

pub(super) enum Event {
    Message(Bytes),
    EarlyDataRefused,
}

impl Session {
    pub(super) fn new(ssl: Ssl) -> Result<Self, ConnectionError> {
        let tls = SslStream::new(ssl, Pipe::default());
        Ok(Self {
            tls: tls.map_err(|error| ConnectionError::Tls(error.to_string()))?,
            held: Vec::new(),
        })
    }

    pub(super) fn ssl(&self) -> &SslRef {
        self.tls.ssl()
    }

    pub(super) fn ssl_mut(&mut self) -> &mut SslRef {
        self.tls.ssl_mut()
    }

    pub(super) fn is_established(&self) -> bool {
        self.ssl().is_init_finished()
    }

    /// Writes a client's ClientHello.
    pub(super) fn start(&mut self) -> Result<(), ConnectionError> {
        self.tls.do_handshake().or_else(|error| self.ignore_would_block(&error))
    }

    pub(super) fn receive(&mut self, record: Record<'_>) {
        let (bytes, epoch) = (Bytes::copy_from_slice(record.bytes), self.ssl().read_epoch());
        match record.kind {
            Kind::Sealed(its_epoch)
                if epoch < APPLICATION_EPOCH && u16::from(its_epoch) > epoch =>
            {
                let size: usize = self.held.iter().map(|(_, held)| held.len()).sum();
                if size + bytes.len() <= MAX_HELD_BYTES && self.held.len() < MAX_HELD_RECORDS {
                    self.held.push((its_epoch, bytes));
                }
            }
            _ => self.tls.get_mut().incoming.push_back(bytes),
        }
    }

    /// Works through what has been received. `None` means that it needs more, or the replay store.
    pub(super) fn next_event(&mut self) -> Result<Option<Event>, ConnectionError> {
        loop {
            let read = PLAINTEXT.with_borrow_mut(|plaintext| {
                self.tls
                    .ssl_read(plaintext)
                    .map(|length| Bytes::copy_from_slice(&plaintext[..length]))
            });
            match read {
                Ok(message) => return Ok(Some(Event::Message(message))),
                Err(_) if self.ssl_mut().resume_after_refusal() => {
                    return Ok(Some(Event::EarlyDataRefused));
                }
                Err(error) => self.ignore_would_block(&error)?,
            }
            let epoch = self.ssl().read_epoch();
            let readable =
                self.held.extract_if(.., |(its_epoch, _)| u16::from(*its_epoch) <= epoch);
            let readable: Vec<_> = readable.map(|(_, record)| record).collect();
            if readable.is_empty() {
                return Ok(None);
            }
            self.tls.get_mut().incoming.extend(readable);
        }
    }

    /// Gives the message's record, or `None` if it has to wait for the handshake.
    pub(super) fn seal(&mut self, message: &[u8]) -> Result<Option<Bytes>, ConnectionError> {
        if !self.is_established() && !self.ssl().in_early_data() {
            return Ok(None);
        }
        match self.tls.ssl_write(message) {
            Ok(_) => Ok(self.tls.get_mut().outgoing.pop()),
            Err(error) => self.ignore_would_block(&error).map(|()| None),
        }
    }

    /// Writes `close_notify`.
    pub(super) fn close(&mut self) {
        // It fails only after a fatal alert, which says the same.
        let _ = self.tls.shutdown();
    }

    /// The handshake messages, acknowledgements and alerts that have been written.
    pub(super) fn take_outgoing(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.tls.get_mut().outgoing)
    }

    fn ignore_would_block(&self, error: &Error) -> Result<(), ConnectionError> {
        match (error.code(), error.ssl_error()) {
            (ErrorCode::WANT_READ | ErrorCode::PENDING_TICKET, _) => Ok(()),
            (ErrorCode::ZERO_RETURN, _) => {
                Err(ConnectionError::ApplicationClosed { code: 0, reason: String::new() })
            }
            (_, Some(errors)) => Err(ConnectionError::from_tls_errors(self.ssl(), errors)),
            _ => Err(ConnectionError::Tls(error.to_string())),
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let record = self.incoming.pop_front().ok_or(io::ErrorKind::WouldBlock)?;
        (&record[..]).read(out)
    }
}

impl Write for Pipe {
    fn write(&mut self, records: &[u8]) -> io::Result<usize> {
        self.outgoing.push(Bytes::copy_from_slice(records));
        Ok(records.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod fuzzing;
