//! A client and a server in one thread, with a clock that the test controls.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use boring::asn1::Asn1Time;
use boring::hash::MessageDigest;
use boring::pkey::{PKey, Private};
use boring::rsa::Rsa;
use boring::ssl::{
    AlpnError, SslContext, SslContextBuilder, SslMethod, SslRef, SslSession, SslSessionCacheMode,
    SslSessionRef, SslStream, select_next_proto,
};
use boring::x509::X509;
pub(crate) use boringssl_patches::*;
use foreign_types::ForeignTypeRef;

use crate::messages::*;
use crate::quic_method;
pub(crate) use crate::record::{Flight, record_of, recorded};
use crate::store::Store;

pub(crate) const ILLEGAL_PARAMETER: Option<u8> = Some(47);
pub(crate) const DECODE_ERROR: Option<u8> = Some(50);
pub(crate) const DECRYPT_ERROR: Option<u8> = Some(51);
pub(crate) const INSUFFICIENT_SECURITY: Option<u8> = Some(71);
pub(crate) const MISSING_EXTENSION: Option<u8> = Some(109);
pub(crate) const UNSUPPORTED_EXTENSION: Option<u8> = Some(110);

pub(crate) const INHERITED: (Option<Mode>, Option<Origin>) =
    (Some(Mode::Inherit), Some(Origin::Hqrt));
pub(crate) const REKEYED: (Option<Mode>, Option<Origin>) = (Some(Mode::Kem), Some(Origin::Hqrt));
pub(crate) const FULL: (Option<Mode>, Option<Origin>) = (Some(Mode::Kem), None);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transport {
    Tcp,
    Quic,
}
pub(crate) use Transport::{Quic, Tcp};

thread_local!(static SECONDS: Cell<u64> = const { Cell::new(1_800_000_000) });

pub(crate) struct TestClock;

impl Clock for TestClock {
    fn now() -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(SECONDS.get())
    }
}

pub(crate) fn advance(seconds: i64) {
    SECONDS.set(SECONDS.get().checked_add_signed(seconds).unwrap());
}

/// One ticket key, whose name and secret are this byte repeated.
pub(crate) struct Key(pub(crate) u8);

impl TicketKeySource for Key {
    fn sealing_key(&self) -> Option<TicketKey> {
        Some(TicketKey { name: [self.0; 8], secret: [self.0; 32].into() })
    }

    fn opening_key(&self, name: &KeyName) -> Option<TicketKey> {
        self.sealing_key().filter(|key| key.name == *name)
    }
}

static IDENTITY: LazyLock<(X509, PKey<Private>)> = LazyLock::new(|| {
    // TLS 1.2 could not use an ECDSA key whose curve a compact hello does not list.
    let key = PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap();
    let mut certificate = X509::builder().unwrap();
    certificate.set_pubkey(&key).unwrap();
    certificate.set_not_before(&Asn1Time::days_from_now(0).unwrap()).unwrap();
    // Tickets end with the client's certificate, and they go by the tests' clock.
    certificate.set_not_after(&Asn1Time::from_str_x509("99991231235959Z").unwrap()).unwrap();
    certificate.sign(&key, MessageDigest::sha256()).unwrap();
    (certificate.build(), key)
});

/// A context for either role on which HQRT was never configured.
pub(crate) fn stock_with(adjust: impl FnOnce(&mut SslContextBuilder)) -> SslContext {
    context_for(SslMethod::tls(), adjust)
}

pub(crate) fn context_for(
    method: SslMethod,
    adjust: impl FnOnce(&mut SslContextBuilder),
) -> SslContext {
    let mut context = SslContextBuilder::new(method).unwrap();
    context.set_certificate(&IDENTITY.0).unwrap();
    context.set_private_key(&IDENTITY.1).unwrap();
    context.set_clock::<TestClock>();
    context.set_early_data_enabled(true);
    context.set_alpn_protos(b"\x02h3").unwrap();
    context.set_alpn_select_callback(|_, offered| {
        select_next_proto(offered, offered).ok_or(AlpnError::NOACK)
    });
    context.set_session_cache_mode(SslSessionCacheMode::CLIENT);
    context.set_new_session_callback(|ssl, session| record_of(ssl).tickets.push(session));
    adjust(&mut context);
    context.build()
}

pub(crate) fn stock() -> SslContext {
    stock_with(|_| ())
}

pub(crate) fn classical() -> SslContext {
    stock_with(|context| context.set_curves_list("X25519").unwrap())
}

/// A context for either role with HQRT, ticket key 1 and [the lenient store](Store::lenient).
pub(crate) fn hqrt_with(adjust: impl FnOnce(&mut Settings, &mut SslContextBuilder)) -> SslContext {
    stock_with(|context| {
        let mut settings = Settings::default();
        context.set_ticket_keys(Key(1)).unwrap();
        context.set_store_hook(Store::lenient()).unwrap();
        adjust(&mut settings, context);
        context.set_hqrt(&settings).unwrap();
    })
}

pub(crate) fn hqrt() -> SslContext {
    hqrt_with(|_, _| ())
}

pub(crate) fn with_store(store: &Store) -> SslContext {
    hqrt_with(|_, context| context.set_store_hook(store.clone()).unwrap())
}

pub(crate) fn with_policy(policy: Policy) -> SslContext {
    hqrt_with(|settings, _| settings.policy = policy)
}

pub(crate) fn with_groups(groups: &str) -> SslContext {
    hqrt_with(|_, context| context.set_curves_list(groups).unwrap())
}

unsafe extern "C" fn observe(
    written: c_int,
    _version: c_int,
    content_type: c_int,
    data: *const c_void,
    len: usize,
    ssl: *mut boring_sys::SSL,
    _: *mut c_void,
) {
    let (ssl, data) =
        unsafe { (SslRef::from_ptr(ssl), std::slice::from_raw_parts(data.cast(), len)) };
    match (written, content_type) {
        (1, boring_sys::SSL3_RT_HANDSHAKE) => record_of(ssl).sent.push(Message(data.to_vec())),
        (1, boring_sys::SSL3_RT_ALERT) => record_of(ssl).alert = Some(data[1]),
        _ => (),
    }
}

#[derive(Default)]
pub(crate) struct Pipe {
    pub(crate) incoming: VecDeque<u8>,
    outgoing: Vec<u8>,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.incoming.is_empty() {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            self.incoming.read(buffer)
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Everything that one side has to say at once.
#[derive(Clone)]
pub(crate) struct Output {
    records: Vec<u8>,
    messages: Flight,
}

pub(crate) struct Side {
    transport: Transport,
    pub(crate) stream: SslStream<Pipe>,
    received: Vec<u8>,
}

impl Side {
    fn new(
        transport: Transport,
        context: &SslContext,
        set_role: unsafe extern "C" fn(*mut boring_sys::SSL),
    ) -> Self {
        let mut ssl = recorded(context);
        unsafe {
            boring_sys::SSL_set_msg_callback(ssl.as_ptr(), Some(observe));
            set_role(ssl.as_ptr());
        }
        if transport == Quic {
            quic_method::install(&mut ssl);
        }
        Self {
            transport,
            stream: SslStream::new(ssl, Pipe::default()).unwrap(),
            received: Vec::new(),
        }
    }

    pub(crate) fn ssl(&mut self) -> &mut SslRef {
        self.stream.ssl_mut()
    }

    pub(crate) fn step(&mut self) -> Output {
        let was_early = self.stream.ssl().in_early_data();
        let _ = self.stream.do_handshake();
        if self.ssl().resume_after_refusal() {
            let _ = self.stream.do_handshake();
        }
        let (early, server) = (self.stream.ssl().in_early_data(), self.stream.ssl().is_server());
        match self.transport {
            Quic if self.completed() => quic_method::process_tickets(self.stream.ssl()),
            Tcp if early && !was_early && !server => drop(self.stream.ssl_write(b"early")),
            Tcp if self.completed() || (early && server) => {
                let mut buffer = [0; 64];
                while let Ok(len) = self.stream.ssl_read(&mut buffer) {
                    self.received.extend(&buffer[..len]);
                }
                if server {
                    // Tickets wait for a write.
                    let _ = self.stream.ssl_write(b".");
                }
            }
            _ => (),
        }
        let messages = std::mem::take(&mut record_of(self.stream.ssl()).flight);
        Output { records: std::mem::take(&mut self.stream.get_mut().outgoing), messages }
    }

    pub(crate) fn receive(&mut self, output: Output) {
        self.stream.get_mut().incoming.extend(output.records);
        for (level, message) in output.messages {
            // One at a time, because libssl takes only its current level.
            quic_method::provide(self.stream.ssl(), level, &message);
            if !self.completed() {
                let _ = self.stream.do_handshake();
                if self.ssl().resume_after_refusal() {
                    let _ = self.stream.do_handshake();
                }
            }
        }
    }

    pub(crate) fn completed(&self) -> bool {
        self.stream.ssl().is_init_finished()
    }

    pub(crate) fn status(&self) -> Status {
        self.stream.ssl().hqrt_status()
    }

    pub(crate) fn alert(&self) -> Option<u8> {
        record_of(self.stream.ssl()).alert
    }

    pub(crate) fn sent(&self, kind: u8) -> Vec<Message> {
        record_of(self.stream.ssl())
            .sent
            .iter()
            .filter(|message| message.kind() == kind)
            .cloned()
            .collect()
    }
}

/// One connection.
pub(crate) struct Pair {
    pub(crate) client: Side,
    pub(crate) server: Side,
    tamper: Box<dyn FnMut(&mut Message)>,
}

/// A first connection, run to its end.
pub(crate) fn connect(transport: Transport, client: &SslContext, server: &SslContext) -> Pair {
    Pair::new(transport, client, server).run()
}

/// A resumed connection with the first ticket of `earlier`, run to its end.
pub(crate) fn resume(earlier: &Pair, client: &SslContext, server: &SslContext) -> Pair {
    earlier.next(client, server).run()
}

impl Pair {
    pub(crate) fn new(transport: Transport, client: &SslContext, server: &SslContext) -> Self {
        let mut client = Side::new(transport, client, boring_sys::SSL_set_connect_state);
        client.ssl().set_hostname("a.test").unwrap();
        Self {
            client,
            server: Side::new(transport, server, boring_sys::SSL_set_accept_state),
            tamper: Box::new(|_| ()),
        }
    }

    /// A connection that will offer this one's first ticket.
    pub(crate) fn next(&self, client: &SslContext, server: &SslContext) -> Self {
        Self::new(self.client.transport, client, server).offering(&self.tickets()[0])
    }

    pub(crate) fn offering(mut self, ticket: &SslSession) -> Self {
        self.client.ssl().offer_ticket(&ticket.to_der().unwrap()).unwrap();
        self
    }

    /// A connection that will offer this one's first session, with `ticket` in place of its own.
    pub(crate) fn next_with(
        &self,
        ticket: &[u8],
        client: &SslContext,
        server: &SslContext,
    ) -> Self {
        let session = self.tickets().remove(0);
        unsafe {
            boring_sys::SSL_SESSION_set_ticket(
                SslSessionRef::as_ptr(&session),
                ticket.as_ptr(),
                ticket.len(),
            )
        };
        Self::new(self.client.transport, client, server).offering(&session)
    }

    /// Alters each message of `kind` on its way. QUIC only.
    pub(crate) fn tampering(
        mut self,
        kind: u8,
        mut tamper: impl FnMut(&mut Message) + 'static,
    ) -> Self {
        assert_eq!(self.client.transport, Quic);
        self.tamper = Box::new(move |message| {
            if message.kind() == kind {
                tamper(message);
            }
        });
        self
    }

    pub(crate) fn client_speaks(&mut self) {
        let mut output = self.client.step();
        output.messages.iter_mut().for_each(|(_, message)| (self.tamper)(message));
        self.server.receive(output);
    }

    pub(crate) fn server_speaks(&mut self) {
        let mut output = self.server.step();
        output.messages.iter_mut().for_each(|(_, message)| (self.tamper)(message));
        self.client.receive(output);
    }

    pub(crate) fn run(mut self) -> Self {
        // Enough for a HelloRetryRequest and the tickets.
        for _ in 0..5 {
            self.client_speaks();
            self.server_speaks();
        }
        self
    }

    pub(crate) fn completed(&self) -> bool {
        self.client.completed() && self.server.completed() && self.client.alert().is_none()
    }

    pub(crate) fn tickets(&self) -> Vec<SslSession> {
        record_of(self.client.stream.ssl()).tickets.clone()
    }

    /// The first ticket, as the server sealed it.
    pub(crate) fn sealed_ticket(&self) -> Vec<u8> {
        self.server.sent(NEW_SESSION_TICKET)[0].ticket().to_vec()
    }

    pub(crate) fn hello(&self) -> Message {
        self.client.sent(CLIENT_HELLO).remove(0)
    }

    pub(crate) fn retried(&self) -> bool {
        self.client.stream.ssl().used_hello_retry_request()
    }

    /// The mode and the resumed ticket's origin of a handshake that completed, as both sides agree.
    #[track_caller]
    pub(crate) fn outcome(&self) -> (Option<Mode>, Option<Origin>) {
        assert!(self.completed(), "alerts: {:?}, {:?}", self.client.alert(), self.server.alert());
        assert_eq!(self.client.status().mode, self.server.status().mode);
        (self.client.status().mode, self.client.status().ticket_origin)
    }

    /// Whether the server could read what the client sent early.
    pub(crate) fn early_data_arrived(&self) -> bool {
        let secret = |side: &Side| record_of(side.stream.ssl()).early_secret.clone();
        self.server.received == b"early"
            || (secret(&self.server).is_some() && secret(&self.server) == secret(&self.client))
    }
}

/// Gives a recorded first flight to a new connection of `server`, and returns that connection.
pub(crate) fn play(transport: Transport, flight: &Output, server: &SslContext) -> Side {
    let mut side = Side::new(transport, server, boring_sys::SSL_set_accept_state);
    side.receive(flight.clone());
    side.step();
    side
}
